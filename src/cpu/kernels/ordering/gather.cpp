#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/strided.h"
#include "cpu/kernels/ordering/kernels.h"
#include "cpu/threads.h"

namespace tenon::cpu {
namespace {

/// Any gather, as lines of picks. Each pick copies `bytes` bytes, in which all offsets count.
struct Gather {
  Place x, indices, result;
  std::int64_t bytes = 0;
  /// Of the lines, with the strides of x along them. Each has its own indices, or all share them.
  Dims lines = {}, line_strides = {};
  bool shares_indices = false;
  /// The picks in a line, and how far x advances with each.
  std::int64_t length = 0, stride = 0;
  /// The axes that a pick's indices choose along.
  Dims sizes = {}, strides = {};

  std::int64_t line_offset(std::int64_t line) const {
    std::int64_t offset = 0;
    for (std::size_t axis = lines.size(); axis-- > 0; line /= lines[axis])
      offset += line % lines[axis] * line_strides[axis];
    return offset;
  }

  static std::int64_t resolve(std::int64_t index, std::int64_t size) {
    if (index < -size || index >= size) refuse_index(index, size);
    return index < 0 ? index + size : index;
  }

  /// `Bytes` is 0 unless the compiler is to know it.
  template <class Index, int Bytes>
  void copy(const Bindings& bindings, std::int64_t first, std::int64_t end) const {
    const std::int64_t unit = Bytes > 0 ? Bytes : bytes;
    const std::int64_t depth = std::ssize(sizes);
    const std::int64_t first_size = sizes[0];
    const std::int64_t first_stride = strides[0];
    const std::int64_t advance = stride;
    char* to = result.in<char>(bindings) + first * unit;
    for (std::int64_t line = first / length; line * length < end; ++line) {
      const char* from = x.in<char>(bindings) + line_offset(line) * unit;
      const Index* picks =
          indices.in<Index>(bindings) + (shares_indices ? 0 : line * length * depth);
      const std::int64_t stop = std::min(length, end - line * length);
      for (std::int64_t i = std::max<std::int64_t>(first - line * length, 0); i < stop; ++i) {
        std::int64_t offset = i * advance + resolve(picks[i * depth], first_size) * first_stride;
        for (std::int64_t part = 1; part < depth; ++part)
          offset += resolve(picks[i * depth + part], sizes[part]) * strides[part];
        std::memcpy(to, from + offset * unit, unit);
        to += unit;
      }
    }
  }

  template <class Index>
  auto copier() const {
    switch (bytes) {
      case 1: return &Gather::copy<Index, 1>;
      case 2: return &Gather::copy<Index, 2>;
      case 4: return &Gather::copy<Index, 4>;
      case 8: return &Gather::copy<Index, 8>;
      case 16: return &Gather::copy<Index, 16>;
      default: return &Gather::copy<Index, 0>;
    }
  }
};

void lay_out_elements(Gather& gather, const Dims& shape, const Dims& picks, std::int64_t axis) {
  Dims strides = dense_strides(shape);
  gather.sizes = {shape[axis]};
  gather.strides = {std::exchange(strides[axis], 0)};
  gather.lines = picks;
  gather.line_strides = strides;
  do {
    gather.length = gather.lines.back();
    gather.stride = gather.line_strides.back();
    gather.lines.pop_back();
    gather.line_strides.pop_back();
  } while (gather.length == 1 && !gather.lines.empty());
}

void lay_out_rows(Gather& gather, std::span<const std::int64_t> shape, std::int64_t axis,
                  std::int64_t depth) {
  gather.sizes.assign(shape.begin() + axis, shape.begin() + axis + depth);
  gather.strides = dense_strides(gather.sizes);
  gather.bytes *= product(shape.subspan(axis + depth));
  gather.lines = {product(shape.first(axis))};
  gather.line_strides = {product(gather.sizes)};
}

}  // namespace

void refuse_index(std::int64_t index, std::int64_t size) {
  fail("index {} is out of range for an axis of size {}", index, size);
}

std::optional<Kernel> gather_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const Dims shape = step.sizing.dims(node.inputs[0]);
  const Dims picks = step.sizing.dims(node.inputs[1]);
  Gather gather{step.place(node.inputs[0]), step.place(node.inputs[1]), result.place,
                static_cast<std::int64_t>(size_of(step.operand_dtype()))};
  if (node.op == ir::Op::gather_elements) {
    lay_out_elements(gather, shape, picks, node.attributes.integer("axis"));
  } else if (node.op == ir::Op::gather_nd) {
    lay_out_rows(gather, shape, node.attributes.integer("batch_axes"), picks.back());
    gather.length = product(picks) / picks.back() / gather.lines[0];
  } else {
    lay_out_rows(gather, shape, node.attributes.integer("axis"), 1);
    gather.length = product(picks);
    gather.shares_indices = true;
  }
  const auto copy = step.sizing.type(node.inputs[1]).dtype == DType::int64
                        ? gather.copier<std::int64_t>()
                        : gather.copier<std::int32_t>();
  const int threads = step.threads_for(static_cast<double>(step.sizing.count(node.output())));
  return Kernel{"gather", [gather, copy, threads](const Bindings& bindings) {
                  share(threads, product(gather.lines) * gather.length,
                        ceil_divide(4096, gather.bytes),
                        [&](int, std::int64_t first, std::int64_t end) {
                          (gather.*copy)(bindings, first, end);
                        });
                }};
}

}  // namespace tenon::cpu
