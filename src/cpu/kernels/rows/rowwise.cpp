// Softmax, normalization, sums over neighbouring axes, and the extremes of rows.
#include <algorithm>

#include "cpu/kernels/kernels.h"
#include "cpu/simd/columns.h"
#include "cpu/threads.h"
#include "ir/primitives/reduction.h"

namespace tenon::cpu {

std::optional<Kernel> row_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  if (node.attributes.has("axes")) return std::nullopt;
  const bool softmax = node.op == ir::Op::softmax;
  const auto epsilon = static_cast<float>(softmax ? 0 : node.attributes.real("epsilon"));
  const bool centered = !softmax && node.attributes.flag("centered");
  const std::int64_t total = step.sizing.count(node.output()), length = result.columns;
  const std::int64_t block = std::max<std::int64_t>(4096 / length, 1);
  const auto run_block = [=, input = step.place(node.inputs[0])](
                             const Bindings& bindings, std::int64_t first, std::int64_t count) {
    const bool is_narrow = softmax && length < 16;
    if (is_narrow)
      softmax_narrow(input.in<float>(bindings) + first * length, count, length, 1,
                     result.place.in<float>(bindings) + first * length);
    for (std::int64_t row = first; !is_narrow && row < first + count; ++row) {
      const float* from = input.in<float>(bindings) + row * length;
      float* to = result.place.in<float>(bindings) + row * length;
      if (softmax)
        softmax_row(from, to, length);
      else
        normalize_row(from, to, length, epsilon, centered);
    }
    result.finish_in_place(bindings, first, count);
  };
  return Kernel{
      "rows",
      [=, threads = step.threads_for(2.0 * static_cast<double>(total))](const Bindings& bindings) {
        share(threads, total / length, [&](int, std::int64_t first, std::int64_t end) {
          for (; first < end; first += block)
            run_block(bindings, first, std::min(block, end - first));
        });
      },
      true};
}

std::optional<Kernel> sum_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const ir::Reduction reduction = ir::reduction_of(node.attributes);
  const Dims& axes = node.attributes.integers("axes");
  if (ir::combiner_of(reduction) != ir::Op::add || axes.empty()) return std::nullopt;
  const auto [lowest, highest] = std::ranges::minmax(axes);
  if (highest - lowest + 1 != std::ssize(axes)) return std::nullopt;
  const Dims shape = step.sizing.dims(node.inputs[0]);
  const std::int64_t outer = product(std::span(shape).first(lowest));
  const std::int64_t length = product(std::span(shape).subspan(lowest, axes.size()));
  const std::int64_t inner = product(std::span(shape).subspan(highest + 1));
  const auto divisor = static_cast<double>(reduction == ir::Reduction::mean ? length : 1);
  // Few long sums are cut into parts, so that each thread reads the rows that it has just written.
  const std::int64_t part_rows =
      outer < 16 ? ceil_divide(length, std::clamp<std::int64_t>(length / 64, 1, 32)) : length;
  const std::int64_t parts = ceil_divide(length, part_rows);
  const Place partial =
      parts > 1 ? step.scratch(outer * parts * inner * sizeof(float)) : result.place;
  return Kernel{"sums", [=, input = step.place(node.inputs[0]), output = result.place,
                         threads = step.threads_for(static_cast<double>(product(shape)))](
                            const Bindings& bindings) {
                  share(threads, outer * parts, [&](int, std::int64_t item, std::int64_t end) {
                    for (; item < end; ++item) {
                      const std::int64_t row = item % parts * part_rows;
                      sum_columns(input.in<float>(bindings) + (item / parts * length + row) * inner,
                                  std::min(part_rows, length - row), inner, divisor,
                                  partial.in<float>(bindings) + item * inner);
                    }
                  });
                  for (std::int64_t sum = 0; parts > 1 && sum < outer; ++sum)
                    sum_columns(partial.in<float>(bindings) + sum * parts * inner, parts, inner, 1,
                                output.in<float>(bindings) + sum * inner);
                }};
}

std::optional<Kernel> extreme_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const ir::Op op = ir::combiner_of(ir::reduction_of(node.attributes));
  const Dims& axes = node.attributes.integers("axes");
  const Dims shape = step.sizing.dims(node.inputs[0]);
  if ((op != ir::Op::minimum && op != ir::Op::maximum) || axes.empty()) return std::nullopt;
  const std::int64_t length = product(std::span(shape).subspan(std::ranges::min(axes)));
  const std::int64_t rows = product(shape) / length;
  if (rows != step.sizing.count(node.output()) || (length < 16 && rows > 1024)) return std::nullopt;
  const std::int64_t part = rows < 16 ? std::max<std::int64_t>(length / 32, 4096) : length;
  const std::int64_t parts = ceil_divide(length, part);
  const Place partial = parts > 1 ? step.scratch(rows * parts * sizeof(float)) : result.place;
  return Kernel{"extremes", [=, input = step.place(node.inputs[0]), output = result.place,
                             threads = step.threads_for(static_cast<double>(product(shape)) / 2)](
                                const Bindings& bindings) {
                  auto* found = partial.in<float>(bindings);
                  share(threads, rows * parts, [&](int, std::int64_t item, std::int64_t end) {
                    for (; item < end; ++item) {
                      const std::int64_t first = item % parts * part;
                      found[item] = extreme_of_run(
                          op, input.in<float>(bindings) + item / parts * length + first,
                          std::min(part, length - first));
                    }
                  });
                  for (std::int64_t row = 0; parts > 1 && row < rows; ++row)
                    output.in<float>(bindings)[row] =
                        extreme_of_run(op, found + row * parts, parts);
                }};
}

}  // namespace tenon::cpu
