#include "ir/primitives/packed.h"

#include <algorithm>

#include "base/elements.h"
#include "base/error.h"
#include "ir/primitives/families.h"

namespace tenon::ir {
namespace {

Types infer_packed_matmul(const Call& call) {
  const Packing packing(call.attributes);
  require((packing.bits == 4 || packing.bits == 8) && packing.block > 0 &&
              packing.block % packed_unit == 0,
          "weights cannot be packed into {} bits and blocks of {}", packing.bits, packing.block);
  const Type& a = call.input(0);
  const Type& steps = call.input(1);
  const Type& scales = call.input(2);
  const Type& zeros = *call.inputs.back();
  const auto is_matrix = [](const Type& x) {
    return x.value && x.rank() == 2 && x.value->size() > 0;
  };
  const auto is_real = [](const Type& x) { return x.dtype == DType::float32 || is_half(x.dtype); };
  require(is_matrix(steps) && is_matrix(scales) && is_matrix(zeros) &&
              steps.dtype == DType::uint8 && is_real(scales) && zeros.dtype == scales.dtype &&
              zeros.shape == scales.shape && scales.shape[0] == steps.shape[0] &&
              steps.shape[1] * (8 / packing.bits) == scales.shape[1] * packing.block,
          "the packed weights {} do not fit the scales {}", to_string(steps), to_string(scales));
  if (!is_real(a) || a.rank() < 2 || !may_equal(a.shape.back(), scales.shape[1] * packing.block)) {
    fail("cannot multiply {} by weights with {} rows", to_string(a),
         (scales.shape[1] * packing.block).to_string());
  }
  Shape shape = a.shape;
  shape.back() = steps.shape[0];
  return {{call.result_dtype(a.dtype), shape}};
}

void evaluate_packed_matmul(const Call& call, Results results) {
  const auto [bits, block] = Packing(call.attributes);
  const std::vector<float> a = elements_of<float>(call.tensor(0));
  const std::vector<float> scales = elements_of<float>(call.tensor(2));
  const std::vector<float> zeros = call.inputs.size() > 3
                                       ? elements_of<float>(call.tensor(3))
                                       : std::vector<float>(scales.size(), bits == 4 ? 8 : 128);
  const auto* bytes = call.tensor(1).data<std::uint8_t>();
  const std::int64_t depth = call.tensor(0).shape().back(), columns = results[0].shape().back();
  std::vector<float> weights(depth);
  std::vector<double> sums(results[0].size());
  for (std::int64_t column = 0; column < columns; ++column) {
    for (std::int64_t i = 0, at = column * depth; i < depth; ++i, ++at) {
      const int step = bits == 8 ? bytes[at] : bytes[at / 2] >> at % 2 * 4 & 15;
      weights[i] = (static_cast<float>(step) - zeros[at / block]) * scales[at / block];
    }
    for (std::int64_t row = 0; row * depth < std::ssize(a); ++row) {
      for (std::int64_t i = 0; i < depth; ++i)
        sums[row * columns + column] += static_cast<double>(a[row * depth + i]) * weights[i];
    }
  }
  store_elements(sums, results[0]);
}

}  // namespace

std::vector<Primitive> packed_primitives() {
  return {
      {.op = Op::packed_matmul,
       .name = "packed_matmul",
       .category = Category::product,
       .operands = {3, 4},
       .attributes = {"bits", "block", "dtype"},
       .infer = infer_packed_matmul,
       .evaluate = evaluate_packed_matmul},
  };
}

}  // namespace tenon::ir
