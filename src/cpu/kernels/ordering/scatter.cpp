// Each thread owns some rows of the result, and goes through all the updates for those that are its
// own. So they take effect in their order.
#include "ir/primitives/scatter.h"

#include <cmath>
#include <cstring>

#include "cpu/kernels/ordering/kernels.h"
#include "cpu/threads.h"

namespace tenon::cpu {
namespace {

/// `change` takes a row of the result, an update, and their bytes.
template <class Change>
Kernel scatter_with(StepContext& step, const Result& result, Change change) {
  const ir::Node& node = step.anchor();
  const Dims shape = step.sizing.dims(node.output());
  const std::int64_t count = step.sizing.count(node.inputs[1]);
  const std::size_t bytes = shape[1] * size_of(step.operand_dtype());
  // With narrow rows, reading the indices is most of the work, and every thread would repeat it.
  const bool divides_well = bytes >= 32 || count < shape[0];
  const int threads =
      divides_well ? step.threads_for(static_cast<double>((shape[0] + count) * shape[1])) : 1;
  return {"scatter", [=, height = shape[0], x = step.place(node.inputs[0]),
                      indices = step.place(node.inputs[1]), updates = step.place(node.inputs[2]),
                      place = result.place](const Bindings& bindings) {
            const std::int64_t* rows = indices.in<std::int64_t>(bindings);
            const char* from = updates.in<char>(bindings);
            char* to = place.in<char>(bindings);
            share(threads, height, ceil_divide(height, threads),
                  [&](int, std::int64_t first, std::int64_t end) {
                    std::memmove(to + first * bytes, x.in<char>(bindings) + first * bytes,
                                 (end - first) * bytes);
                    for (std::int64_t i = 0; i < count; ++i) {
                      if (rows[i] >= first && rows[i] < end)
                        change(to + rows[i] * bytes, from + i * bytes, bytes);
                      else if (rows[i] < 0 || rows[i] >= height)
                        refuse_index(rows[i], height);
                    }
                  });
          }};
}

template <class T, class Combine>
Kernel combine_with(StepContext& step, const Result& result, Combine combine) {
  return scatter_with(step, result, [combine](char* row, const char* update, std::size_t bytes) {
    T* to = reinterpret_cast<T*>(row);
    const T* from = reinterpret_cast<const T*>(update);
#pragma omp simd
    for (std::size_t i = 0; i < bytes / sizeof(T); ++i) to[i] = combine(to[i], from[i]);
  });
}

template <class T>
bool is_not_a_number(T value) {
  if constexpr (std::is_integral_v<T>)
    return false;
  else
    return std::isnan(value);
}

}  // namespace

std::optional<Kernel> scatter_kernel(StepContext& step, const Result& result) {
  const std::optional<ir::Op> combiner = ir::scatter_combiner(step.anchor().attributes);
  if (!combiner) {
    return scatter_with(step, result, [](char* row, const char* update, std::size_t bytes) {
      std::memcpy(row, update, bytes);
    });
  }
  return for_wide_numbers(step.operand_dtype(), [&]<class T>(T) {
    switch (*combiner) {
      case ir::Op::add: return combine_with<Wrapping<T>>(step, result, std::plus());
      case ir::Op::multiply: return combine_with<Wrapping<T>>(step, result, std::multiplies());
      case ir::Op::maximum:
        return combine_with<T>(step, result,
                               [](T a, T b) { return a > b || is_not_a_number(a) ? a : b; });
      default:
        return combine_with<T>(step, result,
                               [](T a, T b) { return a < b || is_not_a_number(a) ? a : b; });
    }
  });
}

}  // namespace tenon::cpu
