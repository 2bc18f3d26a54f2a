#pragma once

#include "operands.cuh"

namespace tenon {

/// A convolution whose groups are too narrow for tensor cores, with `Inputs` and `Outputs` channels
/// each. A thread computes `Pixels` neighbours along x for `Problem::width` channels, and takes
/// `Taps` taps of a line at a time, so that it loads each input under them once. Stride and
/// Dilation are those of x, and `Lines` are unrolled.
template <class Problem, int Pixels, int Taps, int Stride, int Dilation, int Inputs, int Outputs,
          int Lines, class Params>
TENON_INLINE void depthwise(const Params& p) {
  using T = typename Problem::Sum;
  constexpr int width = Problem::width;
  // The input channels of this thread's groups, and the vectors in which it can load them.
  constexpr int reads = (width > Outputs ? width / Outputs : 1) * Inputs;
  constexpr int piece = reads & -reads;
  const auto image = Problem::windows(p, 0);
  const Index channels = Problem::columns(p);
  const Index vectors = channels / width;
  const Index runs = (image.x.output + Pixels - 1) / Pixels;
  const Index channel = within(thread_number(p), vectors) * width;
  const Index first = within(over(thread_number(p), vectors), runs) * Pixels;
  const Index pixel = over(over(thread_number(p), vectors), runs) * image.x.output + first;
  wait_for_earlier_kernels(p);
  if (pixel >= Problem::product(p).rows) return;
  const auto origin = image.row(pixel);
  const Index source = over(channel, Outputs) * Inputs;
  Lanes<T, width> sums[Pixels] = {};
#pragma unroll Lines
  for (Index line = 0; line < image.z.taps * image.y.taps; ++line) {
    const Index z = over(line, image.y.taps) * image.z.dilation;
    const Index y = within(line, image.y.taps) * image.y.dilation;
    const bool is_padding =
        !inside(origin.z + z, image.z.input) || !inside(origin.y + y, image.y.input);
    if (Lines == 1 && is_padding) continue;
#pragma unroll 1
    for (Index start = 0; start < image.x.taps; start += Taps) {
      const auto exists = [&](int tap) {
        return image.x.taps % Taps == 0 || start + tap < image.x.taps;
      };
      Lanes<T, width> weights[Taps][Inputs];
#pragma unroll
      for (int i = 0; i < Taps * Inputs; ++i) {
        const Index entry = (line * image.x.taps + start) * Inputs + (exists(i / Inputs) ? i : 0);
        weights[i / Inputs][i % Inputs] =
            load<width>(Problem::filter(p) + entry * channels + channel);
      }
#pragma unroll
      for (int x = 0; x <= (Pixels - 1) * Stride + (Taps - 1) * Dilation; ++x) {
        const auto offset = image.part(0, z, y, start * Dilation + x);
        Lanes<T, piece> inputs[reads / piece] = {};
#pragma unroll
        for (int i = 0; i < reads / piece; ++i) {
          if (image.holds(origin, offset))
            inputs[i] = load<piece>(image.at(origin, offset) + source + i * piece);
        }
#pragma unroll
        for (int i = 0; i < Pixels * Inputs; ++i) {
          const int reach = x - i / Inputs * Stride;
          if (reach < 0 || reach % Dilation != 0 || reach / Dilation >= Taps) continue;
          if (!exists(reach / Dilation)) continue;
          sums[i / Inputs] = each<T, width>([&](int lane) {
            const int read = lane / Outputs * Inputs + i % Inputs;
            return sums[i / Inputs][lane] +
                   inputs[read / piece][read % piece] * weights[reach / Dilation][i % Inputs][lane];
          });
        }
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
