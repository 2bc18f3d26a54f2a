// Running sums and compaction. A long line is cut into spans. A first launch gives each span's
// total, and a second starts each span from the totals before it, so the order of sums is fixed.
#pragma once

#include "block.cuh"

namespace tenon {

/// The threads that scan `across` neighbouring lines side by side. Both sizes are powers of two.
template <class Problem>
struct ScanTeam {
  using T = typename Problem::Element;
  int size, across;

  TENON_INLINE int member() const { return threadIdx.x & (size - 1); }

  /// Among the threads of one line.
  TENON_INLINE Prefix<T> prefix(T value) const {
    const int width = least(size, 32), lane = threadIdx.x & (width - 1);
    const int line = threadIdx.x & (across - 1);
    for (int distance = across; distance < width; distance *= 2) {
      const T earlier = __shfl_up_sync(~0u, value, distance);
      if (lane >= distance) value = Problem::combine(earlier, value);
    }
    const T earlier = __shfl_sync(~0u, value, (threadIdx.x - across) % 32);
    T before = lane >= across ? earlier : Problem::identity();
    T total = __shfl_sync(~0u, value, threadIdx.x % 32 - lane + width - across + line);
    if (size > 32) {
      T* totals = dynamic_shared<T>();
      const int warp = threadIdx.x / 32, first = (threadIdx.x - member()) / 32;
      __syncthreads();
      if (lane < across) totals[warp * across + line] = total;
      __syncthreads();
      total = Problem::identity();
      for (int other = first; other < first + size / 32; ++other) {
        if (other == warp) before = Problem::combine(total, before);
        total = Problem::combine(total, totals[other * across + line]);
      }
    }
    return {before, total};
  }
};

/// A thread's share of a scan over the middle axis of [outer, length, inner].
template <class Problem, int Steps>
struct ScanThread {
  using T = typename Problem::Element;
  static constexpr int width = Problem::width;

  ScanTeam<Problem> team;
  Index length, inner, spans, span_length;
  /// The threads of its line, and which of them it is.
  int along, place;
  Index span, origin;
  T* totals;
  bool is_idle;

  template <class Params>
  TENON_INLINE explicit ScanThread(const Params& p)
      : team{int(p.word[0]), int(p.word[1])},
        length(Problem::length(p)),
        inner(Problem::inner(p)),
        spans(p.word[2]),
        span_length(p.word[3]),
        along(over(team.size, team.across)),
        place(over(team.member(), team.across)) {
    const Index number =
        Index(blockIdx.x) * over(blockDim.x, team.size) + over(threadIdx.x, team.size);
    const Index bundles = over(inner + team.across - 1, team.across);
    const Index column = within(number, bundles) * team.across + (threadIdx.x & (team.across - 1));
    const Index outer = over(over(number, bundles), spans);
    span = within(over(number, bundles), spans);
    is_idle = outer >= Problem::outer(p) || column >= inner;
    origin = is_idle ? 0 : outer * length * inner + column;
    totals = global<T>(p.word[4]) + (is_idle ? 0 : outer * spans * inner + column);
  }

  /// This thread's steps of the tile that is `done` into the span.
  template <class Params>
  TENON_INLINE Lanes<T, Steps> read(const Params& p, Index done) const {
    const Index first = span * span_length + done + place * Steps;
    auto steps = each<T, Steps>([](int) { return Problem::identity(); });
#pragma unroll
    for (int step = 0; step < Steps; step += width) {
      if (is_idle || done >= span_length || first + step >= length) continue;
      const auto values = Problem::input(p, origin + (first + step) * inner);
#pragma unroll
      for (int i = 0; i < width; ++i) steps[step + i] = values[i];
    }
    return steps;
  }

  /// Calls visit(first, sums) for each tile, with the running sums of this thread's steps alone.
  /// The next tile is on its way meanwhile.
  template <class Params, class Visit>
  TENON_INLINE void for_each_tile(const Params& p, Visit visit) const {
    Lanes<T, Steps> next, sums;
    next = read(p, 0);
    for (Index done = 0; done < span_length; done += along * Steps) {
      const Index first = span * span_length + done + place * Steps;
      sums = next;
      next = read(p, done + along * Steps);
#pragma unroll
      for (int step = 1; step < Steps; ++step)
        sums[step] = Problem::combine(sums[step - 1], sums[step]);
      visit(first, sums);
    }
  }
};

template <class Problem, int Steps, class Params>
TENON_INLINE void scan_totals(const Params& p) {
  const ScanThread<Problem, Steps> self(p);
  wait_for_earlier_kernels();
  // Integers give the same in any order, so their threads need meet only once.
  constexpr bool is_exact = !is_real<typename Problem::Element>;
  auto total = Problem::identity();
  self.for_each_tile(p, [&](Index, const auto& sums) {
    total = Problem::combine(total,
                             is_exact ? sums[Steps - 1] : self.team.prefix(sums[Steps - 1]).total);
  });
  if constexpr (is_exact) total = self.team.prefix(total).total;
  if (!self.is_idle && self.place == 0) self.totals[self.span * self.inner] = total;
}

template <class Problem, int Steps, class Params>
TENON_INLINE void scan(const Params& p) {
  using T = typename Problem::Element;
  constexpr int width = Problem::width;
  const ScanThread<Problem, Steps> self(p);
  wait_for_earlier_kernels();
  T carried = Problem::identity();
  if (self.spans > 1) {
    // Neighbouring spans are joined first, since a product of scattered factors may overflow.
    const Index share = over(self.span + self.along - 1, self.along);
    const Index end = self.is_idle ? 0 : least(self.span, (self.place + 1) * share);
#pragma unroll 4
    for (Index span = self.place * share; span < end; ++span)
      carried = Problem::combine(carried, self.totals[span * self.inner]);
    carried = self.team.prefix(carried).total;
  }
  self.for_each_tile(p, [&](Index first, const auto& sums) {
    const Prefix<T> others = self.team.prefix(sums[Steps - 1]);
    const T before = Problem::combine(carried, others.before);
    carried = Problem::combine(carried, others.total);
#pragma unroll
    for (int step = 0; step < Steps; step += width) {
      if (self.is_idle || first + step >= self.length) continue;
      store(Problem::output(p) + self.origin + (first + step) * self.inner,
            each<T, width>([&](int i) { return Problem::combine(before, sums[step + i]); }));
    }
  });
}

/// Where there are lines enough, a thread walks along a vector of neighbouring ones by itself.
template <class Problem, int Steps, class Params>
TENON_INLINE void scan_side_by_side(const Params& p) {
  using T = typename Problem::Element;
  constexpr int width = Problem::width;
  const Index length = Problem::length(p), inner = Problem::inner(p);
  const Index line = thread_number() * width, outer = over(line, inner);
  const Index origin = outer * length * inner + within(line, inner);
  wait_for_earlier_kernels();
  if (outer >= Problem::outer(p)) return;
  auto sums = each<T, width>([](int) { return Problem::identity(); });
  for (Index first = 0; first < length; first += Steps) {
    Lanes<T, width> values[Steps];
#pragma unroll
    for (int step = 0; step < Steps; ++step)
      values[step] = Problem::input(p, origin + least(first + step, length - 1) * inner);
#pragma unroll
    for (int step = 0; step < Steps && first + step < length; ++step) {
      sums = each<T, width>([&](int i) { return Problem::combine(sums[i], values[step][i]); });
      store(Problem::output(p) + origin + (first + step) * inner, sums);
    }
  }
}

/// A bit for each of `Steps` elements of the mask.
template <class Problem, int Steps, class Params>
TENON_INLINE uint32 mask_bits(const Params& p, Index first) {
  uint32 bits = 0;
#pragma unroll
  for (int step = 0; step < Steps; step += Problem::width) {
    if (first + step >= Problem::length(p)) continue;
    const auto values = Problem::input(p, first + step);
#pragma unroll
    for (int i = 0; i < Problem::width; ++i) bits |= uint32(values[i]) << (step + i);
  }
  return bits;
}

template <class Problem, int Steps, class Params>
TENON_INLINE void compact_totals(const Params& p) {
  const Index span_length = p.word[0];
  __shared__ uint32 totals[32];
  wait_for_earlier_kernels();
  uint32 count = 0;
  for (Index at = threadIdx.x * Steps; at < span_length; at += blockDim.x * Steps)
    count += __popc(mask_bits<Problem, Steps>(p, blockIdx.x * span_length + at));
  count = block_sum(count, totals);
  if (threadIdx.x == 0) global<uint32>(p.word[1])[blockIdx.x] = count;
}

/// Each tile's positions are lined up in shared memory, so that they are written side by side.
template <class Problem, int Steps, class Params>
TENON_INLINE void compact(const Params& p) {
  const Index span_length = p.word[0], capacity = Problem::capacity(p);
  const Index start = blockIdx.x * span_length;
  int64* result = Problem::output(p);
  uint16* found = dynamic_shared<uint16>();
  __shared__ uint32 totals[3][32];
  wait_for_earlier_kernels();
  uint32 before = 0, after = 0;
  for (int span = threadIdx.x; span < gridDim.x; span += blockDim.x) {
    if (span < blockIdx.x) before += global<uint32>(p.word[1])[span];
    if (span > blockIdx.x) after += global<uint32>(p.word[1])[span];
  }
  Index next = block_sum(before, totals[0]);
  const Index later = block_sum(after, totals[1]);
  for (Index tile = start; tile < start + span_length; tile += blockDim.x * Steps) {
    uint32 bits = mask_bits<Problem, Steps>(p, tile + threadIdx.x * Steps);
    const Prefix<uint32> places = block_prefix(__popc(bits), totals[2]);
    for (uint32 place = places.before; bits != 0; bits &= bits - 1)
      found[place++] = threadIdx.x * Steps + __ffs(bits) - 1;
    __syncthreads();
    for (int i = threadIdx.x; i < places.total && next + i < capacity; i += blockDim.x)
      result[next + i] = tile + found[i];
    next += places.total;
  }
  const Index stride = Index(gridDim.x) * blockDim.x;
  for (Index at = next + later + thread_number(); at < capacity; at += stride) result[at] = 0;
}

}  // namespace tenon
