#include "ir/primitives/signal/resize.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/checked.h"
#include "base/elements.h"
#include "base/os/memory.h"
#include "ir/primitives/families.h"

namespace tenon::ir {
namespace {

enum class Coordinates {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  tf_crop_and_resize
};
enum class Rounding { round_prefer_floor, round_prefer_ceil, floor, ceil, ceil_if_shrinking };

struct Settings {
  explicit Settings(const Attributes& attributes)
      : mode(resize_mode(attributes)),
        coordinates(attributes.choice<Coordinates>(
            "coordinates",
            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
             "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding(attributes.choice<Rounding>("rounding", {"round_prefer_floor", "round_prefer_ceil",
                                                          "floor", "ceil", "ceil_if_shrinking"})),
        cubic_a(attributes.real("cubic_a")),
        exclude_outside(attributes.flag("exclude_outside")),
        snaps(attributes.flag("snaps")) {}

  ResizeMode mode;
  Coordinates coordinates;
  Rounding rounding;
  double cubic_a;
  bool exclude_outside;
  bool snaps;
};

Size scaled_size(const Size& size, double scale) {
  require(scale > 0 && scale < 0x1p31, "the scale {} must be positive and below 2^31", scale);
  // A whole number of sixty-fourths multiplies exactly, so the size can stay symbolic.
  if (const double parts = scale * 64; parts == std::floor(parts))
    return floor_divide(size * static_cast<std::int64_t>(parts), 64);
  if (!size.is_number()) return Size::fresh();
  // In float32, as exporters and other runtimes have it: 10 x 0.7f is 7.
  const float scaled = static_cast<float>(size.number()) * static_cast<float>(scale);
  require(scaled < 0x1p62F, "the size {} scaled by {} is too large", size.number(), scale);
  return static_cast<std::int64_t>(scaled);
}

Size resized_size(const Call& call, std::size_t which) {
  const Type& target = call.input(1);
  if (!is_float(target.dtype)) return or_fresh(target.sizes()[which]);
  if (!target.value) return Size::fresh();
  return scaled_size(call.input(0).shape[call.attributes.integers("axes")[which]],
                     elements_of<double>(*target.value)[which]);
}

/// Whether no axis changes its size or, with antialiasing, this one does not.
bool keeps_size(const Call& call, std::size_t which) {
  const Dims& axes = call.attributes.integers("axes");
  for (std::size_t other = 0; other < axes.size(); ++other) {
    const bool counts = other == which || !call.attributes.flag("antialias");
    if (counts && resized_size(call, other) != call.input(0).shape[axes[other]]) return false;
  }
  return true;
}

Types infer_resize(const Call& call) {
  const Type& x = call.input(0);
  const Settings settings(call.attributes);
  const Dims& axes = call.attributes.integers("axes");
  check_axes(axes, x.rank());
  if (call.input(1).count() != std::ssize(axes))
    fail("{} axes are resized, but the scales or sizes have shape {}", axes.size(),
         to_string(call.input(1).shape));
  require(is_float(x.dtype) || settings.mode == ResizeMode::nearest,
          "interpolating {} is not supported", name_of(x.dtype));
  resize_width(call.attributes);
  require(call.inputs.size() == 2 || (call.input(2).dtype == DType::float32 &&
                                      call.input(2).count() == 3 * std::ssize(axes)),
          "the frame does not fit {} axes", axes.size());
  Type result{call.result_dtype(x.dtype), x.shape};
  for (std::size_t which = 0; which < axes.size(); ++which) {
    const Size& size = result.shape[axes[which]] = resized_size(call, which);
    require(x.shape[axes[which]] != 0 || may_equal(size, 0), "cannot resize the empty axis {}",
            axes[which]);
  }
  return {result};
}

/// In float32, because ties between neighbours must fall as they do where models are exported.
float source_coordinate(const Settings& settings, float position, float input, float output,
                        float scale) {
  const float centered = (position + 0.5F) / scale - 0.5F;
  switch (settings.coordinates) {
    case Coordinates::half_pixel_symmetric: {
      const float offset = input / 2 * (1 - output / (scale * input));
      return settings.snaps ? static_cast<float>(offset + (position + 0.5) / scale - 0.5)
                            : offset + centered;
    }
    case Coordinates::pytorch_half_pixel: return output > 1 ? centered : 0;
    case Coordinates::align_corners: return output > 1 ? position * (input - 1) / (output - 1) : 0;
    case Coordinates::asymmetric: return position / scale;
    case Coordinates::tf_half_pixel_for_nn: return (position + 0.5F) / scale;
    default: return centered;
  }
}

double nearest(const Settings& settings, double coordinate) {
  const double slack = settings.snaps ? 1e-6 : 0;
  switch (settings.rounding) {
    case Rounding::round_prefer_floor: return std::ceil(coordinate - 0.5 - slack);
    case Rounding::round_prefer_ceil: return std::floor(coordinate + 0.5 + slack);
    case Rounding::floor: return std::floor(coordinate);
    default: return std::ceil(coordinate);
  }
}

double tap_weight(const Settings& settings, double distance) {
  const double a = settings.cubic_a;
  if (settings.mode != ResizeMode::cubic)
    return settings.mode == ResizeMode::linear ? std::max(1 - distance, 0.0) : 1;
  if (distance >= 2) return 0;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

/// The filter is made wider by `stretch`.
void append_taps(const Settings& settings, double coordinate, std::int64_t input, double stretch,
                 ResizeTaps& taps) {
  require(std::fabs(coordinate) < 0x1p62, "the scale gives the coordinate {}", coordinate);
  const std::int64_t reach = taps.width / 2 - 1;
  const auto first = settings.mode == ResizeMode::nearest
                         ? static_cast<std::int64_t>(nearest(settings, coordinate))
                         : static_cast<std::int64_t>(std::floor(coordinate)) - reach;
  double total = 0;
  for (std::int64_t source = first; source < first + taps.width; ++source) {
    const bool dropped =
        settings.exclude_outside && taps.width > 1 && (source < 0 || source >= input);
    taps.sources.push_back(std::clamp<std::int64_t>(source, 0, input - 1));
    total += taps.weights.emplace_back(
        dropped
            ? 0
            : tap_weight(settings, std::fabs(coordinate - static_cast<double>(source)) / stretch));
  }
  for (double& weight : std::span(taps.weights).last(taps.width)) weight /= total;
}

template <class T>
std::vector<T> resample(const std::vector<T>& x, const ResizeTaps& taps, const Dims& shape,
                        std::int64_t axis) {
  const std::int64_t outer = tenon::product(std::span(shape).first(axis));
  const std::int64_t inner = tenon::product(std::span(shape).subspan(axis + 1));
  const std::int64_t length = std::ssize(taps.sources) / taps.width;
  std::vector<T> result(tenon::product(Dims{outer, length, inner}));
  for (std::int64_t row = 0; row < outer; ++row) {
    for (std::int64_t tap = 0; tap < length * taps.width; ++tap) {
      const T* from = x.data() + (row * shape[axis] + taps.sources[tap]) * inner;
      T* to = result.data() + (row * length + tap / taps.width) * inner;
      const auto weight = static_cast<T>(taps.weights[tap]);
      for (std::int64_t i = 0; i < inner && weight != 0; ++i) to[i] += weight * from[i];
    }
  }
  return result;
}

void evaluate_resize(const Call& call, Results results) {
  with_arithmetic_type(results[0].dtype(), [&]<class T>(T) {
    std::vector<T> values = elements_of<T>(call.tensor(0));
    Dims shape = call.tensor(0).shape();
    const Dims& axes = call.attributes.integers("axes");
    for (std::size_t which = 0; which < axes.size(); ++which) {
      values = resample(values, resize_taps(call, which), shape, axes[which]);
      shape[axes[which]] = results[0].shape()[axes[which]];
    }
    store_elements(values, results[0]);
  });
}

}  // namespace

ResizeMode resize_mode(const Attributes& attributes) {
  return attributes.choice<ResizeMode>("mode", {"nearest", "linear", "cubic"});
}

std::optional<std::int64_t> resize_width(const Attributes& attributes) {
  const ResizeMode mode = resize_mode(attributes);
  if (attributes.flag("antialias") && mode != ResizeMode::nearest) return std::nullopt;
  return std::int64_t{1} << static_cast<int>(mode);
}

ResizeTaps resize_taps(const Call& call, std::size_t which) {
  Settings settings(call.attributes);
  const std::int64_t input = call.input(0).shape[call.attributes.integers("axes")[which]].number();
  const std::int64_t output = resized_size(call, which).number();
  require(output < std::int64_t{1} << 28, "cannot resize an axis to {} elements", output);
  const auto from = static_cast<float>(input);
  const auto to = static_cast<float>(output);
  std::array<float, 3> frame{0, 1, 0};
  if (call.inputs.size() > 2)
    std::copy_n(call.tensor(2).data<float>() + 3 * which, 3, frame.begin());
  const auto [start, end, given_scale] = frame;
  float scale =
      is_float(call.input(1).dtype) ? elements_of<float>(call.tensor(1))[which] : to / from;
  if (given_scale > 0x1p-31F) scale = given_scale;
  if (settings.snaps && keeps_size(call, which)) scale = 1;
  if (settings.rounding == Rounding::ceil_if_shrinking && scale >= 1)
    settings.rounding = Rounding::floor;
  const float length = call.attributes.flag("unrounded_length") ? scale * from : to;
  const std::optional<std::int64_t> fixed_width = resize_width(call.attributes);
  const double stretch = fixed_width ? 1 : std::clamp<double>(1 / scale, 1, 2 * from + 1);
  const double reach = std::ceil(stretch * (settings.mode == ResizeMode::cubic ? 2 : 1));
  ResizeTaps taps{fixed_width.value_or(2 * static_cast<std::int64_t>(reach)), {}, {}};
  // Two lists, either of which may have grown to twice its size.
  require_host_memory(tenon::product(Dims{output, taps.width, 4 * sizeof(double)}));
  for (std::int64_t position = 0; position < output; ++position) {
    const auto at = static_cast<float>(position);
    if (settings.coordinates != Coordinates::tf_crop_and_resize) {
      append_taps(settings, scale == 1 ? at : source_coordinate(settings, at, from, length, scale),
                  input, stretch, taps);
      continue;
    }
    const float coordinate = output > 1
                                 ? start * (from - 1) + at * (end - start) * (from - 1) / (to - 1)
                                 : (start + end) / 2 * (from - 1);
    const bool inside = coordinate >= 0 && coordinate <= from - 1;
    append_taps(settings, inside ? coordinate : 0, input, stretch, taps);
    if (!inside) std::fill(taps.weights.end() - taps.width, taps.weights.end(), 0);
  }
  return taps;
}

std::vector<Primitive> resize_primitives() {
  return {
      {.op = Op::resize,
       .name = "resize",
       .category = Category::window,
       .operands = {2, 3},
       .uses = {Use::data, Use::host, Use::host},
       .attributes = {"axes", "mode", "coordinates", "rounding", "cubic_a", "exclude_outside",
                      "antialias", "snaps", "unrounded_length", "dtype"},
       .accepts = numbers_or_strings,
       .infer = infer_resize,
       .evaluate = evaluate_resize},
  };
}

}  // namespace tenon::ir
