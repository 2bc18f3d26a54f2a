#include "ir/primitives/scatter.h"

#include <algorithm>
#include <array>

#include "base/elements.h"
#include "ir/primitives/families.h"
#include "ir/primitives/scalar.h"

namespace tenon::ir {
namespace {

Types infer_scatter(const Call& call) {
  const Type& x = call.input(0);
  const Type& rows = call.input(1);
  const Type& updates = call.input(2);
  if (x.rank() != 2 || rows.rank() != 1 || updates.rank() != 2 || rows.dtype != DType::int64 ||
      updates.dtype != x.dtype || !may_equal(updates.shape[0], rows.shape[0]) ||
      !may_equal(updates.shape[1], x.shape[1])) {
    fail("the updates {} at {} do not fit {}", to_string(updates), to_string(rows), to_string(x));
  }
  if (call.inputs.size() > 3 &&
      (call.input(3).dtype != DType::int64 || call.input(3).shape != rows.shape))
    fail("the order {} does not fit the rows {}", to_string(call.input(3)), to_string(rows));
  require(!scatter_combiner(call.attributes) || is_float(x.dtype) || is_integer(x.dtype),
          "updates of {} can only replace", name_of(x.dtype));
  return {{x.dtype, x.shape}};
}

void evaluate_scatter(const Call& call, Results results) {
  const Tensor& x = call.tensor(0);
  const std::int64_t width = x.shape()[1];
  const Dims rows = elements_of<std::int64_t>(call.tensor(1));
  for (const std::int64_t row : rows)
    require(row >= 0 && row < x.shape()[0], "index {} is out of range for an axis of size {}", row,
            x.shape()[0]);
  const std::optional<Op> combiner = scatter_combiner(call.attributes);
  if (!combiner) {
    const std::size_t bytes = width * size_of(x.dtype());
    std::copy_n(x.data<char>(), x.bytes(), results[0].data<char>());
    for (std::size_t i = 0; i < rows.size(); ++i)
      std::copy_n(call.tensor(2).data<char>() + i * bytes, bytes,
                  results[0].data<char>() + rows[i] * bytes);
    return;
  }
  with_arithmetic_type(x.dtype(), [&]<class T>(T) {
    std::vector<T> values = elements_of<T>(x);
    const std::vector<T> updates = elements_of<T>(call.tensor(2));
    for (std::size_t i = 0; i < updates.size(); ++i) {
      T& value = values[rows[i / width] * width + i % width];
      value = apply_scalar(*combiner, value, updates[i]);
    }
    store_elements(values, results[0]);
  });
}

}  // namespace

std::optional<Op> scatter_combiner(const Attributes& attributes) {
  constexpr std::array<std::optional<Op>, 5> combiners{std::nullopt, Op::add, Op::multiply,
                                                       Op::maximum, Op::minimum};
  return combiners.at(attributes.choice<std::size_t>(
      "combine", {"replace", "add", "multiply", "maximum", "minimum"}));
}

std::vector<Primitive> scatter_primitives() {
  return {
      {.op = Op::scatter,
       .name = "scatter",
       .category = Category::standalone,
       .operands = {3, 4},
       .attributes = {"combine", "distinct"},
       .accepts = any_elements,
       .infer = infer_scatter,
       .evaluate = evaluate_scatter},
  };
}

}  // namespace tenon::ir
