#include "ir/primitives/slice.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "base/os/memory.h"
#include "base/strided.h"
#include "ir/primitives/families.h"

namespace tenon::ir {
namespace {

/// No size comes near this, so larger bounds mean "to the end".
constexpr std::int64_t endless = std::int64_t{1} << 60;

std::optional<Size> clamp_bound(const std::optional<Size>& bound, const Size& size, const Size& low,
                                const Size& high) {
  if (!bound) return std::nullopt;
  if (bound->is_number() && bound->number() >= endless) return high;
  if (bound->is_number() && bound->number() <= -endless) return low;
  if (bound->is_nonnegative()) return minimum(*bound, high);
  if ((Size(-1) - *bound).is_nonnegative()) return maximum(*bound + size, low);
  return std::nullopt;
}

SliceAxis resolve_axis(const Size& size, const std::optional<Size>& first,
                       const std::optional<Size>& last, const std::optional<Size>& step) {
  if (!step || !step->is_number()) return {};
  require(*step != 0, "a slice's step cannot be 0");
  const std::int64_t stride = std::clamp(step->number(), -endless, endless);
  const bool forward = stride > 0;
  const Size high = forward ? size : size - 1;
  const auto start = clamp_bound(first, size, forward ? 0 : minimum(high, 0), high);
  const auto end = clamp_bound(last, size, forward ? 0 : -1, high);
  if (!start || !end) return {start, stride, std::nullopt};
  const Size length =
      maximum(ceil_divide(forward ? *end - *start : *start - *end, std::abs(stride)), 0);
  // A huge step takes one element, and would overflow the strides.
  return {start, length == 0 || length == 1 ? 1 : stride, length};
}

Types infer_slice(const Call& call) {
  Type result{call.input(0).dtype, {}};
  for (const SliceAxis& axis : slice_axes(call)) result.shape.push_back(or_fresh(axis.length));
  return {with_moved_elements(call, result)};
}

void evaluate_slice(const Call& call, Results results) {
  const Tensor& x = call.tensor(0);
  Dims strides = dense_strides(x.shape());
  std::int64_t offset = 0;
  const std::vector<SliceAxis> axes = slice_axes(call);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    offset += axes[axis].start.value().number() * strides[axis];
    strides[axis] *= axes[axis].step.value().number();
  }
  gather_strided(x.data<char>() + offset * size_of(x.dtype()), strides, results[0]);
}

Types infer_pad(const Call& call) {
  const Type& x = call.input(0);
  const Elements amounts = call.input(1).sizes();
  require(std::ssize(amounts) == 2 * x.rank(), "a tensor of rank {} needs {} pad amounts, not {}",
          x.rank(), 2 * x.rank(), amounts.size());
  if (call.input(2).dtype != x.dtype || call.input(2).count() != 1)
    fail("the fill value must be one {}, not {}", name_of(x.dtype), to_string(call.input(2)));
  const bool copies_edges = pad_mode(call.attributes) != PadMode::constant;
  Type result{x.dtype, {}};
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto& before = amounts[axis];
    const auto& after = amounts[axis + x.rank()];
    result.shape.push_back(before && after ? x.shape[axis] + *before + *after : Size::fresh());
    if (!copies_edges || !before || !after) continue;
    const Size kept = x.shape[axis] + minimum(*before, 0) + minimum(*after, 0);
    require(!kept.is_number() || kept.number() > 0 || may_equal(result.shape[axis], 0),
            "axis {} has no elements to pad with in mode {}", axis, call.attributes.text("mode"));
  }
  return {result};
}

void evaluate_pad(const Call& call, Results results) {
  const Tensor& x = call.tensor(0);
  const Tensor& result = results[0];
  const Elements amounts = call.input(1).sizes();
  const PadMode mode = pad_mode(call.attributes);
  const Dims strides = dense_strides(x.shape());
  const std::size_t rank = strides.size();
  std::vector<Dims> offsets(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t before = amounts[axis].value().number();
    const std::int64_t cropped = checked_multiply(std::min<std::int64_t>(before, 0), -1);
    const std::int64_t kept = x.shape()[axis] - cropped +
                              std::min<std::int64_t>(amounts[axis + rank].value().number(), 0);
    require_host_memory(result.shape()[axis] * sizeof(std::int64_t));
    offsets[axis].reserve(result.shape()[axis]);
    for (std::int64_t i = 0; i < result.shape()[axis]; ++i) {
      const std::int64_t source = pad_source(mode, i - before - cropped, kept);
      offsets[axis].push_back(source < 0 ? -1 : (source + cropped) * strides[axis]);
    }
  }
  const std::size_t width = size_of(x.dtype());
  char* target = result.data<char>();
  Dims index(rank, 0);
  do {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < rank && offset >= 0; ++axis) {
      const std::int64_t part = offsets[axis][index[axis]];
      offset = part < 0 ? -1 : offset + part;
    }
    std::memcpy(target, offset < 0 ? call.tensor(2).data<char>() : x.data<char>() + offset * width,
                width);
    target += width;
  } while (next_index(index, result.shape()));
}

}  // namespace

std::int64_t pad_source(PadMode mode, std::int64_t position, std::int64_t length) {
  if (position >= 0 && position < length) return position;
  if (mode == PadMode::constant) return -1;
  if (mode == PadMode::edge || length == 1) return position < 0 ? 0 : length - 1;
  const std::int64_t period = mode == PadMode::wrap ? length : 2 * (length - 1);
  const std::int64_t phase = (position % period + period) % period;
  return phase < length ? phase : period - phase;
}

std::vector<SliceAxis> slice_axes(const Call& call) {
  const Type& x = call.input(0);
  const Dims& axes = call.attributes.integers("axes");
  check_axes(axes, x.rank());
  const Elements starts = call.input(1).sizes();
  const Elements ends = call.input(2).sizes();
  const Elements steps = call.input(3).sizes();
  require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "{} axes are sliced with {} starts, {} ends and {} steps", axes.size(), starts.size(),
          ends.size(), steps.size());
  std::vector<SliceAxis> result;
  for (const Size& size : x.shape) result.push_back({0, 1, size});
  for (std::size_t i = 0; i < axes.size(); ++i)
    result[axes[i]] = resolve_axis(x.shape[axes[i]], starts[i], ends[i], steps[i]);
  return result;
}

PadMode pad_mode(const Attributes& attributes) {
  return attributes.choice<PadMode>("mode", {"constant", "reflect", "edge", "wrap"});
}

std::vector<Primitive> slice_primitives() {
  return {
      {.op = Op::slice,
       .name = "slice",
       .category = Category::movement,
       .operands = {4, 4},
       .uses = {Use::data, Use::host, Use::host, Use::host},
       .attributes = {"axes"},
       .accepts = any_elements,
       .infer = infer_slice,
       .evaluate = evaluate_slice},
      {.op = Op::pad,
       .name = "pad",
       .category = Category::movement,
       .operands = {3, 3},
       .uses = {Use::data, Use::host},
       .attributes = {"mode"},
       .accepts = any_elements,
       .infer = infer_pad,
       .evaluate = evaluate_pad},
  };
}

}  // namespace tenon::ir
