// Some kernels read numbers that depend on the shapes, such as a resize's weights. A new shape must
// neither allocate nor wait for those.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cuda/driver/gpu.h"
#include "tenon/tensor.h"

namespace tenon::cuda {

/// All the tables of one plan, end to end on the host.
class Tables {
 public:
  /// Gives its offset. Equal tables are held once.
  std::size_t add(const Tensor& table);
  /// Valid until the next add().
  Tensor view() const { return {DType::uint8, {std::ssize(bytes_)}, bytes_.data()}; }
  std::size_t bytes() const { return bytes_.size(); }

 private:
  struct Entry {
    std::size_t offset, bytes;
  };

  std::vector<char> bytes_;
  std::vector<Entry> entries_;
};

/// Device memory for the tables of one session's plans. A block that is dropped is taken again at
/// once, which is safe because the session's work runs in order, and fills it in that order too.
class TablePool : public std::enable_shared_from_this<TablePool> {
 public:
  static constexpr std::size_t most_bytes = 1 << 20;

  /// Any thread may drop the block. It keeps the pool alive.
  std::shared_ptr<void> take(const Gpu& gpu, std::size_t bytes);

 private:
  /// The sizes go up by factors of four.
  static constexpr int size_count = 5;

  struct Blocks {
    std::vector<std::shared_ptr<void>> all;
    std::vector<void*> unused;
  };

  std::mutex mutex_;
  std::array<Blocks, size_count> by_size_;
};

}  // namespace tenon::cuda
