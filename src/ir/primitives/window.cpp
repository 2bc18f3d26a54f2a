#include "ir/primitives/window.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "base/strided.h"
#include "base/text.h"
#include "ir/primitives/families.h"
#include "ir/primitives/scalar.h"
#include "ir/quantized.h"

namespace tenon::ir {
namespace {

enum class Padding { given, same_upper, same_lower };

const Dims& bounded_list(const Call& call, std::string_view name, std::int64_t count,
                         std::int64_t least) {
  constexpr std::int64_t most = 1 << 24;
  const Dims& list = call.attributes.integers(name);
  if (std::ssize(list) != count || std::ranges::any_of(list, [&](std::int64_t value) {
        return value < least || value > most;
      })) {
    fail("{} must be {} numbers from {} to {}, not {}", name, count, least, most,
         tenon::to_string(list));
  }
  return list;
}

void resolve_output(WindowAxis& axis, Padding padding, bool round_up) {
  const Size extent = (axis.taps - 1) * axis.dilation + 1;
  if (padding != Padding::given) {
    axis.output = ceil_divide(axis.input, axis.stride);
    const Size total = maximum((axis.output - 1) * axis.stride + extent - axis.input, 0);
    axis.before = floor_divide(total + (padding == Padding::same_lower ? 1 : 0), 2);
    axis.after = total - axis.before;
    return;
  }
  const Size room = axis.input + axis.before + axis.after - extent;
  axis.output = floor_divide(room + (round_up ? axis.stride - 1 : 0), axis.stride) + 1;
  // A window that rounding up adds must start inside the input.
  if (round_up)
    axis.output = minimum(axis.output, ceil_divide(axis.input + axis.before, axis.stride));
  if (axis.output.is_number() && axis.output.number() < 1) {
    fail("a window of {} does not fit an axis of size {} with padding {} and {}",
         extent.to_string(), axis.input.to_string(), axis.before.to_string(),
         axis.after.to_string());
  }
}

Shape windowed_shape(const Call& call, const Size& channels) {
  const std::vector<WindowAxis> axes = window_axes(call);
  Shape shape{call.input(0).shape[0]};
  for (const WindowAxis& axis : axes) shape.push_back(axis.output);
  shape.push_back(channels);
  return shape;
}

Types infer_convolution(const Call& call) {
  const Type& x = call.input(0);
  const Type& weights = call.input(1);
  if (!is_float(sum_dtype(call)) || weights.dtype != x.dtype || weights.rank() != x.rank() ||
      x.rank() < 3) {
    fail(
        "the input ({}, rank {}) and the weights ({}, rank {}) need one floating-point type and "
        "one rank of 3 or more",
        name_of(x.dtype), x.rank(), name_of(weights.dtype), weights.rank());
  }
  const std::int64_t groups = call.attributes.integer("groups");
  const Size& outputs = weights.shape[0];
  require(groups >= 1 && (!outputs.is_number() || outputs.is_multiple_of(groups)),
          "{} output channels cannot form {} groups", outputs.to_string(), groups);
  const Size expected = weights.shape.back() * groups;
  if (!may_equal(x.shape.back(), expected))
    fail("the input has {} channels, but the weights are for {}", x.shape.back().to_string(),
         expected.to_string());
  return {{sum_dtype(call), windowed_shape(call, outputs)}};
}

Types infer_pool(const Call& call) {
  const Type& x = call.input(0);
  const bool maximum = pool_kind(call.attributes) == PoolKind::maximum;
  if (x.rank() < 3 || !(is_float(x.dtype) || (maximum && is_integer(x.dtype))))
    fail("cannot pool {}", to_string(x));
  return {{call.result_dtype(x.dtype), windowed_shape(call, x.shape.back())}};
}

/// One element of a window: its number, and the input pixel under it.
struct Tap {
  std::int64_t number;
  std::int64_t pixel;
};

/// Calls `visit(pixel, taps, padded)` for each output pixel, with the taps that are over the input,
/// and the number of those that are over it or its padding.
template <class Visit>
void for_each_window(const Call& call, const Tensor& result, const Visit& visit) {
  const std::vector<WindowAxis> axes = window_axes(call);
  Dims position(axes.size() + 1, 0);
  std::vector<Tap> taps, finer;
  std::int64_t output_pixel = 0;
  do {
    taps.assign(1, {0, position[0]});
    double padded = 1;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const WindowAxis& axis = axes[i];
      const std::int64_t size = axis.input.number(), count = axis.taps.number();
      const std::int64_t start = position[i + 1] * axis.stride - axis.before.number();
      const auto taps_below = [&](std::int64_t limit) {
        return std::clamp<std::int64_t>(tenon::ceil_divide(limit - start, axis.dilation), 0, count);
      };
      padded *= static_cast<double>(taps_below(size + axis.after.number()));
      const std::int64_t first = taps_below(0), end = taps_below(size);
      finer.clear();
      for (const Tap& outer : taps) {
        // Only a filter's taps are numbered: a pool may have more than 64 bits can count.
        const std::int64_t number = call.op == Op::pool ? 0 : outer.number * count;
        for (std::int64_t tap = first; tap < end; ++tap)
          finer.push_back({number + tap, outer.pixel * size + start + tap * axis.dilation});
      }
      taps.swap(finer);
    }
    visit(output_pixel++, taps, padded);
  } while (next_index(position, result.shape()));
}

void evaluate_convolution(const Call& call, Results results) {
  const std::vector<double> x = elements_of<double>(call.tensor(0));
  const std::vector<double> weights = elements_of<double>(call.tensor(1));
  const std::int64_t channels = call.tensor(0).shape().back();
  const std::int64_t depth = call.tensor(1).shape().back();
  const std::int64_t outputs = results[0].shape().back();
  const std::int64_t outputs_per_group = outputs / call.attributes.integer("groups");
  const std::int64_t filter_size = call.tensor(1).size() / outputs;
  std::vector<double> sums(results[0].size());
  for_each_window(
      call, results[0], [&](std::int64_t pixel, const std::vector<Tap>& taps, double /*padded*/) {
        for (std::int64_t output = 0; output < outputs; ++output) {
          double sum = 0;
          for (const Tap& tap : taps) {
            const std::int64_t from = tap.pixel * channels + output / outputs_per_group * depth;
            const std::int64_t filter = output * filter_size + tap.number * depth;
            for (std::int64_t i = 0; i < depth; ++i) sum += x[from + i] * weights[filter + i];
          }
          sums[pixel * outputs + output] = sum;
        }
      });
  store_elements(sums, results[0]);
}

void evaluate_pool(const Call& call, Results results) {
  const std::vector<double> x = elements_of<double>(call.tensor(0));
  const PoolKind kind = pool_kind(call.attributes);
  const bool maximum = kind == PoolKind::maximum;
  const std::int64_t channels = results[0].shape().back();
  std::vector<double> pooled(results[0].size(),
                             maximum ? -std::numeric_limits<double>::infinity() : 0);
  for_each_window(
      call, results[0], [&](std::int64_t pixel, const std::vector<Tap>& taps, double padded) {
        const std::span<double> totals = std::span(pooled).subspan(pixel * channels, channels);
        const double count =
            kind == PoolKind::padded_mean ? padded : static_cast<double>(taps.size());
        for (const Tap& tap : taps) {
          for (std::int64_t i = 0; i < channels; ++i)
            totals[i] = apply_scalar(maximum ? Op::maximum : Op::add, totals[i],
                                     x[tap.pixel * channels + i]);
        }
        for (double& total : totals) total /= maximum || kind == PoolKind::sum ? 1 : count;
      });
  store_elements(pooled, results[0]);
}

}  // namespace

std::vector<WindowAxis> window_axes(const Call& call) {
  const Type& x = call.input(0);
  const std::int64_t rank = x.rank() - 2;
  require(rank <= 3, "windows over {} axes are not supported; the limit is 3", rank);
  const auto padding =
      call.attributes.choice<Padding>("padding", {"explicit", "same_upper", "same_lower"});
  const Dims& strides = bounded_list(call, "strides", rank, 1);
  const Dims& dilations = bounded_list(call, "dilations", rank, 1);
  const Dims& pads = bounded_list(call, "pads", 2 * rank, 0);
  std::vector<WindowAxis> axes;
  for (std::int64_t i = 0; i < rank; ++i) {
    const Size taps =
        call.op == Op::pool ? bounded_list(call, "taps", rank, 1)[i] : call.input(1).shape[i + 1];
    require(taps != 0, "the window is empty");
    axes.push_back({x.shape[i + 1], 0, taps, pads[i], pads[i + rank], strides[i], dilations[i]});
    resolve_output(axes.back(), padding, call.op == Op::pool && call.attributes.flag("ceil"));
  }
  return axes;
}

PoolKind pool_kind(const Attributes& attributes) {
  return attributes.choice<PoolKind>("kind", {"maximum", "mean", "padded_mean", "sum"});
}

std::vector<Primitive> window_primitives() {
  return {
      {.op = Op::convolution,
       .name = "convolution",
       .category = Category::product,
       .operands = {2, 2},
       .attributes = {"strides", "dilations", "padding", "pads", "groups", "quantized", "dtype",
                      "seldom"},
       .accepts = factors,
       .infer = infer_convolution,
       .evaluate = evaluate_convolution},
      {.op = Op::pool,
       .name = "pool",
       .category = Category::window,
       .operands = {1, 1},
       .attributes = {"strides", "dilations", "padding", "pads", "kind", "taps", "ceil", "dtype"},
       .infer = infer_pool,
       .evaluate = evaluate_pool},
  };
}

}  // namespace tenon::ir
