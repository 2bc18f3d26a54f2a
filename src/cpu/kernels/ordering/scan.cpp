#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/kernels/ordering/kernels.h"
#include "cpu/threads.h"
#include "ir/primitives/ordering.h"

namespace tenon::cpu {
namespace {

constexpr std::int64_t scanned_columns = 256;

/// Floats are summed in double, so that a long line loses no digits.
template <class T, class Combine>
void scan_columns(const T* from, T* to, std::int64_t length, std::int64_t inner,
                  std::int64_t columns) {
  using Sum = std::conditional_t<std::is_integral_v<T>, T, double>;
  if (columns == 1) {
    Sum sum = to[0] = from[0];
    for (std::int64_t i = 1; i < length; ++i) {
      sum = Combine()(sum, from[i * inner]);
      to[i * inner] = static_cast<T>(sum);
    }
    return;
  }
  std::array<Sum, scanned_columns> sums{};
  std::copy_n(from, columns, sums.begin());
  std::copy_n(from, columns, to);
  for (std::int64_t i = 1; i < length; ++i) {
#pragma omp simd
    for (std::int64_t column = 0; column < columns; ++column) {
      sums[column] = Combine()(sums[column], from[i * inner + column]);
      to[i * inner + column] = static_cast<T>(sums[column]);
    }
  }
}

}  // namespace

std::optional<Kernel> scan_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  if (step.sizing.type(node.output()).dtype != step.operand_dtype()) return std::nullopt;
  const Dims shape = step.sizing.dims(node.output());
  const std::int64_t axis = ir::scan_axis(step.sizing.call(node));
  const std::int64_t length = shape[axis];
  const std::int64_t inner = product(std::span(shape).subspan(axis + 1));
  const std::int64_t bundles = ceil_divide(inner, scanned_columns);
  const std::int64_t tasks = product(std::span(shape).first(axis)) * bundles;
  const int threads = tasks > 1 ? step.threads_for(static_cast<double>(product(shape))) : 1;
  return for_wide_numbers(step.operand_dtype(), [&]<class Element>(Element) {
    using T = Wrapping<Element>;
    const auto scan = node.attributes.flag("product") ? scan_columns<T, std::multiplies<>>
                                                      : scan_columns<T, std::plus<>>;
    return Kernel{"scan",
                  [=, x = step.place(node.inputs[0]), y = result.place](const Bindings& bindings) {
                    share(threads, tasks, [&](int, std::int64_t first, std::int64_t end) {
                      for (std::int64_t task = first; task < end; ++task) {
                        const std::int64_t column = task % bundles * scanned_columns;
                        const std::int64_t start = task / bundles * length * inner + column;
                        scan(x.in<T>(bindings) + start, y.in<T>(bindings) + start, length, inner,
                             std::min(scanned_columns, inner - column));
                      }
                    });
                  }};
  });
}

std::optional<Kernel> compact_kernel(StepContext& step, const Result& result) {
  const ir::Value mask = step.anchor().inputs[0];
  return Kernel{
      "compact", [x = step.place(mask), length = step.sizing.count(mask), y = result.place,
                  capacity = step.sizing.count(step.anchor().output())](const Bindings& bindings) {
        const auto* holds = x.in<std::uint8_t>(bindings);
        auto* positions = y.in<std::int64_t>(bindings);
        std::int64_t count = 0;
        for (std::int64_t start = 0; start < length; start += 8) {
          std::uint64_t any = 1;
          if (start + 8 <= length) std::memcpy(&any, holds + start, sizeof any);
          if (any == 0) continue;
          // No branch depends on an element: a false one is written over.
          for (std::int64_t i = start; i < std::min(start + 8, length) && count < capacity; ++i) {
            positions[count] = i;
            count += holds[i] != 0 ? 1 : 0;
          }
        }
        std::fill(positions + count, positions + capacity, 0);
      }};
}

}  // namespace tenon::cpu
