#include "runtime/control/stack.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "base/text.h"

namespace tenon::runtime {

void Stack::clear(Dims shape) {
  shape_ = std::move(shape);
  shape_[0] = 0;
  bytes_ = 0;
  is_settled_ = false;
}

void Stack::start(Workspace& workspace, const Operand& first, bool may_be_placeholder) {
  may_be_placeholder_ = may_be_placeholder;
  clear(*first.shape);
  push(workspace, first, false);
  release_old(workspace);
}

void Stack::reserve(Workspace& workspace, std::size_t bytes) {
  if (buffer_.memory != nullptr && bytes_ + bytes <= buffer_.bytes)
    return workspace.keep_for_capture(buffer_.memory);
  Buffer larger;
  workspace.reserve(larger, nullptr, std::max(bytes_ + bytes, 2 * bytes_));
  workspace.queue->copy(larger.memory.get(), buffer_.memory.get(), bytes_);
  release_old(workspace);
  old_ = std::exchange(buffer_, std::move(larger));
}

void* Stack::place(Workspace& workspace, std::size_t bytes) {
  // If only some of a loop's rounds could write in place, the others would meet a body that has
  // never needed memory of its own, and so could not be recorded.
  if (bytes == 0 || bytes % port_alignment != 0 || bytes_ % port_alignment != 0) return nullptr;
  reserve(workspace, bytes);
  return end();
}

void Stack::push(Workspace& workspace, const Operand& part, bool is_row) {
  const std::span<const std::int64_t> rest = std::span(*part.shape).subspan(is_row ? 0 : 1);
  if (!std::exchange(is_settled_, true) || (may_be_placeholder_ && shape_[0] == 0))
    std::ranges::copy(rest, shape_.begin() + 1);
  if (!std::ranges::equal(rest, std::span(shape_).subspan(1))) {
    require(is_row, "cannot append a tensor of shape {} to one of shape {}", to_string(*part.shape),
            to_string(shape_));
    fail("a scan output has the shape {} in round {}, but {} before", to_string(*part.shape),
         shape_[0], to_string(Dims(shape_.begin() + 1, shape_.end())));
  }
  if (part.data != end() || bytes_ + part.bytes > buffer_.bytes) {
    reserve(workspace, part.bytes);
    workspace.queue->copy(end(), part.data, part.bytes);
  }
  bytes_ += part.bytes;
  shape_[0] = checked_add(shape_[0], is_row ? 1 : part.shape->front());
}

void Stack::release_old(Workspace& workspace) {
  if (old_.memory == nullptr || workspace.capturing) return;
  workspace.queue->wait();
  old_ = {};
}

}  // namespace tenon::runtime
