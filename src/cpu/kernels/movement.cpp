// Concatenation, padding, transposition and slicing, on all threads.
#include <algorithm>

#include "base/elements.h"
#include "base/strided.h"
#include "cpu/kernels/kernels.h"
#include "cpu/simd/multiply.h"
#include "cpu/threads.h"
#include "ir/primitives/slice.h"

namespace tenon::cpu {
namespace {

/// A short row is cheaper to copy by columns than by a call.
template <class T>
void copy_rows(const T* from, std::int64_t rows, std::int64_t columns, T* to, std::int64_t stride) {
  if (columns >= 8) {
    for (std::int64_t row = 0; row < rows; ++row)
      std::copy_n(from + row * columns, columns, to + row * stride);
    return;
  }
  for (std::int64_t i = 0; i < columns; ++i) {
    for (std::int64_t row = 0; row < rows; ++row) to[row * stride + i] = from[row * columns + i];
  }
}

template <class T>
Kernel concat_of(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const Dims shape = step.sizing.dims(node.output());
  const std::int64_t rows = product(std::span(shape).first(node.attributes.integer("axis")));
  const std::int64_t stride = product(shape) / rows;
  const std::int64_t block = std::max<std::int64_t>(4096 / stride, 1);
  std::vector<std::pair<Place, std::int64_t>> parts;
  for (const ir::Value input : node.inputs)
    parts.emplace_back(step.place(input), step.sizing.count(input) / rows);
  return Kernel{"concat", [=, output = result.place,
                           threads = step.threads_for(static_cast<double>(product(shape)))](
                              const Bindings& bindings) {
                  share(threads, rows, [&](int, std::int64_t row, std::int64_t end) {
                    for (; row < end; row += block) {
                      T* to = output.template in<T>(bindings) + row * stride;
                      for (const auto& [place, columns] : parts) {
                        copy_rows(place.template in<T>(bindings) + row * columns,
                                  std::min(block, end - row), columns, to, stride);
                        to += columns;
                      }
                    }
                  });
                }};
}

/// Padding, as rows that begin at the last axis that has any.
struct PaddedRows {
  /// For the axes before the rows.
  Dims from, to, before;
  /// In elements, of a row of the result.
  std::int64_t leading, copied, length;
  /// The elements at each position along a row.
  std::int64_t inner;
  ir::PadMode mode;

  /// The row of the input that a row of the result holds, or -1.
  std::int64_t source(std::int64_t row) const {
    std::int64_t found = 0, stride = 1;
    for (std::size_t axis = to.size(); axis-- > 0; row /= to[axis], stride *= from[axis]) {
      const std::int64_t at = ir::pad_source(mode, row % to[axis] - before[axis], from[axis]);
      if (at < 0) return -1;
      found += at * stride;
    }
    return found;
  }

  /// Fills a row's elements from `first` up to `end`, given those that were copied into it.
  template <class T>
  void fill(T* row, std::int64_t first, std::int64_t end, T value) const {
    if (mode == ir::PadMode::constant) return std::fill(row + first, row + end, value);
    for (; first < end; first += inner) {
      const std::int64_t at = ir::pad_source(mode, (first - leading) / inner, copied / inner);
      std::copy_n(row + leading + at * inner, inner, row + first);
    }
  }
};

template <class T>
Kernel pad_of(StepContext& step, const PaddedRows& rows, const Result& result) {
  const ir::Node& node = step.anchor();
  const std::int64_t count = product(rows.to);
  return {"pad", [=, input = step.place(node.inputs[0]), fill = step.place(node.inputs[2]),
                  output = result.place,
                  threads = step.threads_for(static_cast<double>(count * rows.length * sizeof(T)) /
                                             4)](const Bindings& bindings) {
            const T value = *fill.template in<T>(bindings);
            share(threads, count, [&](int, std::int64_t row, std::int64_t end) {
              for (; row < end; ++row) {
                T* to = output.template in<T>(bindings) + row * rows.length;
                const std::int64_t source = rows.source(row);
                if (source >= 0)
                  std::copy_n(input.template in<T>(bindings) + source * rows.copied, rows.copied,
                              to + rows.leading);
                rows.fill(to, 0, rows.leading + (source >= 0 ? 0 : rows.copied), value);
                rows.fill(to, rows.leading + rows.copied, rows.length, value);
              }
            });
          }};
}

/// For those that swap the last run of axes with the run before it, as a change of layout does.
template <class T>
std::optional<Kernel> transpose_of(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const Dims& order = node.attributes.integers("permutation");
  const Dims shape = step.sizing.dims(node.inputs[0]);
  const std::int64_t rank = std::ssize(order);
  std::int64_t kept = 0;
  while (kept < rank && order[kept] == kept) ++kept;
  if (kept == rank) return std::nullopt;
  for (std::int64_t axis = kept + 1; axis < rank; ++axis) {
    if (order[axis] != (order[axis - 1] + 1 < rank ? order[axis - 1] + 1 : kept))
      return std::nullopt;
  }
  // Of each matrix of the result.
  const std::int64_t rows = product(std::span(shape).subspan(order[kept]));
  const std::int64_t columns = product(std::span(shape).subspan(kept)) / rows;
  const std::int64_t block = std::max<std::int64_t>(2048 / columns, 64);
  const std::int64_t blocks = ceil_divide(rows, block),
                     matrices = product(shape) / (rows * columns);
  return Kernel{"transpose", [=, input = step.place(node.inputs[0]), output = result.place,
                              threads = step.threads_for(static_cast<double>(product(shape)))](
                                 const Bindings& bindings) {
                  share(threads, matrices * blocks, [&](int, std::int64_t item, std::int64_t end) {
                    for (; item < end; ++item) {
                      const std::int64_t start = item / blocks * rows * columns;
                      const std::int64_t row = item % blocks * block;
                      copy_transposed(MatrixOf<T>{input.template in<T>(bindings) + start + row,
                                                  std::min(block, rows - row), columns, 1, rows},
                                      output.template in<T>(bindings) + start + row * columns);
                    }
                  });
                }};
}

/// Where the result's elements lie in the operand, unless some are padding or the order is
/// reversed.
std::optional<passes::Strided> source_view(const StepContext& step) {
  const ir::Node& node = step.anchor();
  const auto type_of = [&](ir::Value value) -> const ir::Type& { return step.sizing.type(value); };
  if (node.op != ir::Op::pad) return passes::resolve({node.inputs[0], {&node}}, type_of);
  passes::Strided view = passes::resolve({node.inputs[0], {}}, type_of).value();
  const ir::Elements amounts = type_of(node.inputs[1]).sizes();
  if (std::ranges::any_of(amounts, [](const auto& amount) { return amount.value().number() > 0; }))
    return std::nullopt;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis)
    view.offset = view.offset - *amounts[axis] * view.strides[axis];
  view.shape = type_of(node.output()).shape;
  return view;
}

}  // namespace

std::optional<Kernel> strided_copy_kernel(StepContext& step, const Result& result) {
  const std::optional<passes::Strided> view = source_view(step);
  if (!view || view->shape.empty()) return std::nullopt;
  const Dims shape = ir::to_dims(view->shape), strides = ir::to_dims(view->strides);
  const int threads = step.threads_for(static_cast<double>(product(shape)));
  // Threads share out the positions in the axes up to this one.
  std::size_t axis = 0;
  while (axis + 1 < shape.size() && product(std::span(shape).first(axis + 1)) < 4 * threads) ++axis;
  const std::int64_t items = product(std::span(shape).first(axis + 1));
  const DType dtype = step.operand_dtype();
  return Kernel{
      "copy", [=, input = step.place(step.anchor().inputs[0]), output = result.place,
               first = view->offset.number()](const Bindings& bindings) {
        share(threads, items, [&](int, std::int64_t item, std::int64_t end) {
          for (Dims piece(shape.begin() + axis, shape.end()); item < end; item += piece[0]) {
            piece[0] = std::min(end - item, shape[axis] - item % shape[axis]);
            std::int64_t offset = first;
            for (std::int64_t at = axis, rest = item; at >= 0; rest /= shape[at--])
              offset += rest % shape[at] * strides[at];
            char* to = output.in<char>(bindings) + item * (product(shape) / items) * size_of(dtype);
            gather_strided(input.in<char>(bindings) + offset * size_of(dtype),
                           {strides.begin() + axis, strides.end()}, Tensor(dtype, piece, to));
          }
        });
      }};
}

std::optional<Kernel> concat_kernel(StepContext& step, const Result& result) {
  return step.operand_dtype() == DType::float32 ? concat_of<float>(step, result)
                                                : concat_of<std::uint8_t>(step, result);
}

std::optional<Kernel> pad_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const Dims from = step.sizing.dims(node.inputs[0]), to = step.sizing.dims(node.output());
  Dims amounts;
  for (const auto& amount : step.sizing.type(node.inputs[1]).sizes())
    amounts.push_back(amount.value().number());
  if (from.empty() || std::ranges::min(amounts) < 0) return std::nullopt;
  std::size_t axis = from.size() - 1;
  while (axis > 0 && from[axis] == to[axis]) --axis;
  const std::int64_t inner = product(std::span(from).subspan(axis + 1));
  const auto outer = [&](const Dims& list) { return Dims(list.begin(), list.begin() + axis); };
  const PaddedRows rows{
      outer(from),        outer(to),        outer(amounts), amounts[axis] * inner,
      from[axis] * inner, to[axis] * inner, inner,          ir::pad_mode(node.attributes)};
  return step.operand_dtype() == DType::float32 ? pad_of<float>(step, rows, result)
                                                : pad_of<std::uint8_t>(step, rows, result);
}

std::optional<Kernel> transpose_kernel(StepContext& step, const Result& result) {
  return size_of(step.operand_dtype()) == 1 ? transpose_of<std::int8_t>(step, result)
                                            : transpose_of<float>(step, result);
}

}  // namespace tenon::cpu
