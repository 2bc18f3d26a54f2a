#include "cuda/candidates/hopper/hopper.h"

#include <cstring>

#include "base/checked.h"
#include "base/elements.h"
#include "base/text.h"
#include "cuda/candidates/packed/packed.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/driver/tma_descriptor.h"
#include "ir/builder.h"

namespace tenon::cuda {
namespace {

std::int64_t padded_rows(std::int64_t rows, int run) {
  return std::int64_t{4} * run * ceil_divide(rows, std::int64_t{4} * run);
}

/// wgmma gives lane q of a quad the pairs of rows q, q + 4, q + 8 and so on.
Tensor in_wgmma_order(const Tensor& weights, std::int64_t rows, int run) {
  const std::size_t row_bytes = weights.bytes() / rows;
  const int group = 4 * run;
  Tensor result(weights.dtype(), {padded_rows(rows, run), weights.size() / rows});
  for (std::int64_t row = 0; row < padded_rows(rows, run); ++row) {
    const std::int64_t source =
        row / group * group + row % 8 / 2 * run + row % group / 8 * 2 + row % 2;
    char* target = result.data<char>() + row * row_bytes;
    if (source < rows)
      std::memcpy(target, weights.data<char>() + source * row_bytes, row_bytes);
    else
      std::memset(target, 0, row_bytes);
  }
  return result;
}

/// How wgmma is written for one type of operands.
struct Dialect {
  std::string_view types;
  /// The operands that negate and transpose.
  std::string_view options;
  std::string_view sum_type = "float";
  char constraint = 'f';
};

Dialect dialect_of(DType dtype) {
  switch (dtype) {
    case DType::float16: return {"f32.f16.f16", ", 1, 1, 0, 0"};
    case DType::bfloat16: return {"f32.bf16.bf16", ", 1, 1, 0, 0"};
    case DType::int8: return {"s32.s8.s8", "", "int32", 'r'};
    case DType::float8_e4m3fn: return {"f32.e4m3.e4m3", ", 1, 1"};
    default: return {"f32.tf32.tf32", ", 1, 1"};
  }
}

/// The instruction up to its sums, which are its first operands.
std::string instruction(DType dtype, int columns) {
  return fmt::format(
      "wgmma.mma_async.sync.aligned.m64n{}k{}.{} {{{}}}", columns, 32 / size_of(dtype),
      dialect_of(dtype).types,
      join(ir::all_axes(columns / 2), ", ", [](std::int64_t i) { return fmt::format("%{}", i); }));
}

std::string sum_operands(DType dtype, int columns) {
  return join(ir::all_axes(columns / 2), ", ", [&](std::int64_t i) {
    return fmt::format(R"("+{}"(sums[{}]))", dialect_of(dtype).constraint, i);
  });
}

}  // namespace

bool suits_hopper(const StepContext& step) {
  return step.is_hopper() && step.has_tensor_cores() &&
         step.graph().is_constant(step.anchor().inputs[1]) &&
         has_depth_vectors(step, 16 / step.element_bytes()) &&
         step.sizing.count(step.anchor().output()) / product_size(step).columns < 1 << 30;
}

std::int64_t weight_channels(const StepContext& step) { return step.view(1).shape.back().number(); }

int depth_for(const StepContext& step) {
  const std::int64_t bytes = weight_channels(step) * step.element_bytes();
  // 96 channels of 16 bits fill three steps of 64 bytes, but would leave a quarter of two steps of
  // 128 empty.
  return (bytes <= 32 ? 32 : bytes <= 64 || bytes == 192 ? 64 : 128) / step.element_bytes();
}

void write_shared_product(KernelWriter& writer, int columns) {
  const DType dtype = writer.step().element();
  const int count = columns / 2;
  writer.open(
      fmt::format("TENON_INLINE static void multiply_add({} (&sums)[{}], uint64 a, uint64 b, "
                  "int accumulate)",
                  dialect_of(dtype).sum_type, count));
  writer.line(
      R"(asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; {}, %{}, %{}, p{}; }}" : {} : "l"(a), "l"(b), "r"(accumulate));)",
      count + 2, instruction(dtype, columns), count, count + 1, dialect_of(dtype).options,
      sum_operands(dtype, columns));
  writer.close();
}

void write_register_product(KernelWriter& writer, std::string_view name, int columns,
                            bool has_columns_last) {
  // Only 16-bit operands can be transposed.
  const std::string_view transposes = has_columns_last                   ? ", 1"
                                      : is_half(writer.step().element()) ? ", 0"
                                                                         : "";
  const int count = columns / 2;
  writer.open(fmt::format(
      "TENON_INLINE static void {}(float (&sums)[{}], const uint32* a, uint64 b)", name, count));
  writer.line(
      R"(asm volatile("{}, {{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1{};" : {} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));)",
      instruction(writer.step().element(), columns), count, count + 1, count + 2, count + 3,
      count + 4, transposes, sum_operands(writer.step().element(), columns));
  writer.close();
}

// With runs of 8 floats, each of a thread's two stores would fill half of a sector.
int usual_run(const StepContext& step) {
  return size_of(step.graph().dtype(step.group.output())) == 4 ? 4 : 8;
}

void write_hopper_problem(KernelWriter& writer, int columns, int run) {
  const StepContext& step = writer.step();
  const std::int64_t channels = weight_channels(step);
  write_product_problem(writer, product_width(step, run), false);
  writer.line("static constexpr int channels = {}, taps = {}, run = {};", channels,
              product_size(step).depth / channels, run);
  write_shared_product(writer, columns);
}

TmaDescriptor weight_descriptor(StepContext& step, int depth, int columns, int run) {
  const ir::Value weights = step.anchor().inputs[1];
  const ProductSize size = product_size(step);
  const std::int64_t channels = weight_channels(step);
  const Word address =
      has_packed_weights(step)
          ? unpacked_weights(step, run)
          : step.weights(weights, fmt::format("wgmma {}", run), [&](const Tensor& tensor) {
              return in_wgmma_order(tensor, size.columns, run);
            });
  return box_descriptor(step.gpu(), address, step.element(),
                        {channels, size.depth / channels, padded_rows(size.columns, run)},
                        {channels, size.depth}, {depth, 1, columns});
}

}  // namespace tenon::cuda
