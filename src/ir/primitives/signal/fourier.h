// fourier(signal, length, hop, [window]): discrete Fourier transforms of `length` samples of each
// row of [rows, samples, 1 or 2], in float32 or float64. The result is [rows, frames, bins, 2].
// Frames begin `hop` samples apart, and are multiplied by the window. With a hop of 0 there is one,
// which is cut or padded with zeros. "onesided" keeps only length / 2 + 1 bins, and "inverse" turns
// the other way and divides by the length.
#pragma once

#include <complex>

#include "ir/primitive.h"

namespace tenon::ir {

using Complex = std::complex<double>;

/// Of a call on numbers.
struct FourierSize {
  explicit FourierSize(const Call& call);

  std::int64_t rows, samples, parts, length, hop, frames, bins;
};

/// A fast transform of any length. One with a large prime factor becomes a convolution with a
/// chirp (Bluestein's algorithm), which takes two transforms of a power of two.
struct FourierPlan {
  static constexpr std::int64_t largest_radix = 61;

  explicit FourierPlan(std::int64_t length);

  /// Transforms the first `length` of `values`. Both lists must be as long as `roots`.
  void apply(std::vector<Complex>& values, std::vector<Complex>& spare) const;

  /// exp(-2 pi i k / n), for the n that is in fact transformed.
  std::vector<Complex> roots;
  /// The factors of n: fours, and then primes.
  Dims radices;
  /// Empty without a convolution. The transform is then chirp * conj(F(conj(response * F(chirp *
  /// x)))).
  std::vector<Complex> chirp, response;
};

/// The operands and the result of a call, and the frames to be computed.
template <class T>
struct FourierWork {
  const T* signal;
  /// May be null.
  const T* window;
  T* result;
  std::int64_t first, end;
};

template <class T>
void transform_frames(const FourierSize& size, const FourierPlan& plan, bool inverse,
                      const FourierWork<T>& work);

}  // namespace tenon::ir
