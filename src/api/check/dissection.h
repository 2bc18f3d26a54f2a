#pragma once

#include <map>
#include <set>

#include "api/check/bench.h"
#include "onnx/lower.h"

namespace tenon::checking {

/// Positions in Dissection::nodes(), in rising order.
using Positions = std::vector<std::size_t>;

/// A model with the reference's value of each of its tensors, from which any of its nodes can be
/// cut out to run by themselves.
class Dissection {
 public:
  /// `whole` must outlive it.
  Dissection(const Case& whole, const Progress& progress);

  /// In an order in which they can run, without those that fold into constants.
  const std::vector<const onnx::Node*>& nodes() const { return nodes_; }
  std::string name_of(std::size_t position) const;
  /// "node 'stem' (Conv)"
  std::string describe(const Positions& positions) const;

  /// Null for a tensor that nothing reads.
  const Tensor* value_of(const std::string& tensor) const;
  std::optional<std::size_t> producer_of(const std::string& tensor) const;

  /// The model of just these nodes. What they read comes from the reference, and what the other
  /// nodes would read of them is an output, so the nodes among them fuse as they do in the whole.
  Case cut(const Positions& positions) const;
  /// The types of a cut's outputs.
  std::vector<onnx::Input> output_types(const Case& piece) const;

 private:
  Form form_of(const std::string& tensor) const;
  DType dtype_of(const std::string& tensor) const;
  /// The tensor itself and, if it is packed, its parts.
  void add_parts(const std::string& tensor, TensorMap& tensors) const;
  void provide(const std::string& tensor, Case& piece) const;
  std::set<std::size_t> with_packers(const Positions& positions) const;

  const Case& whole_;
  std::vector<const onnx::Node*> nodes_;
  std::map<std::string, std::size_t> producers_;
  std::map<std::string, Positions> readers_;
  std::map<std::string, Form> forms_;
  TensorMap values_;
  /// Constants, and shape arithmetic, which a piece takes as weights.
  std::set<std::string> frozen_;
};

}  // namespace tenon::checking
