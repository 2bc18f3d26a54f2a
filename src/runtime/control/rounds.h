// The numbers of a loop's rounds, and how many there will be.
#pragma once

#include "runtime/control/bodies.h"
#include "runtime/control/loop_form.h"

namespace tenon::runtime {

/// Consecutive int64 numbers on the device, each aligned for a kernel.
class NumberTable {
 public:
  /// Makes it hold at least those. If it has to grow, it leaves the old memory as it is.
  void cover(Workspace& workspace, std::int64_t first, std::int64_t count);
  bool has(std::int64_t number) const { return number >= first_ && number - first_ < count_; }
  Operand at(Workspace& workspace, std::int64_t number);
  const void* address() const { return buffer_.memory.get(); }

 private:
  Buffer buffer_;
  std::int64_t first_ = 0, count_ = 0;
};

/// A HostGraph over the inputs of a loop's body, which is evaluated round by round.
class RoundGraph {
 public:
  RoundGraph(const LoopForm& form, const HostGraph& graph) : form_(form), graph_(graph) {}

  /// Takes the body's inputs at the start of a run, and says whether any that matters has changed.
  bool load(std::span<const Operand> operands, Workspace& workspace);
  void set(std::size_t input, const Tensor& value);
  std::vector<Tensor> evaluate(std::int64_t round);

 private:
  const LoopForm& form_;
  const HostGraph& graph_;
  HostInputs inputs_;
};

/// Follows a loop's course ahead of the device. What it has counted serves later runs too.
class RoundCounter {
 public:
  explicit RoundCounter(const LoopForm& form) : form_(form), course_(form, form.course.value()) {}

  void load(std::span<const Operand> operands, Workspace& workspace);
  /// The rounds that the loop will run if it runs any, or `most` if that is fewer.
  std::int64_t count_up_to(std::int64_t most);

 private:
  const LoopForm& form_;
  RoundGraph course_;
  std::int64_t counted_ = 0;
  bool has_ended_ = false;
};

}  // namespace tenon::runtime
