#include "runtime/state/kept_state.h"

#include <algorithm>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

namespace tenon::runtime {

KeptState::KeptState(Workspace& workspace)
    : workspace_(workspace), layout_(workspace.executable->state), slots_(layout_.tensors.size()) {}

Dims KeptState::first_shape(const ir::StateTensor& tensor, std::span<const Tensor> inputs) const {
  Dims shape;
  for (const ir::StateAxis& axis : tensor.axes) {
    // An input of the wrong rank is refused later, by its own name.
    const bool is_given =
        axis.source && axis.source->second < inputs[axis.source->first].shape().size();
    shape.push_back(is_given ? inputs[axis.source->first].shape()[axis.source->second]
                             : axis.start);
  }
  return shape;
}

void KeptState::check_steady_axes(std::size_t index, std::span<const Tensor> inputs) const {
  const ir::StateTensor& tensor = layout_.tensors[index];
  for (std::size_t axis = 0; axis < tensor.axes.size(); ++axis) {
    if (!tensor.axes[axis].source || !tensor.axes[axis].is_steady) continue;
    const auto [input, along] = *tensor.axes[axis].source;
    const Dims& given = inputs[input].shape();
    if (along >= given.size() || given[along] == slots_[index].shape[axis]) continue;
    fail("axis {} of input {} is {}, but the state {} was begun with {}; reset the state first",
         along, quote(workspace_.executable->graph->inputs()[input].name), given[along],
         quote(tensor.name), slots_[index].shape[axis]);
  }
}

bool KeptState::make_room(Buffer& buffer, std::size_t bytes, std::size_t spare) {
  if (bytes <= buffer.bytes) return false;
  workspace_.refuse_capture();
  buffer = {};
  buffer = {workspace_.executable->backend->allocate(bytes + spare), bytes + spare};
  return true;
}

std::span<const Tensor> KeptState::after(std::span<const Tensor> inputs, bool for_run) {
  if (slots_.empty()) return inputs;
  const std::size_t wanted = workspace_.executable->graph->inputs().size() - count();
  require(inputs.size() == wanted, "the engine takes {} inputs, but {} were given", wanted,
          inputs.size());
  inputs_.resize(wanted + count());
  // The copies own nothing, so that no input outlives its run here.
  std::ranges::transform(inputs, inputs_.begin(), [](const Tensor& input) {
    return Tensor(input.dtype(), input.shape(), input.data(), nullptr, input.device());
  });
  const Device device = workspace_.executable->backend->device();
  for (std::size_t index = 0; index < count(); ++index) {
    const ir::StateTensor& tensor = layout_.tensors[index];
    Slot& slot = slots_[index];
    if (has_started_) {
      check_steady_axes(index, inputs);
    } else {
      slot.shape = first_shape(tensor, inputs);
      if (for_run)
        slot.is_raw |= make_room(slot.now, Tensor(tensor.dtype, slot.shape, nullptr).bytes(), 0);
    }
    // A cache in place is the same for every token.
    const void* address = has_started_ || for_run ? slot.now.memory.get() : nullptr;
    Tensor& input = inputs_[wanted + index];
    if (address == nullptr || input.data() != address || input.shape() != slot.shape)
      input = {tensor.dtype, slot.shape, address, nullptr, device};
  }
  return inputs_;
}

void KeptState::clear(const Tensor& tensor) {
  static const std::vector<char> zeros(1 << 16);
  std::size_t done = std::min(tensor.bytes(), zeros.size());
  workspace_.queue->copy(tensor.data(), zeros.data(), done);
  for (; done < tensor.bytes(); done *= 2)
    workspace_.queue->copy(tensor.data<char>() + done, tensor.data(),
                           std::min(done, tensor.bytes() - done));
}

void KeptState::prepare_run() {
  if (slots_.empty()) return;
  if (workspace_.capturing) {
    require(has_started_ && std::ranges::all_of(layout_.tensors, &ir::StateTensor::is_in_place),
            "a run cannot be captured, because the session's state moves or grows from run to run");
    for (const Slot& slot : slots_) workspace_.keep_for_capture(slot.now.memory);
  }
  for (std::size_t index = 0; !has_started_ && index < count(); ++index) {
    if (slots_[index].is_raw || layout_.tensors[index].needs_zeros)
      clear(inputs_[inputs_.size() - count() + index]);
    slots_[index].is_raw = false;
  }
}

void* KeptState::provide(std::size_t index, const Dims& shape, std::size_t bytes) {
  const ir::StateTensor& tensor = layout_.tensors[index];
  Slot& slot = slots_[index];
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!tensor.axes[axis].grows || layout_.capacity == 0 || shape[axis] <= layout_.capacity)
      continue;
    fail(
        "the state {} would grow from {} positions to {}, but the engine's capacity is {}; the "
        "state is unchanged",
        quote(tensor.name), slot.shape[axis], shape[axis], layout_.capacity);
  }
  slot.next_shape = shape;
  if (tensor.is_in_place) return slot.now.memory.get();
  make_room(slot.next, bytes, shape == slot.shape ? 0 : bytes / 2);
  return slot.next.memory.get();
}

void KeptState::advance() {
  for (std::size_t index = 0; index < count(); ++index) {
    Slot& slot = slots_[index];
    // Optimum's merged decoders give an empty tensor for a cache that they only read.
    const bool is_kept = product(slot.next_shape) == 0 && product(slot.shape) > 0;
    if (layout_.tensors[index].is_in_place || is_kept) continue;
    std::swap(slot.now, slot.next);
    slot.shape.swap(slot.next_shape);
  }
  has_started_ = true;
}

}  // namespace tenon::runtime
