// matmul(a, b): [..., rows, depth] times [..., columns, depth]. Depth is last in both, which is the
//   order that tensor cores and dot products want. Leading axes broadcast.
#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "base/strided.h"
#include "ir/primitives/families.h"
#include "ir/primitives/scalar.h"
#include "ir/quantized.h"

namespace tenon::ir {
namespace {

Types infer_matmul(const Call& call) {
  const Type& a = call.input(0);
  const Type& b = call.input(1);
  require(a.dtype == b.dtype && a.dtype != DType::boolean, "cannot multiply matrices of {} and {}",
          name_of(a.dtype), name_of(b.dtype));
  require(a.rank() >= 2 && b.rank() >= 2, "matrices need two axes, but the ranks are {} and {}",
          a.rank(), b.rank());
  if (!may_equal(a.shape.back(), b.shape.back())) {
    fail("the left matrix has {} columns, but the right one has {} rows",
         a.shape.back().to_string(), b.shape.back().to_string());
  }
  Shape shape = broadcast(Shape(a.shape.begin(), a.shape.end() - 2),
                          Shape(b.shape.begin(), b.shape.end() - 2));
  shape.push_back(a.shape[a.rank() - 2]);
  shape.push_back(b.shape[b.rank() - 2]);
  return {{sum_dtype(call), shape}};
}

template <class T>
T dot(const T* a, const T* b, std::int64_t depth) {
  // Unsigned, so that integers wrap.
  using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  Sum sum = 0;
  for (std::int64_t i = 0; i < depth; ++i) sum += static_cast<Sum>(a[i]) * static_cast<Sum>(b[i]);
  return static_cast<T>(sum);
}

void evaluate_matmul(const Call& call, Results results) {
  const Dims& shape = results[0].shape();
  const std::size_t rank = shape.size();
  const std::int64_t depth = call.tensor(0).shape().back();
  Dims a_strides = broadcast_strides(call.tensor(0).shape(), rank);
  Dims b_strides = broadcast_strides(call.tensor(1).shape(), rank);
  a_strides[rank - 1] = 0;
  b_strides[rank - 1] = std::exchange(b_strides[rank - 2], 0);
  with_arithmetic_type(results[0].dtype(), [&]<class T>(T) {
    const std::vector<T> a = elements_of<T>(call.tensor(0));
    const std::vector<T> b = elements_of<T>(call.tensor(1));
    std::vector<T> sums(results[0].size());
    Dims index(rank, 0);
    for (T& sum : sums) {
      sum = dot(a.data() + offset_of(index, a_strides), b.data() + offset_of(index, b_strides),
                depth);
      next_index(index, shape);
    }
    store_elements(sums, results[0]);
  });
}

}  // namespace

std::vector<Primitive> product_primitives() {
  return {
      {.op = Op::matmul,
       .name = "matmul",
       .category = Category::product,
       .operands = {2, 2},
       .attributes = {"quantized", "dtype"},
       .accepts = factors,
       .infer = infer_matmul,
       .evaluate = evaluate_matmul},
  };
}

}  // namespace tenon::ir
