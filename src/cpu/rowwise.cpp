// Softmax, normalization, and sums over neighbouring axes.
#include <algorithm>
#include <array>

#include "cpu/kernels.h"
#include "cpu/vector_math.h"
#include "ir/primitives/reduction.h"

namespace tenon::cpu {
namespace {

Kernel row_kernel(const StepContext& step, const Place& result) {
  const ir::Node& node = step.anchor();
  const bool softmax = node.op == ir::Op::softmax;
  const auto epsilon = static_cast<float>(softmax ? 0 : node.attributes.real("epsilon"));
  const bool centered = !softmax && node.attributes.flag("centered");
  const std::int64_t total = step.sizing.count(node.output());
  const std::int64_t length = step.sizing.dims(node.output()).back();
  return {"rows", [=, input = step.place(node.inputs[0])](const Bindings& bindings) {
#pragma omp parallel for if (total >= parallel_elements)
            for (std::int64_t start = 0; start < total; start += length) {
              if (softmax)
                softmax_row(input.in<float>(bindings) + start, result.in<float>(bindings) + start,
                            length);
              else
                normalize_row(input.in<float>(bindings) + start, result.in<float>(bindings) + start,
                              length, epsilon, centered);
            }
          }};
}

constexpr std::int64_t band = 64;

void sum_band(const float* from, std::int64_t length, std::int64_t stride, std::int64_t width,
              double divisor, float* to) {
  std::array<double, band> totals{};
  for (std::int64_t row = 0; row < length; ++row) {
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) totals[i] += from[row * stride + i];
  }
  for (std::int64_t i = 0; i < width; ++i) to[i] = static_cast<float>(totals[i] / divisor);
}

std::optional<Kernel> sum_kernel(const StepContext& step, const Place& result) {
  const ir::Node& node = step.anchor();
  const ir::Reduction reduction = ir::reduction_of(node.attributes);
  const Dims& axes = node.attributes.integers("axes");
  if (ir::combiner_of(reduction) != ir::Op::add || axes.empty()) return std::nullopt;
  const auto [first, last] = std::ranges::minmax(axes);
  if (last - first + 1 != std::ssize(axes)) return std::nullopt;
  const Dims shape = step.sizing.dims(node.inputs[0]);
  const std::int64_t outer = product(std::span(shape).first(first));
  const std::int64_t length = product(std::span(shape).subspan(first, axes.size()));
  const std::int64_t inner = product(std::span(shape).subspan(last + 1));
  const auto divisor = static_cast<double>(reduction == ir::Reduction::mean ? length : 1);
  return Kernel{"sums", [=, input = step.place(node.inputs[0])](const Bindings& bindings) {
#pragma omp parallel for collapse(2) if (outer * length * inner >= parallel_elements)
                  for (std::int64_t row = 0; row < outer; ++row) {
                    for (std::int64_t column = 0; column < inner; column += band) {
                      sum_band(input.in<float>(bindings) + row * length * inner + column, length,
                               inner, std::min(band, inner - column), divisor,
                               result.in<float>(bindings) + row * inner + column);
                    }
                  }
                }};
}

}  // namespace

std::optional<Kernel> rowwise_kernel(StepContext& step, const Place& result) {
  const ir::Op op = step.anchor().op;
  if (op == ir::Op::softmax || op == ir::Op::normalize) return row_kernel(step, result);
  return op == ir::Op::reduce ? sum_kernel(step, result) : std::nullopt;
}

}  // namespace tenon::cpu
