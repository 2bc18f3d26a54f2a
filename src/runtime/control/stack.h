#pragma once

#include "runtime/workspace.h"

namespace tenon::runtime {

/// A tensor that grows along its first axis. Its memory doubles, and is kept for the next run.
class Stack {
 public:
  /// Empties it. The first part then settles the sizes of the other axes.
  void clear(Dims shape);
  /// Starts it with a copy of `first`, which all parts must fit, unless it is an empty placeholder.
  void start(Workspace& workspace, const Operand& first, bool may_be_placeholder);
  /// Makes room for so many more bytes. Until release_old(), it can still be read where it was.
  void reserve(Workspace& workspace, std::size_t bytes);
  /// Where a kernel can write the next part, or null if the end is not aligned for that.
  void* place(Workspace& workspace, std::size_t bytes);

  /// Adds a part, which may be at place() already. A row lacks the first axis.
  void push(Workspace& workspace, const Operand& part, bool is_row);
  void release_old(Workspace& workspace);

  Dims& shape() { return shape_; }
  const void* address() const { return buffer_.memory.get(); }
  Operand operand(Workspace& workspace) { return workspace.reserve(buffer_, &shape_, bytes_); }

 private:
  char* end() const { return static_cast<char*>(buffer_.memory.get()) + bytes_; }

  Buffer buffer_, old_;
  Dims shape_;
  std::size_t bytes_ = 0;
  bool is_settled_ = false, may_be_placeholder_ = false;
};

}  // namespace tenon::runtime
