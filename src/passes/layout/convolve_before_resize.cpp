// Along one axis, pixels j - 1 and j of the small image give the results 2j - 1 and 2j, with the
// weights (w0 + w1, w2) and (w0, w1 + w2). The first and the last of those results are cropped.
//
// Adding weights changes one thing: an infinity times w0 + w1 is infinite, where it gave NaN if
// they differ in sign. So an infinite sum is checked with a second filter, which has zeros at such
// taps.
#include "passes/layout/convolve_before_resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/elements.h"
#include "base/strided.h"
#include "ir/primitives/signal/resize.h"
#include "ir/primitives/window.h"
#include "passes/layout/typical_count.h"

namespace tenon::passes {
namespace {

/// Whether result i is pixel i / 2, along each axis but the first and the last.
bool repeats_pixels(const Rewriter& rewriter, const Node& resize) {
  const ir::Type& target = rewriter.type(resize.inputs[1]);
  ir::Type doubled{rewriter.dtype(resize.inputs[0]), rewriter.shape(resize.inputs[0])};
  for (std::int64_t axis = 1; axis + 1 < doubled.rank(); ++axis)
    doubled.shape[axis] = doubled.shape[axis] * 2;
  if (ir::resize_mode(resize.attributes) != ir::ResizeMode::nearest || resize.inputs.size() > 2 ||
      !is_float(doubled.dtype) || doubled.shape != rewriter.shape(resize.output()) ||
      std::ssize(resize.attributes.integers("axes")) != doubled.rank() - 2)
    return false;
  if (is_float(target.dtype) &&
      (!target.value ||
       std::ranges::count(elements_of<double>(*target.value), 2) != target.count()))
    return false;
  const std::string& coordinates = resize.attributes.text("coordinates");
  const std::string& rounding = resize.attributes.text("rounding");
  if (coordinates.ends_with("half_pixel")) return rounding.starts_with("round");
  return coordinates == "asymmetric" && rounding != "ceil" && rounding != "round_prefer_ceil";
}

struct PhaseFilters {
  Tensor sums, checks;
};

/// For each phase and new tap, in row-major order: the old taps that it is the sum of.
std::vector<Dims> taps_by_phase(std::int64_t rank) {
  const std::array<Dims, 4> along_one{{{0, 1}, {2}, {0}, {1, 2}}};
  std::vector<Dims> all;
  Dims index(2 * rank, 0);
  do {
    Dims taps{0};
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      Dims longer;
      for (const std::int64_t tap : taps) {
        for (const std::int64_t next : along_one.at(2 * index[axis] + index[rank + axis]))
          longer.push_back(3 * tap + next);
      }
      taps = longer;
    }
    all.push_back(taps);
  } while (next_index(index, Dims(2 * rank, 2)));
  return all;
}

/// Both are [phases x outputs, taps..., inputs]. Nothing if a sum is not finite.
std::optional<PhaseFilters> phase_filters(const Tensor& filter) {
  const std::int64_t rank = std::ssize(filter.shape()) - 2, phases = std::int64_t{1} << rank;
  const std::int64_t outputs = filter.shape().front(), inputs = filter.shape().back();
  Dims shape(rank + 2, 2);
  shape.front() = phases * outputs;
  shape.back() = inputs;
  const Tensor old = filter.cast(DType::float32);
  const Tensor sums(DType::float32, shape), checks(DType::float32, shape);
  const std::vector<Dims> sources = taps_by_phase(rank);
  for (std::int64_t row = 0; row < phases * outputs * phases; ++row) {
    const float* from = old.data<float>() + row / phases % outputs * (old.size() / outputs);
    const Dims& taps = sources[row / (outputs * phases) * phases + row % phases];
    float *const sum_row = sums.data<float>() + row * inputs, *const check_row =
                                                                  checks.data<float>() +
                                                                  row * inputs;
    for (std::int64_t input = 0; input < inputs; ++input) {
      float sum = 0;
      std::int64_t signs = 0;
      for (const std::int64_t tap : taps) {
        const float weight = from[tap * inputs + input];
        sum += weight;
        signs += (weight > 0 ? 1 : 0) - (weight < 0 ? 1 : 0);
      }
      if (!std::isfinite(sum)) return std::nullopt;
      sum_row[input] = sum;
      check_row[input] = std::abs(signs) == std::ssize(taps) ? sum : 0;
    }
  }
  if (largest_magnitude(sums) > largest_finite(filter.dtype())) return std::nullopt;
  return PhaseFilters{sums.cast(filter.dtype()), checks.cast(filter.dtype())};
}

/// From [batch, sizes + 1..., phases x channels] to [batch, 2 x sizes..., channels].
Value interleaved(Rewriter& rewriter, Value y, const Size& channels) {
  const std::int64_t rank = rewriter.rank(y) - 2;
  Shape split = rewriter.shape(y), joined = split, crop(2 * (rank + 2), 0);
  split.pop_back();
  Dims order{0};
  for (std::int64_t axis = 1; axis <= rank; ++axis) {
    split.emplace_back(2);
    order.insert(order.end(), {axis, rank + axis});
    joined[axis] = joined[axis] * 2;
    crop[axis] = crop[rank + 2 + axis] = -1;
  }
  split.push_back(channels);
  order.push_back(2 * rank + 1);
  joined.back() = channels;
  return rewriter.pad(
      rewriter.reshape(rewriter.transpose(rewriter.reshape(y, split), order), joined), crop);
}

}  // namespace

std::optional<Value> convolve_before_resize(Rewriter& rewriter, const Node& convolution) {
  // With fewer, the time goes into reading the weights, and there would be more of those.
  constexpr std::int64_t fewest_pixels = 256;
  // Each phase of a pixel must be whole vectors that fill a sector of memory.
  constexpr std::int64_t least_channels = 16;
  const Node* cast = rewriter.peek(convolution.inputs[0], Op::cast);
  const Node* resize =
      rewriter.peek(cast != nullptr ? cast->inputs[0] : convolution.inputs[0], Op::resize);
  const ir::Type& filter = rewriter.type(convolution.inputs[1]);
  if (resize == nullptr || !filter.value ||
      (!is_half(filter.dtype) && filter.dtype != DType::float32) ||
      convolution.attributes.integer("groups") != 1 || !repeats_pixels(rewriter, *resize))
    return std::nullopt;
  const std::vector<ir::WindowAxis> axes = ir::window_axes(rewriter.graph().call(convolution));
  const auto suits = [](const ir::WindowAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.before == 1 &&
           axis.after == 1;
  };
  const Dims sizes = filter.dims();
  if (!std::ranges::all_of(axes, suits) || sizes.front() < least_channels ||
      sizes.front() % 8 != 0 || sizes.back() == 0 || sizes.back() % 8 != 0 ||
      typical_count(rewriter.shape(resize->inputs[0])) < fewest_pixels * sizes.back())
    return std::nullopt;
  const std::optional<PhaseFilters> filters = phase_filters(*filter.value);
  if (!filters) return std::nullopt;
  rewriter.match(resize->output(), Op::resize);
  const Value x = rewriter.cast(rewriter.cast(resize->inputs[0], rewriter.dtype(resize->output())),
                                filter.dtype);
  const ir::Attributes window =
      convolution.attributes.with("padding", "explicit").with("pads", Dims(2 * axes.size(), 1));
  const Value sums = rewriter.add(Op::convolution, {x, rewriter.constant(filters->sums)}, window);
  const Value check = rewriter.add(Op::convolution, {x, rewriter.constant(filters->checks)},
                                   window.with("seldom", 1));
  const Value is_infinite = rewriter.with_number(Op::equal, rewriter.add(Op::absolute, {sums}),
                                                 std::numeric_limits<double>::infinity());
  const Value amendment =
      rewriter.add(Op::select, {is_infinite, check, rewriter.scalar(-0.0, rewriter.dtype(sums))});
  return interleaved(rewriter, rewriter.add(Op::add, {sums, amendment}), sizes.front());
}

bool is_seldom_needed(const Graph& graph, const Node& node) {
  return node.op == Op::convolution && node.attributes.flag("seldom") &&
         node.attributes.integer("groups") == 1 && node.attributes.text("padding") == "explicit" &&
         is_float(graph.dtype(node.inputs[0])) && graph.is_constant(node.inputs[1]);
}

}  // namespace tenon::passes
