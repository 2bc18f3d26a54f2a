#pragma once

#include <algorithm>
#include <array>
#include <memory>

#include "cpu/step.h"

namespace tenon::cpu {

/// The geometry of a convolution or pool, always on three axes. Pixels are counted over the batch.
struct Window {
  struct Axis {
    std::int64_t input = 1, output = 1, taps = 1, before = 0, after = 0, stride = 1, dilation = 1;
  };

  explicit Window(const StepContext& step);

  std::int64_t taps() const {
    return product(std::array{axes[0].taps, axes[1].taps, axes[2].taps});
  }
  std::int64_t pixels() const { return batch * axes[0].output * axes[1].output * axes[2].output; }

  /// The taps before and after these are over padding for all of `count` pixels from `first` on.
  std::pair<std::int64_t, std::int64_t> live_taps(std::int64_t first, std::int64_t count) const;

  /// Fills a table for Rows, with a row for each of `count` output pixels from `first` on, and a
  /// segment for each tap. The taps that are outside the input get `padding`.
  ///
  /// Given `spare`, with room for all those rows, the taps along the last axis are one segment.
  /// They must then be neighbours, and `padding` must be as long, and zero.
  template <class T>
  void list(const T* input, std::int64_t first, std::int64_t count, const T* padding,
            const T** table, std::type_identity_t<T>* spare = nullptr) const;

  std::int64_t batch, channels;
  std::array<Axis, 3> axes;
};

/// Floats or int8 that all have one value, for the padding.
template <class T = float>
Tensor make_padding(std::int64_t count, std::type_identity_t<T> value = 0) {
  Tensor padding(std::is_same_v<T, float> ? DType::float32 : DType::int8, {count});
  std::fill_n(padding.data<T>(), count, value);
  return padding;
}

}  // namespace tenon::cpu
