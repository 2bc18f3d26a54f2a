#include "cuda/steps/hopper.h"

#include <cstring>

#include "base/checked.h"
#include "base/elements.h"
#include "base/text.h"
#include "cuda/steps/product_problem.h"
#include "cuda/tensor_map.h"
#include "ir/builder.h"

namespace tenon::cuda {
namespace {

/// Of 32 rows, wgmma gives lane q of a quad the pairs q, q + 4, q + 8 and q + 12.
constexpr std::int64_t row_group = 32;

std::int64_t padded_rows(std::int64_t rows) { return row_group * ceil_divide(rows, row_group); }

Tensor in_wgmma_order(const Tensor& weights, std::int64_t rows) {
  const std::size_t row_bytes = weights.bytes() / rows;
  Tensor result(weights.dtype(), {padded_rows(rows), weights.size() / rows});
  for (std::int64_t row = 0; row < padded_rows(rows); ++row) {
    const std::int64_t source =
        row / row_group * row_group + row % 8 / 2 * 8 + row % row_group / 8 * 2 + row % 2;
    char* target = result.data<char>() + row * row_bytes;
    if (source < rows)
      std::memcpy(target, weights.data<char>() + source * row_bytes, row_bytes);
    else
      std::memset(target, 0, row_bytes);
  }
  return result;
}

}  // namespace

bool suits_hopper(const StepContext& step) {
  const ir::Value weights = step.anchor().inputs[1];
  return step.gpu().architecture == 90 && is_half(step.graph().dtype(weights)) &&
         step.graph().is_constant(weights) && has_depth_vectors(step, 8) &&
         step.sizing.count(step.anchor().output()) / product_size(step).columns < 1 << 30;
}

int depth_for(std::int64_t channels) {
  if (channels <= 16) return 16;
  return channels <= 32 || channels == 96 ? 32 : 64;
}

void write_hopper_problem(KernelWriter& writer, int columns) {
  const StepContext& step = writer.step();
  const ir::Value weights = step.anchor().inputs[1];
  const std::int64_t channels = step.sizing.dims(weights).back();
  write_product_problem(writer, product_width(step, 8), false);
  writer.line("static constexpr int channels = {}, taps = {};", channels,
              product_size(step).depth / channels);
  const Dims registers = ir::all_axes(columns / 2);
  writer.open(
      fmt::format("TENON_INLINE static void multiply_add(float (&sums)[{}], uint64 a, uint64 b, "
                  "int accumulate)",
                  registers.size()));
  writer.line(
      R"(asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{0}, 0; wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2} {{{3}}}, %{4}, %{5}, p, 1, 1, 0, 0; }}" : {6} : "l"(a), "l"(b), "r"(accumulate));)",
      registers.size() + 2, columns, step.graph().dtype(weights) == DType::float16 ? "f16" : "bf16",
      join(registers, ", ", [](std::int64_t i) { return fmt::format("%{}", i); }), registers.size(),
      registers.size() + 1,
      join(registers, ", ", [](std::int64_t i) { return fmt::format(R"("+f"(sums[{}]))", i); }));
  writer.close();
}

TensorMap weight_map(StepContext& step, int depth, int columns) {
  const ir::Value weights = step.anchor().inputs[1];
  const ProductSize size = product_size(step);
  const std::int64_t channels = step.sizing.dims(weights).back();
  const Word address = step.weights(
      weights, "wgmma", [&](const Tensor& tensor) { return in_wgmma_order(tensor, size.columns); });
  return box_map(step.gpu(), address, {channels, size.depth / channels, padded_rows(size.columns)},
                 {channels, size.depth}, {depth, 1, columns});
}

}  // namespace tenon::cuda
