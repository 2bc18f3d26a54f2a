#include "ir/primitives/signal/sampling.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "base/elements.h"
#include "base/strided.h"
#include "ir/primitives/families.h"

namespace tenon::ir {
namespace {

/// The taps of one sample along one axis. Those over zeros are left out, since a weight of 0 would
/// let a NaN through.
template <class T>
struct AxisTaps {
  int count = 0;
  std::array<std::int64_t, 4> sources{};
  std::array<T, 4> weights{};

  void add(std::int64_t source, T weight) {
    sources[count] = source;
    weights[count++] = weight;
  }
};

template <class T>
std::int64_t whole_position(T position) {
  return std::isnan(position) ? 0
                              : static_cast<std::int64_t>(std::clamp<T>(position, -0x1p60, 0x1p60));
}

template <class T>
T cubic_weight(T distance, bool is_near) {
  constexpr T a = -0.75;
  const T d = std::fabs(distance);
  return is_near ? (d * (a + 2) - (a + 3)) * d * d + 1 : ((d * a - 5 * a) * d + 8 * a) * d - 4 * a;
}

template <class T>
AxisTaps<T> grid_taps(const GridSettings& grid, T position, std::int64_t size) {
  const auto length = static_cast<T>(size);
  if (grid.coordinates == GridCoordinates::centers) position = (position + 1) / 2 * (length - 1);
  if (grid.coordinates == GridCoordinates::edges) position = ((position + 1) * length - 1) / 2;
  // An infinity has no fraction to make weights from.
  if (grid.padding == SamplePadding::border) position = std::clamp<T>(position, -2, length + 1);
  AxisTaps<T> taps;
  const auto add = [&](std::int64_t source, T weight) {
    if (grid.padding == SamplePadding::zeros && (source < 0 || source >= size)) return;
    if (grid.padding == SamplePadding::reflection) {
      const std::int64_t repeats_edge = grid.coordinates == GridCoordinates::centers ? 0 : 1;
      const std::int64_t period = std::max<std::int64_t>(2 * (size - 1 + repeats_edge), 1);
      source -= tenon::floor_divide(source, period) * period;
      if (source >= size) source = period - repeats_edge - source;
    }
    taps.add(std::clamp<std::int64_t>(source, 0, size - 1), weight);
  };
  const T fraction = position - std::floor(position);
  const std::int64_t low = whole_position(std::floor(position));
  if (grid.mode == ResizeMode::nearest) add(whole_position(std::nearbyint(position)), 1);
  for (int step = 0; grid.mode == ResizeMode::linear && step <= 1; ++step)
    add(low + step, step == 0 ? 1 - fraction : fraction);
  for (int step = -1; grid.mode == ResizeMode::cubic && step <= 2; ++step)
    add(low + step, cubic_weight(fraction - static_cast<T>(step), step == 0 || step == 1));
  return taps;
}

/// One bin of a region, along one axis.
template <class T>
class BinAxis {
 public:
  BinAxis(const RegionSettings& region, T from, T to, std::int64_t bin, std::int64_t bins,
          std::int64_t size)
      : size_(size), takes_pixels_(region.mode == RegionMode::largest_pixel) {
    from *= static_cast<T>(region.scale);
    to *= static_cast<T>(region.scale);
    const auto number = static_cast<T>(bin);
    const auto length = static_cast<T>(size);
    if (takes_pixels_) {
      from = std::round(from);
      const T width = std::fmax(std::round(to) - from + 1, T(1)) / static_cast<T>(bins);
      first_ = std::fmax(from + std::floor(number * width), T(0));
      steps = whole_position(std::fmin(from + std::ceil((number + 1) * width), length) - first_);
      return;
    }
    width_ = (region.is_centered ? to - from : std::fmax(to - from, T(1))) / static_cast<T>(bins);
    origin_ = from - T(region.is_centered ? 0.5 : 0) + number * width_;
    const T wanted = region.ratio > 0 ? static_cast<T>(region.ratio) : std::ceil(width_);
    count = std::fmax(wanted, T(1));
    steps = wanted >= 1 || region.mode == RegionMode::maximum ? whole_position(count) : 0;
    if (region.ratio > 0 || steps <= 1) return;
    // Such samples are over half a pixel apart, so few of a huge bin's can be in the image.
    first_ = std::fmax(std::floor((-1 - origin_) * count / width_) - 1, T(0));
    steps = std::min(whole_position(count - first_), 2 * size + 8);
  }

  AxisTaps<T> taps(std::int64_t step) const {
    AxisTaps<T> taps;
    const T number = first_ + static_cast<T>(step);
    if (takes_pixels_) {
      taps.add(std::min(whole_position(number), size_ - 1), 1);
      return taps;
    }
    T position = origin_ + (number + T(0.5)) * width_ / count;
    if (std::isnan(position) || position < -1 || position > static_cast<T>(size_)) return taps;
    position = std::clamp<T>(position, 0, static_cast<T>(size_ - 1));
    const T fraction = position - std::floor(position);
    taps.add(std::min(whole_position(position), size_ - 1), 1 - fraction);
    taps.add(std::min(whole_position(position) + 1, size_ - 1), fraction);
    return taps;
  }

  /// The samples, and how many of them have to be visited.
  T count = 0;
  std::int64_t steps = 0;

 private:
  std::int64_t size_;
  bool takes_pixels_;
  T origin_ = 0, width_ = 0, first_ = 0;
};

Type sampled(const Call& call, Shape shape) {
  const Type& image = call.input(0);
  if (!is_float(image.dtype) || !is_float(call.input(1).dtype))
    fail("cannot sample {} at {}", to_string(image), to_string(call.input(1)));
  shape.push_back(image.shape.back());
  const Size count = product(shape);
  if (image.count() == 0 && count.is_number() && count != 0)
    fail("cannot sample the empty image {}", to_string(image));
  return {call.result_dtype(image.dtype), shape};
}

Types infer_grid_sample(const Call& call) {
  constexpr std::int64_t most_axes = 4;  // The taps of a sample grow exponentially with them.
  const Type& image = call.input(0);
  const Type& grid = call.input(1);
  if (image.rank() < 3 || image.rank() > most_axes + 2 || grid.rank() < 2 ||
      !may_equal(grid.shape.back(), image.rank() - 2) || !may_equal(grid.shape[0], image.shape[0]))
    fail("the grid {} does not fit the image {}", to_string(grid), to_string(image));
  [[maybe_unused]] const GridSettings checked(call.attributes);
  return {sampled(call, {grid.shape.begin(), grid.shape.end() - 1})};
}

Types infer_roi_align(const Call& call) {
  const Type& regions = call.input(1);
  const Type& images = call.input(2);
  require(call.input(0).rank() == 4, "regions need images with 2 spatial axes");
  if (regions.rank() != 2 || !may_equal(regions.shape[1], 4) || images.dtype != DType::int64 ||
      images.rank() != 1 || !may_equal(images.shape[0], regions.shape[0]))
    fail("the regions {} do not fit their indices {}", to_string(regions), to_string(images));
  const Dims bins = RegionSettings(call.attributes).bins;
  return {sampled(call, {regions.shape[0], bins[0], bins[1]})};
}

template <class T>
void evaluate_samples_in(const Call& call, const Tensor& result) {
  const std::vector<T> image = elements_of<T>(call.tensor(0));
  const std::vector<T> positions = elements_of<T>(call.tensor(1));
  const auto* images = call.op == Op::roi_align ? call.tensor(2).data<std::int64_t>() : nullptr;
  const std::int64_t channels = result.shape().back();
  const Sampler<T> sampler(call);
  std::vector<T> values(result.size());
  SampleTaps<T> taps;
  for (std::int64_t pixel = 0; pixel < result.size() / channels; ++pixel) {
    sampler.list(positions.data(), images, pixel, taps);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      double total = taps.initial;
      for (std::size_t i = 0; i < taps.offsets.size(); ++i) {
        const double term = static_cast<double>(taps.weights[i]) * image[taps.offsets[i] + channel];
        if (!sampler.takes_maximum())
          total += term;
        else if (term > total || std::isnan(term))
          total = term;
      }
      values[pixel * channels + channel] = static_cast<T>(total);
    }
  }
  store_elements(values, result);
}

void evaluate_samples(const Call& call, Results results) {
  if (call.input(0).dtype == DType::float64) return evaluate_samples_in<double>(call, results[0]);
  evaluate_samples_in<float>(call, results[0]);
}

}  // namespace

GridSettings::GridSettings(const Attributes& attributes)
    : mode(resize_mode(attributes)),
      padding(attributes.choice<SamplePadding>("padding", {"zeros", "border", "reflection"})),
      coordinates(
          attributes.choice<GridCoordinates>("coordinates", {"pixels", "centers", "edges"})) {}

RegionSettings::RegionSettings(const Attributes& attributes)
    : mode(attributes.choice<RegionMode>("mode", {"avg", "max", "largest_pixel"})),
      bins(attributes.integers("bins")),
      scale(attributes.real("scale")),
      ratio(attributes.integer("ratio")),
      is_centered(attributes.flag("centered")) {
  constexpr std::int64_t most_samples = 1024;
  require(bins.size() == 2 && bins[0] >= 0 && bins[1] >= 0,
          "a region's height and width must be two numbers of bins");
  require(ratio >= 0 && ratio <= most_samples, "the sampling ratio must be at most {}, not {}",
          most_samples, ratio);
}

template <class T>
Sampler<T>::Sampler(const Call& call)
    : shape_(call.input(0).dims()), strides_(dense_strides(shape_)), points_(1) {
  if (call.op == Op::roi_align) {
    points_ = tenon::product(region_.emplace(call.attributes).bins);
    return;
  }
  grid_.emplace(call.attributes);
  const Dims grid = call.input(1).dims();
  points_ = tenon::product(std::span(grid).subspan(1, grid.size() - 2));
}

template <class T>
void Sampler<T>::list(const T* positions, const std::int64_t* images, std::int64_t pixel,
                      SampleTaps<T>& taps) const {
  const std::int64_t row = pixel / points_;
  if (grid_) return list_point(positions + pixel * (std::ssize(shape_) - 2), row, taps);
  const std::int64_t image = images[row];
  require(image >= -shape_[0] && image < shape_[0],
          "index {} is out of range for an axis of size {}", image, shape_[0]);
  list_bin(positions + 4 * row, image < 0 ? image + shape_[0] : image, pixel % points_, taps);
}

template <class T>
void Sampler<T>::list_point(const T* point, std::int64_t image, SampleTaps<T>& taps) const {
  taps.offsets.assign(1, image * strides_[0]);
  taps.weights.assign(1, 1);
  for (std::size_t axis = shape_.size() - 2; axis > 0; --axis) {
    const AxisTaps<T> along = grid_taps(grid_.value(), *point++, shape_[axis]);
    const std::size_t count = taps.offsets.size();
    taps.offsets.resize(count * along.count);
    taps.weights.resize(count * along.count);
    for (std::size_t tap = along.count; tap-- > 0;) {
      for (std::size_t i = 0; i < count; ++i) {
        taps.offsets[tap * count + i] = taps.offsets[i] + along.sources[tap] * strides_[axis];
        taps.weights[tap * count + i] = taps.weights[i] * along.weights[tap];
      }
    }
  }
}

template <class T>
void Sampler<T>::list_bin(const T* region, std::int64_t image, std::int64_t bin,
                          SampleTaps<T>& taps) const {
  const RegionSettings& settings = region_.value();
  const Dims& bins = settings.bins;
  const BinAxis<T> y(settings, region[1], region[3], bin / bins[1], bins[0], shape_[1]);
  const BinAxis<T> x(settings, region[0], region[2], bin % bins[1], bins[1], shape_[2]);
  const T share = takes_maximum() ? 1 : 1 / (y.count * x.count);
  taps.offsets.clear();
  taps.weights.clear();
  bool has_zero = static_cast<T>(y.steps) < y.count || static_cast<T>(x.steps) < x.count;
  for (std::int64_t row = 0; row < y.steps; ++row) {
    const AxisTaps<T> down = y.taps(row);
    for (std::int64_t column = 0; column < x.steps; ++column) {
      const AxisTaps<T> across = x.taps(column);
      has_zero = has_zero || down.count == 0 || across.count == 0;
      for (int i = 0; i < down.count; ++i) {
        for (int j = 0; j < across.count; ++j) {
          taps.offsets.push_back(image * strides_[0] + down.sources[i] * strides_[1] +
                                 across.sources[j] * strides_[2]);
          taps.weights.push_back(down.weights[i] * across.weights[j] * share);
        }
      }
    }
  }
  const bool starts_at_zero = !takes_maximum() || has_zero || taps.offsets.empty();
  taps.initial = starts_at_zero ? 0 : -std::numeric_limits<T>::infinity();
}

template class Sampler<float>;
template class Sampler<double>;

std::vector<Primitive> sampling_primitives() {
  return {
      {.op = Op::grid_sample,
       .name = "grid_sample",
       .category = Category::window,
       .operands = {2, 2},
       .attributes = {"mode", "padding", "coordinates", "dtype"},
       .infer = infer_grid_sample,
       .evaluate = evaluate_samples},
      {.op = Op::roi_align,
       .name = "roi_align",
       .category = Category::window,
       .operands = {3, 3},
       .attributes = {"mode", "bins", "scale", "ratio", "centered", "dtype"},
       .infer = infer_roi_align,
       .evaluate = evaluate_samples},
  };
}

}  // namespace tenon::ir
