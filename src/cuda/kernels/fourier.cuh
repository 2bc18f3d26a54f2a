// A pass of Stockham's fast Fourier transform. It joins transforms of length `done`, `radix` at a
// time, by small transforms that a block does in shared memory. A short transform is one pass.
#pragma once

#include "common.cuh"

namespace tenon {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T real, imaginary;

  TENON_INLINE Complex(T a = 0, T b = 0) : real(a), imaginary(b) {}
  /// Copies go part by part: NVRTC 13.0 can loop forever on those of a whole struct.
  TENON_INLINE Complex(const Complex& b) : real(b.real), imaginary(b.imaginary) {}
  TENON_INLINE Complex& operator=(const Complex& b) {
    real = b.real, imaginary = b.imaginary;
    return *this;
  }
  TENON_INLINE Complex operator+(const Complex& b) const {
    return {real + b.real, imaginary + b.imaginary};
  }
  TENON_INLINE Complex operator-(const Complex& b) const {
    return {real - b.real, imaginary - b.imaginary};
  }
  TENON_INLINE Complex operator*(const Complex& b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }
  TENON_INLINE Complex operator*(T b) const { return {real * b, imaginary * b}; }
  TENON_INLINE Complex or_else(bool is_kept, const Complex& other) const {
    return {is_kept ? real : other.real, is_kept ? imaginary : other.imaginary};
  }
  TENON_INLINE Complex conjugate() const { return {real, -imaginary}; }
  TENON_INLINE Complex quarter_turn() const { return {imaginary, -real}; }
};

struct FourierPass {
  int length, done, radix;
  /// The small transforms that a block does.
  int together;
  /// The factors of the radix, a byte each.
  uint64 factors;
};

/// A gap after every 16 numbers spreads the strided writes of a butterfly over the banks.
TENON_INLINE int spread_out(int position) { return position + (position >> 4); }

/// Within each of a block's small transforms, joins those of length `done`, `factor` at a time.
template <class T>
TENON_INLINE void butterflies(const FourierPass& pass, const Complex<T>* roots, int done,
                              int factor, const Complex<T>* from, Complex<T>* to) {
  const int apart = quotient(pass.radix, factor);
  const int unit = quotient(pass.length, done * factor);
  const int each_transform = factor == 4 ? apart : pass.radix;
  for (int item = threadIdx.x; item < pass.together * each_transform; item += blockDim.x) {
    const int start = quotient(item, each_transform) * pass.radix;
    const int number = item - quotient(item, each_transform) * each_transform;
    const int k = number - quotient(number, done) * done;
    if (factor == 4) {
      const auto input = [&](int i) { return from[spread_out(start + number + i * apart)]; };
      const auto turned = [&](int i, const Complex<T>& root) {
        return (input(i) * root).or_else(done > 1, input(i));
      };
      const Complex<T> once = roots[k * unit], twice = roots[2 * k * unit];
      const Complex<T> a = input(0), b = turned(1, once), c = turned(2, twice),
                       d = turned(3, once * twice);
      const int first = start + 4 * (number - k) + k;
      to[spread_out(first)] = (a + c) + (b + d);
      to[spread_out(first + done)] = (a - c) + (b - d).quarter_turn();
      to[spread_out(first + 2 * done)] = (a + c) - (b + d);
      to[spread_out(first + 3 * done)] = (a - c) - (b - d).quarter_turn();
      continue;
    }
    const int group = quotient(number, done * factor);
    const int step = (number - group * done * factor) * unit;
    const int first = start + group * done + k;
    Complex<T> sum = from[spread_out(first)];
    for (int i = 1, turn = 0; i < factor; ++i) {
      turn += step - (turn + step >= pass.length ? pass.length : 0);
      sum = sum + from[spread_out(first + i * apart)] * roots[turn];
    }
    to[spread_out(start + number)] = sum;
  }
}

/// The problem has `frames(p)` transforms. It reads and writes single numbers of them. One that
/// `reads_pairs` has real frames of twice the pass's length, as complex numbers. The transforms of
/// their even and odd samples are then told apart by symmetry, and joined by the roots in
/// `response`.
template <class Problem, class Params>
TENON_INLINE void fourier(const Params& p) {
  using Number = Complex<typename Problem::Element>;
  extern __shared__ __align__(16) unsigned char shared[];
  const FourierPass pass = Problem::pass(p);
  const int numbers = pass.together * pass.radix;
  const int apart = quotient(pass.length, pass.radix);
  const Number* roots = Problem::roots(p);
  Number* from = reinterpret_cast<Number*>(shared);
  Number* to = from + spread_out(numbers);
  // Calls visit(frame, transform in the frame, number in that, place in shared memory) so that
  // neighbouring threads touch neighbours in global memory.
  const auto for_each_number = [&](bool is_contiguous, auto visit) {
#pragma unroll 4
    for (int item = threadIdx.x; item < numbers; item += blockDim.x) {
      const int inner = is_contiguous ? pass.radix : pass.together;
      const int high = quotient(item, inner), low = item - high * inner;
      const int own = is_contiguous ? high : low, number = is_contiguous ? low : high;
      const int64 transform = int64(blockIdx.x) * pass.together + own;
      const int64 frame = quotient(transform, int64(apart));
      visit(frame, int(transform - frame * apart), number, spread_out(own * pass.radix + number));
    }
  };
  // Each stage would otherwise wait for memory.
  if (const int root = 4 * threadIdx.x; root < pass.length) {
    prefetch(roots + root);
    if (Problem::reads_pairs) prefetch(Problem::response(p) + root);
  }
  wait_for_earlier_kernels();
  for_each_number(apart == 1, [&](int64 frame, int transform, int number, int place) {
    const Number value =
        Problem::read(p, least(frame, Problem::frames(p) - 1), transform + number * apart);
    const int k = transform - quotient(transform, pass.done) * pass.done;
    const Number turned = value * roots[number * k * quotient(apart, pass.done)];
    from[place] = turned.or_else(pass.done > 1, value);
  });
  __syncthreads();
  int done = 1;
#pragma unroll
  for (int stage = 0; stage < 8; ++stage) {
    const int factor = pass.factors >> 8 * stage & 255;
    if (factor == 0) break;
    butterflies(pass, roots, done, factor, from, to);
    __syncthreads();
    Number* const written = to;
    to = from, from = written, done *= factor;
  }
  for_each_number(pass.done == 1, [&](int64 frame, int transform, int number, int place) {
    const int k = transform - quotient(transform, pass.done) * pass.done;
    if (frame >= Problem::frames(p)) return;
    if constexpr (Problem::reads_pairs) {
      const int mirror = int(frame - int64(blockIdx.x) * pass.together) * pass.radix +
                         (number == 0 ? 0 : pass.radix - number);
      const Number own = from[place], other = from[spread_out(mirror)].conjugate();
      const Number even = (own + other) * 0.5f;
      const Number odd = (own - other).quarter_turn() * 0.5f * Problem::response(p)[number];
      Problem::write(p, frame, number, even + odd);
      Problem::write(p, frame, number + pass.radix, even - odd);
    } else {
      Problem::write(p, frame, (transform - k) * pass.radix + k + number * pass.done, from[place]);
    }
  });
}

}  // namespace tenon
