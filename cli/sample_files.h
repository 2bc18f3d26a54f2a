#pragma once

#include <deque>
#include <optional>

#include "tenon/tenon.h"

namespace tenon::cli {

/// The runs that a .npz or .npy file, or a folder of them, holds. One file is in memory at a time.
class SampleFiles {
 public:
  SampleFiles(const std::string& path, std::vector<TensorInfo> inputs, ShapeHints hints);

  std::optional<TensorMap> next();

 private:
  /// The files that together hold an array for each input, by input; "" for an archive.
  using Source = std::map<std::string, std::string>;

  void add_arrays(const std::vector<std::string>& paths);
  TensorMap read(const Source& source) const;
  /// Decides how the arrays just read fall into runs.
  void divide();

  std::vector<TensorInfo> inputs_;
  ShapeHints hints_;
  std::deque<Source> sources_;
  TensorMap arrays_;
  /// Of the first axis of the arrays.
  std::int64_t position_ = 0, length_ = 0, batch_ = 1;
  enum class Division { none, runs, batches, full_batches } division_ = Division::none;
};

}  // namespace tenon::cli
