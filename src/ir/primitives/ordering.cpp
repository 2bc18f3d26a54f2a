#include "ir/primitives/ordering.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "base/elements.h"
#include "ir/primitives/families.h"
#include "ir/primitives/scalar.h"

namespace tenon::ir {
namespace {

Types infer_scan(const Call& call) {
  const Type& x = call.input(0);
  if (x.rank() == 0 || size_of(x.dtype) < 4)
    fail("a scan needs rows of 32 or 64 bits, not {}", to_string(x));
  call.attributes.flag("product");
  scan_axis(call);
  return {{call.result_dtype(x.dtype), x.shape}};
}

void evaluate_scan(const Call& call, Results results) {
  const Dims& shape = results[0].shape();
  const std::int64_t axis = scan_axis(call);
  const std::int64_t inner = tenon::product(std::span(shape).subspan(axis + 1));
  const Op combiner = call.attributes.flag("product") ? Op::multiply : Op::add;
  with_arithmetic_type(results[0].dtype(), [&]<class T>(T) {
    std::vector<T> values = elements_of<T>(call.tensor(0));
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      if (i / inner % shape[axis] != 0)
        values[i] = apply_scalar(combiner, values[i - inner], values[i]);
    }
    store_elements(values, results[0]);
  });
}

/// The second operand, which is one integer that is not negative.
Size amount_of(const Call& call, std::string_view role) {
  const Elements given = call.input(1).sizes();
  require(given.size() == 1, "{} must be one number, not {}", role, given.size());
  Size amount = or_fresh(given[0]);
  require(!amount.is_number() || amount.number() >= 0, "{} cannot be negative", role);
  return amount;
}

Types infer_sort(const Call& call) {
  require(call.input(0).rank() > 0, "a scalar cannot be sorted");
  call.attributes.flag("descending");
  if (call.inputs.size() > 1) {
    require(is_integer(call.input(0).dtype), "only integers can have a bound");
    amount_of(call, "the bound");
  }
  return {{DType::int64, call.input(0).shape}};
}

/// "with_elements" puts each position in a result's upper half, and the element's bits in the
/// lower.
Types infer_top_k(const Call& call) {
  require(!call.attributes.flag("with_elements") || size_of(call.input(0).dtype) <= 4,
          "an element of {} does not fit beside its position", name_of(call.input(0).dtype));
  Shape shape = call.input(0).shape;
  require(!shape.empty(), "a scalar cannot be sorted");
  call.attributes.flag("descending");
  const Size length = std::exchange(shape.back(), amount_of(call, "K"));
  if (length.is_number() && shape.back().is_number() && shape.back().number() > length.number())
    fail("K is {}, but the axis has size {}", shape.back().number(), length.number());
  return {{DType::int64, shape}};
}

/// For top_k too.
void evaluate_sort(const Call& call, Results results) {
  const std::int64_t length = call.tensor(0).shape().back();
  const std::int64_t kept = results[0].shape().back();
  const bool descending = call.attributes.flag("descending");
  with_arithmetic_type(call.input(0).dtype, [&]<class T>(T) {
    const std::vector<T> keys = elements_of<T>(call.tensor(0));
    Dims order(length);
    for (std::int64_t start = 0; start < std::ssize(keys); start += length) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](std::int64_t first, std::int64_t second) {
        const T a = keys[start + (descending ? second : first)];
        const T b = keys[start + (descending ? first : second)];
        return a < b || (std::isnan(b) && !std::isnan(a));
      });
      std::copy_n(order.begin(), kept, results[0].data<std::int64_t>() + start / length * kept);
    }
  });
}

void evaluate_top_k(const Call& call, Results results) {
  evaluate_sort(call, results);
  if (!call.attributes.flag("with_elements")) return;
  const Tensor& x = call.tensor(0);
  const std::size_t bytes = size_of(x.dtype());
  for (std::int64_t i = 0; i < results[0].size(); ++i) {
    std::int64_t& result = results[0].data<std::int64_t>()[i];
    const std::int64_t at = i / results[0].shape().back() * x.shape().back() + result;
    result <<= 32;
    std::memcpy(&result, x.data<char>() + at * bytes, bytes);
  }
}

Types infer_compact(const Call& call) {
  if (call.input(0).dtype != DType::boolean || call.input(0).rank() != 1)
    fail("the mask must be a list of bools, not {}", to_string(call.input(0)));
  return {{DType::int64, {amount_of(call, "the capacity")}}};
}

void evaluate_compact(const Call& call, Results results) {
  const Tensor& mask = call.tensor(0);
  std::int64_t* next = results[0].data<std::int64_t>();
  std::int64_t* end = next + results[0].size();
  for (std::int64_t i = 0; i < mask.size() && next != end; ++i) {
    if (mask.data<std::uint8_t>()[i] != 0) *next++ = i;
  }
  std::fill(next, end, 0);
}

bool picks_fit(const Type& picks, const Type& boxes, const Shape& shape) {
  const Size& sets = boxes.shape[0];
  return picks.dtype == DType::int64 && std::ranges::equal(picks.shape, shape, may_equal) &&
         (!sets.is_number() || !shape[0].is_number() || shape[0] == 0 ||
          (sets != 0 && shape[0].number() % sets.number() == 0));
}

Types infer_suppress(const Call& call) {
  const Type& boxes = call.input(0);
  const Type& eligible = call.input(1);
  if (boxes.dtype != DType::float32 || boxes.rank() != 3 || !may_equal(boxes.shape[2], 4) ||
      eligible.dtype != DType::boolean || eligible.rank() != 2 ||
      !(call.inputs.size() > 4
            ? picks_fit(call.input(4), boxes, eligible.shape)
            : std::ranges::equal(std::span(boxes.shape).first(2), eligible.shape, may_equal))) {
    fail("the boxes {} do not fit the scores {}", to_string(boxes), to_string(eligible.shape));
  }
  require(call.input(2).dtype == DType::float32 && call.input(2).count() == 1 &&
              call.input(3).dtype == DType::int64 && call.input(3).count() == 1,
          "the threshold must be one float32, and the limit one int64");
  return {{DType::boolean, eligible.shape}};
}

const float* candidate_box(const Call& call, std::int64_t candidate) {
  const Tensor& boxes = call.tensor(0);
  if (call.inputs.size() == 4) return boxes.data<float>() + 4 * candidate;
  const std::int64_t pick = call.tensor(4).data<std::int64_t>()[candidate];
  require(pick >= 0 && pick < boxes.shape()[1], "index {} is out of range for an axis of size {}",
          pick, boxes.shape()[1]);
  const std::int64_t set = candidate / (call.tensor(4).size() / boxes.shape()[0]);
  return boxes.data<float>() + 4 * (set * boxes.shape()[1] + pick);
}

void evaluate_suppress(const Call& call, Results results) {
  const std::int64_t length = results[0].shape().back();
  const float threshold = *call.tensor(2).data<float>();
  const std::int64_t limit = *call.tensor(3).data<std::int64_t>();
  std::vector<const float*> kept;
  for (std::int64_t i = 0; i < results[0].size(); ++i) {
    if (i % length == 0) kept.clear();
    const bool is_open = call.tensor(1).data<std::uint8_t>()[i] != 0 && std::ssize(kept) < limit;
    const float* box = is_open ? candidate_box(call, i) : nullptr;
    const bool keep = is_open && std::ranges::none_of(kept, [&](const float* other) {
                        return boxes_overlap(other, box, threshold);
                      });
    if (keep) kept.push_back(box);
    results[0].data<std::uint8_t>()[i] = keep ? 1 : 0;
  }
}

}  // namespace

std::int64_t scan_axis(const Call& call) {
  const std::int64_t rank = call.input(0).rank();
  return call.attributes.has("axis") ? call.axis(rank) : rank - 1;
}

std::vector<Primitive> ordering_primitives() {
  return {
      {.op = Op::scan,
       .name = "scan",
       .category = Category::standalone,
       .operands = {1, 1},
       .attributes = {"product", "axis", "dtype"},
       .has_fixed_types = true,
       .infer = infer_scan,
       .evaluate = evaluate_scan},
      {.op = Op::sort,
       .name = "sort",
       .category = Category::standalone,
       .operands = {1, 2},
       .uses = {Use::data, Use::host},
       .attributes = {"descending"},
       .infer = infer_sort,
       .evaluate = evaluate_sort},
      {.op = Op::top_k,
       .name = "top_k",
       .category = Category::standalone,
       .operands = {2, 2},
       .uses = {Use::data, Use::host},
       .attributes = {"descending", "with_elements"},
       .infer = infer_top_k,
       .evaluate = evaluate_top_k},
      {.op = Op::compact,
       .name = "compact",
       .category = Category::standalone,
       .operands = {2, 2},
       .uses = {Use::data, Use::host},
       .infer = infer_compact,
       .evaluate = evaluate_compact},
      {.op = Op::suppress,
       .name = "suppress",
       .category = Category::standalone,
       .operands = {4, 5},
       .has_fixed_types = true,
       .infer = infer_suppress,
       .evaluate = evaluate_suppress},
  };
}

}  // namespace tenon::ir
