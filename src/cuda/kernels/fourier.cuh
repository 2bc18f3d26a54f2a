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

  static constexpr int per_thread = 8;

  TENON_INLINE int numbers() const { return together * radix; }
  TENON_INLINE int threads() const { return quotient(numbers() - 1, 32 * per_thread) * 32 + 32; }
};

/// A gap after every 16 numbers spreads the strided writes of a butterfly over the banks.
TENON_INLINE int spread_out(int position) { return position + (position >> 4); }

/// The transform of a few numbers in registers. Its roots lie `apart` in the table.
template <int Count, class T>
TENON_INLINE void transform_few(Complex<T> (&x)[Count], const Complex<T>* roots, int apart) {
  constexpr int half = Count / 2;
  if constexpr (Count % 2 == 0) {
    Complex<T> even[half], odd[half];
#pragma unroll
    for (int i = 0; i < half; ++i) even[i] = x[2 * i], odd[i] = x[2 * i + 1];
    transform_few(even, roots, 2 * apart);
    transform_few(odd, roots, 2 * apart);
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const int eighths = 8 / Count * i;
      if (eighths % 2 == 1) odd[i] = (odd[i] + odd[i].quarter_turn()) * T(0.70710678118654752440);
      if (eighths >= 2) odd[i] = odd[i].quarter_turn();
      x[i] = even[i] + odd[i], x[half + i] = even[i] - odd[i];
    }
  } else if constexpr (Count > 1) {
    // Mirrored numbers meet the same cosines, and opposite sines.
    Complex<T> sums[half], differences[half];
#pragma unroll
    for (int i = 0; i < half; ++i)
      sums[i] = x[i + 1] + x[Count - 1 - i], differences[i] = x[i + 1] - x[Count - 1 - i];
#pragma unroll
    for (int bin = 1; bin <= half; ++bin) {
      Complex<T> cosines = x[0], sines;
#pragma unroll
      for (int i = 0; i < half; ++i) {
        const Complex<T> root = roots[bin * (i + 1) % Count * apart];
        cosines = cosines + sums[i] * root.real, sines = sines + differences[i] * root.imaginary;
      }
      x[bin] = cosines - sines.quarter_turn(), x[Count - bin] = cosines + sines.quarter_turn();
    }
#pragma unroll
    for (int i = 0; i < half; ++i) x[0] = x[0] + sums[i];
  }
}

/// A block's small transforms, which go back and forth between two arrays in shared memory.
template <class T>
struct FourierStages {
  FourierPass pass;
  const Complex<T>* roots;
  Complex<T>*from, *to;
  /// The length of the transforms that `from` has so far.
  int done = 1;

  /// Joins them `Factor` at a time, in registers.
  template <int Factor>
  TENON_INLINE void join_few() const {
    const int apart = pass.radix / Factor, unit = quotient(pass.length, done * Factor);
    for (int item = threadIdx.x; item < pass.together * apart; item += pass.threads()) {
      const int start = quotient(item, apart) * pass.radix;
      const int number = item - quotient(item, apart) * apart;
      const int k = number - quotient(number, done) * done;
      Complex<T> x[Factor], turns[Factor];
#pragma unroll
      for (int i = 0; i < Factor; ++i) {
        x[i] = from[spread_out(start + number + i * apart)];
        if (i == 0 || done == 1) continue;
        // A product is cheaper than a scattered load.
        if ((i & (i - 1)) == 0)
          turns[i] = roots[i * k * unit];
        else
          turns[i] = turns[i & (i - 1)] * turns[i & -i];
        x[i] = x[i] * turns[i];
      }
      transform_few(x, roots, pass.length / Factor);
#pragma unroll
      for (int i = 0; i < Factor; ++i)
        to[spread_out(start + Factor * (number - k) + k + i * done)] = x[i];
    }
  }

  /// For a larger prime, each result is a sum of its own.
  TENON_INLINE void join_many(int factor) const {
    const int apart = quotient(pass.radix, factor), unit = quotient(pass.length, done * factor);
    for (int item = threadIdx.x; item < pass.numbers(); item += pass.threads()) {
      const int start = quotient(item, pass.radix) * pass.radix, number = item - start;
      const int group = quotient(number, done * factor);
      const int step = (number - group * done * factor) * unit;
      const int first = start + group * done + number - quotient(number, done) * done;
      Complex<T> sum = from[spread_out(first)];
      for (int i = 1, turn = 0; i < factor; ++i) {
        turn += step - (turn + step >= pass.length ? pass.length : 0);
        sum = sum + from[spread_out(first + i * apart)] * roots[turn];
      }
      to[spread_out(item)] = sum;
    }
  }

  TENON_INLINE void end_stage(int factor) {
    __syncthreads();
    Complex<T>* const written = to;
    to = from, from = written, done *= factor;
  }

  /// If the factors are known, only their code is compiled.
  template <uint64 Factors>
  TENON_INLINE void run_known() {
    if constexpr (constexpr int factor = Factors & 255; factor != 0) {
      if constexpr (factor <= 8)
        join_few<factor>();
      else
        join_many(factor);
      end_stage(factor);
      run_known<(Factors >> 8)>();
    }
  }

  TENON_INLINE void run() {
    for (uint64 factors = pass.factors; factors != 0; factors >>= 8) {
      switch (const int factor = factors & 255) {
        case 3: join_few<3>(); break;
        case 4: join_few<4>(); break;
        case 5: join_few<5>(); break;
        case 8: join_few<8>(); break;
        default: join_many(factor);
      }
      end_stage(factors & 255);
    }
  }
};

/// Where one of a block's numbers lies in global memory, and in shared memory.
struct FourierPlace {
  Index frame;
  /// Which of the frame's small transforms, which of the block's, and the number in that.
  int transform, own, number;
  bool exists;

  /// A thread's `step`th. Neighbouring threads touch neighbours in global memory.
  TENON_INLINE FourierPlace(const FourierPass& pass, bool is_contiguous, int step) {
    const int wanted = step * pass.threads() + threadIdx.x;
    exists = (step + 1) * pass.threads() <= pass.numbers() || wanted < pass.numbers();
    const int item = exists ? wanted : 0, inner = is_contiguous ? pass.radix : pass.together;
    const int high = quotient(item, inner), low = item - high * inner;
    own = is_contiguous ? high : low, number = is_contiguous ? low : high;
    const Index among_all = Index(blockIdx.x) * pass.together + own;
    frame = over(among_all, quotient(pass.length, pass.radix));
    transform = within(among_all, quotient(pass.length, pass.radix));
  }

  TENON_INLINE int slot(const FourierPass& pass, int at) const {
    return spread_out(own * pass.radix + at);
  }
};

/// The problem has `frames(p)` transforms. It reads and writes single numbers of them. One that
/// `reads_pairs` has real frames of twice the pass's length, as complex numbers. The transforms of
/// their even and odd samples are then told apart by symmetry, and joined by the roots in
/// `response`.
template <class Problem, class Params>
TENON_INLINE void fourier(const Params& p) {
  using T = typename Problem::Element;
  using Number = Complex<T>;
  extern __shared__ __align__(16) unsigned char shared[];
  const FourierPass pass = Problem::pass(p);
  const int apart = quotient(pass.length, pass.radix);
  Number* const first = reinterpret_cast<Number*>(shared);
  FourierStages<T> stages{pass, Problem::roots(p), first, first + spread_out(pass.numbers())};
  // Each stage would otherwise wait for memory.
  if (const int root = 4 * threadIdx.x; root < pass.length) {
    prefetch(stages.roots + root);
    if (Problem::reads_pairs) prefetch(Problem::response(p) + root);
  }
  wait_for_earlier_kernels();
  Number values[pass.per_thread];
#pragma unroll
  for (int step = 0; step < pass.per_thread; ++step) {
    const FourierPlace at(pass, apart == 1, step);
    const Number value =
        Problem::read(p, least(at.frame, Problem::frames(p) - 1), at.transform + at.number * apart);
    const int k = at.transform - quotient(at.transform, pass.done) * pass.done;
    const Number turned = value * stages.roots[at.number * k * quotient(apart, pass.done)];
    values[step] = turned.or_else(pass.done > 1, value);
  }
#pragma unroll
  for (int step = 0; step < pass.per_thread; ++step) {
    const FourierPlace at(pass, apart == 1, step);
    if (at.exists) first[at.slot(pass, at.number)] = values[step];
  }
  __syncthreads();
  if constexpr (Problem::known_factors != 0)
    stages.template run_known<Problem::known_factors>();
  else
    stages.run();
#pragma unroll
  for (int step = 0; step < pass.per_thread; ++step) {
    const FourierPlace at(pass, pass.done == 1, step);
    if (!at.exists || at.frame >= Problem::frames(p)) continue;
    const Number own = stages.from[at.slot(pass, at.number)];
    if constexpr (Problem::reads_pairs) {
      const int mirror = at.number == 0 ? 0 : pass.radix - at.number;
      const Number other = stages.from[at.slot(pass, mirror)].conjugate();
      const Number even = (own + other) * 0.5f;
      const Number odd = (own - other).quarter_turn() * 0.5f * Problem::response(p)[at.number];
      Problem::write(p, at.frame, at.number, even + odd);
      Problem::write(p, at.frame, at.number + pass.radix, even - odd);
    } else {
      const int k = at.transform - quotient(at.transform, pass.done) * pass.done;
      Problem::write(p, at.frame, (at.transform - k) * pass.radix + k + at.number * pass.done, own);
    }
  }
}

}  // namespace tenon
