#pragma once

#include <span>
#include <vector>

#include "ir/state/state_layout.h"
#include "runtime/workspace.h"

namespace tenon::runtime {

/// The tensors that a session feeds back from one run to the next. They stay on its device. A run
/// writes beside the old ones, or after the end of a cache, so one that fails loses nothing.
class KeptState {
 public:
  explicit KeptState(Workspace& workspace);

  std::size_t count() const { return slots_.size(); }
  void reset() { has_started_ = false; }

  /// The caller's inputs, followed by the state. Unless it is `for_run`, a state that has not
  /// started gets no memory.
  std::span<const Tensor> after(std::span<const Tensor> inputs, bool for_run);
  /// Puts on the queue what has to come before the run that after() was called for.
  void prepare_run();
  /// The memory for the next value of tensor `index`. Throws if that is beyond the capacity.
  void* provide(std::size_t index, const Dims& shape, std::size_t bytes);
  /// Makes the state what the last run has given.
  void advance();

 private:
  struct Slot {
    Buffer now, next;
    Dims shape, next_shape;
    /// Whether `now` holds whatever the allocator left in it.
    bool is_raw = false;
  };

  Dims first_shape(const ir::StateTensor& tensor, std::span<const Tensor> inputs) const;
  void check_steady_axes(std::size_t index, std::span<const Tensor> inputs) const;
  /// Returns whether the buffer had to be replaced.
  bool make_room(Buffer& buffer, std::size_t bytes, std::size_t spare);
  void clear(const Tensor& tensor);

  Workspace& workspace_;
  const ir::StateLayout& layout_;
  std::vector<Slot> slots_;
  std::vector<Tensor> inputs_;
  bool has_started_ = false;
};

}  // namespace tenon::runtime
