#pragma once

#include "operands.cuh"

namespace tenon {

/// A convolution in which each channel is its own group. A thread computes `Pixels` neighbours
/// along x for `Problem::width` channels, so that it loads each input of a line once. The weights
/// are [taps..., channels]; Taps, Stride and Dilation are those of x.
template <class Problem, int Pixels, int Taps, int Stride, int Dilation, class Params>
TENON_INLINE void depthwise(const Params& p) {
  using T = typename Problem::Sum;
  constexpr int width = Problem::width;
  const auto image = Problem::windows(p, 0);
  const Index vectors = image.channels / width;
  const Index runs = (image.x.output + Pixels - 1) / Pixels;
  const Index channel = within(thread_number(), vectors) * width;
  const Index first = within(over(thread_number(), vectors), runs) * Pixels;
  const Index pixel = over(over(thread_number(), vectors), runs) * image.x.output + first;
  wait_for_earlier_kernels();
  if (pixel >= Problem::product(p).rows) return;
  const auto origin = image.row(pixel);
  Lanes<T, width> sums[Pixels] = {};
#pragma unroll
  for (Index line = 0; line < image.z.taps * image.y.taps; ++line) {
    Lanes<T, width> weights[Taps];
#pragma unroll
    for (int tap = 0; tap < Taps; ++tap)
      weights[tap] =
          load<width>(Problem::filter(p) + (line * Taps + tap) * image.channels + channel);
#pragma unroll
    for (int x = 0; x <= (Pixels - 1) * Stride + (Taps - 1) * Dilation; ++x) {
      const auto offset = image.part(0, over(line, image.y.taps) * image.z.dilation,
                                     within(line, image.y.taps) * image.y.dilation, x);
      Lanes<T, width> input = {};
      if (image.holds(origin, offset)) input = load<width>(image.at(origin, offset) + channel);
#pragma unroll
      for (int i = 0; i < Pixels; ++i) {
        const int reach = x - i * Stride;
        if (reach < 0 || reach % Dilation != 0 || reach / Dilation >= Taps) continue;
        sums[i] = each<T, width>([&](int lane) {
          return sums[i][lane] + input[lane] * weights[reach / Dilation][lane];
        });
      }
    }
  }
  decltype(Problem::finish(p, 0, 0, sums[0])) results[Pixels];
#pragma unroll
  for (int i = 0; i < Pixels; ++i)
    results[i] =
        Problem::finish(p, pixel + least(Index(i), image.x.output - 1 - first), channel, sums[i]);
#pragma unroll
  for (int i = 0; i < Pixels; ++i) {
    if (first + i < image.x.output) store(Problem::output(p, pixel + i, channel), results[i]);
  }
}

}  // namespace tenon
