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

/// The instruction up to its sums, which are its first operands.
std::string instruction(DType dtype, int columns) {
  const char* type = dtype == DType::float16 ? "f16" : dtype == DType::bfloat16 ? "bf16" : "tf32";
  return fmt::format(
      "wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {{{3}}}", columns, 32 / size_of(dtype),
      type,
      join(ir::all_axes(columns / 2), ", ", [](std::int64_t i) { return fmt::format("%{}", i); }));
}

std::string sum_operands(int columns) {
  return join(ir::all_axes(columns / 2), ", ",
              [](std::int64_t i) { return fmt::format(R"("+f"(sums[{}]))", i); });
}

}  // namespace

bool suits_hopper(const StepContext& step) {
  return step.is_hopper() && step.has_tensor_cores() &&
         step.graph().is_constant(step.anchor().inputs[1]) &&
         has_depth_vectors(step, 16 / step.element_bytes()) &&
         step.sizing.count(step.anchor().output()) / product_size(step).columns < 1 << 30;
}

int depth_for(const StepContext& step) {
  const std::int64_t bytes =
      step.sizing.dims(step.anchor().inputs[1]).back() * step.element_bytes();
  return (bytes <= 32 ? 32 : bytes <= 64 || bytes == 192 ? 64 : 128) / step.element_bytes();
}

void write_shared_product(KernelWriter& writer, int columns) {
  const DType dtype = writer.step().element();
  const int count = columns / 2;
  writer.open(
      fmt::format("TENON_INLINE static void multiply_add(float (&sums)[{}], uint64 a, uint64 b, "
                  "int accumulate)",
                  count));
  writer.line(
      R"(asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; {}, %{}, %{}, p, 1, 1{}; }}" : {} : "l"(a), "l"(b), "r"(accumulate));)",
      count + 2, instruction(dtype, columns), count, count + 1, is_half(dtype) ? ", 0, 0" : "",
      sum_operands(columns));
  writer.close();
}

void write_register_product(KernelWriter& writer, std::string_view name, int columns) {
  const int count = columns / 2;
  writer.open(fmt::format(
      "TENON_INLINE static void {}(float (&sums)[{}], const uint32* a, uint64 b)", name, count));
  writer.line(
      R"(asm volatile("{}, {{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1, 1;" : {} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));)",
      instruction(writer.step().element(), columns), count, count + 1, count + 2, count + 3,
      count + 4, sum_operands(columns));
  writer.close();
}

void write_hopper_problem(KernelWriter& writer, int columns) {
  const StepContext& step = writer.step();
  const std::int64_t channels = step.sizing.dims(step.anchor().inputs[1]).back();
  write_product_problem(writer, product_width(step, 8), false);
  writer.line("static constexpr int channels = {}, taps = {};", channels,
              product_size(step).depth / channels);
  write_shared_product(writer, columns);
}

TensorMap weight_map(StepContext& step, int depth, int columns) {
  const ir::Value weights = step.anchor().inputs[1];
  const ProductSize size = product_size(step);
  const std::int64_t channels = step.sizing.dims(weights).back();
  const Word address = step.weights(
      weights, "wgmma", [&](const Tensor& tensor) { return in_wgmma_order(tensor, size.columns); });
  return box_map(step.gpu(), address, step.element(),
                 {channels, size.depth / channels, padded_rows(size.columns)},
                 {channels, size.depth}, {depth, 1, columns});
}

}  // namespace tenon::cuda
