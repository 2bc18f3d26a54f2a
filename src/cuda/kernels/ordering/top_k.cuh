// Selection. A block holds a part of a row in registers, and passes on its best k entries. Those of
// all parts make a shorter row, and the block that gets a whole row sorts its best.
//
// The best k of a row lie in the k groups of neighbours whose own best are best. So where k is
// small, most elements need only be compared once.
#pragma once

#include "sort.cuh"

namespace tenon {

/// A team of threads within a warp gives an entry for one group: its best key, and its number.
template <class Problem, int Steps, class Params>
TENON_INLINE void best_of_groups(const Params& p) {
  constexpr int width = Problem::width;
  const int team_shift = p.word[0], team = 1 << team_shift, member = threadIdx.x & (team - 1);
  const Index length = Problem::length(p), groups = ((length - 1) / Steps >> team_shift) + 1;
  const Index task = thread_number() >> team_shift, group = within(task, groups);
  const Index row = least(over(task, groups), Problem::rows(p) - 1);
  wait_for_earlier_kernels();
  Register<typename Problem::Element> best;
#pragma unroll
  for (int step = 0; step < Steps; step += width) {
    const Index at = (group * Steps + step) * team + member * width;
    const auto values = Problem::input(p, row * length + least(at, length - width));
#pragma unroll
    for (int i = 0; i < width; ++i) {
      if (step + i == 0)
        best = values[i];
      else if constexpr (Problem::descending)
        best = op::maximum(best, values[i]);
      else
        best = values[i] < best || best != best ? values[i] : best;
    }
  }
  auto key = key_of<Problem>(best);
  for (int apart = 1; apart < team; apart *= 2) key = least(key, from_lane_xor(key, apart));
  if (member == 0 && task < Problem::rows(p) * groups)
    global<typename Problem::Entry>(p.word[1])[task] = entry_of<Problem>(key, group);
}

/// The digit at which a count of all the digits so far reaches `wanted`.
struct DigitSplit {
  /// And the counts without and with that digit.
  uint32 digit = 0, below = 0, through = 0;

  /// Each warp finds it for itself, which saves a barrier.
  TENON_INLINE DigitSplit(const uint32* counts, uint32 wanted) {
    constexpr int share = radix / 32;
    const auto own = load<share>(counts + threadIdx.x % 32 * share);
    uint32 sum = 0;
#pragma unroll
    for (int i = 0; i < share; ++i) sum += own[i];
    sum = warp_prefix(sum) - sum;
#pragma unroll
    for (int i = 0; i < share; ++i) {
      if (sum < wanted) through += own[i];
      sum += own[i];
      if (sum < wanted) below += own[i], ++digit;
    }
    digit = warp_sum(digit), below = warp_sum(below), through = warp_sum(through);
  }
};

/// Finds, a digit at a time, a bar that from `wanted` to `room` of the block's numbers are at most.
/// If there is none, the bar is the last that is wanted, and too many equal it. Numbers of more
/// than `bits` bits do not count. `counts` has room for three digits.
template <int Steps, class Number, class Numbers>
TENON_INLINE bool find_bar(Numbers number, int bits, uint32 wanted, uint32 room, uint32* counts,
                           Number& bar) {
  const auto clear = [&](int round) {
    for (int i = 4 * threadIdx.x; i < radix; i += 4 * blockDim.x)
      store(counts + round % 3 * radix + i, Lanes<uint32, 4>{});
  };
  clear(0);
  __syncthreads();
  bar = 0;
#pragma unroll 1
  for (int shift = (bits - 1) / 8 * 8, round = 0;; shift -= 8, ++round) {
    uint32* own = counts + round % 3 * radix;
#pragma unroll
    for (int i = 0; i < Steps; ++i) {
      if (const Number digit = (number(i) ^ bar) >> shift; digit < radix)
        atomicAdd(own + uint32(digit), 1u);
    }
    clear(round + 1);
    __syncthreads();
    const DigitSplit split(own, wanted);
    bar |= Number(split.digit) << shift;
    if (split.through <= room || shift == 0) {
      bar |= (Number(1) << shift) - 1;
      return split.through <= room;
    }
    wanted -= split.below, room -= split.below;
  }
}

/// A bit for each of this thread's entries that is among the block's best: at least `wanted`, and
/// at most `room`.
template <class Problem, int Steps, class Entry>
TENON_INLINE uint32 choose_best(const Entry (&entries)[Steps], uint32 wanted, uint32 room,
                                int position_bits, uint32* counts) {
  const auto at_most = [](auto number, auto bar) {
    uint32 bits = 0;
#pragma unroll
    for (int i = 0; i < Steps; ++i) bits |= number(i) <= bar ? 1u << i : 0;
    return bits;
  };
  constexpr int key_bits = 8 * sizeof(typename Problem::Element);
  typename Problem::Key bar;
  if constexpr (sizeof(Entry) == 4) {
    const auto entry = [&](int i) { return entries[i]; };
    find_bar<Steps>(entry, key_bits + 16, wanted, room, counts, bar);
    return at_most(entry, bar);
  } else {
    const auto key = [&](int i) { return key_in(entries[i]); };
    if (find_bar<Steps>(key, key_bits, wanted, room, counts, bar)) return at_most(key, bar);
    // Position 0 is as good as a smaller key: at least one of the ties is wanted.
    const auto tie = [&](int i) {
      return key(i) < bar ? 0 : key(i) == bar ? position_in(entries[i]) : ~0u;
    };
    uint32 last;
    __syncthreads();
    find_bar<Steps>(tie, position_bits, wanted, room, counts, last);
    return at_most(tie, last);
  }
}

/// The best are sorted here if they are to be padded to some number, and else passed on.
template <class Problem, int Steps, class Params>
TENON_INLINE void top_k(const Params& p) {
  using Entry = typename Problem::Entry;
  constexpr int width = Row<Problem, Params>::width;
  const Index parts = p.word[4], kept = Problem::kept(p), part = within(blockIdx.x, parts);
  const int padded = p.word[5];
  const Row<Problem, Params> row{p, over(blockIdx.x, parts)};
  // The parts are even, so that each has enough entries.
  const Index vectors = row.length / width, each_part = over(vectors, parts);
  const auto bound = [&](Index n) {
    return (n * each_part + least(n, vectors - parts * each_part)) * width;
  };
  const Index start = bound(part), end = bound(part + 1);
  __shared__ uint32 totals[32];
  wait_for_earlier_kernels();
  Entry own[Steps];
#pragma unroll
  for (int step = 0; step < Steps; step += width)
    row.read(start + Index(step * blockDim.x + threadIdx.x * width), end, own + step);
  const uint32 chosen = choose_best<Problem>(own, kept, padded > 0 ? padded : kept, p.word[6],
                                             dynamic_shared<uint32>());
  // The counts are done with once all have passed the barrier in this.
  const Prefix<uint32> places = block_prefix(__popc(chosen), totals);
  Entry* entries = dynamic_shared<Entry>();
  uint32 place = places.before;
#pragma unroll
  for (int i = 0; i < Steps; ++i) {
    if (chosen >> i & 1) entries[slot_of(place++)] = own[i];
  }
  if (padded == 0) {
    __syncthreads();
    for (int i = threadIdx.x; i < kept; i += blockDim.x)
      global<Entry>(p.word[3])[blockIdx.x * kept + i] = entries[slot_of(i)];
    return;
  }
  for (int i = places.total + threadIdx.x; i < padded; i += blockDim.x)
    entries[slot_of(i)] = entry_if<Problem>(false, 0, 0);
  bitonic_sort(entries, padded, padded);
  for (int i = threadIdx.x; i < kept; i += blockDim.x) row.write(i, entries[slot_of(i)]);
}

/// For a few of a short row. A team of threads within a warp holds it, and takes one in each round.
template <class Problem, int Steps, class Params>
TENON_INLINE void top_k_in_rounds(const Params& p) {
  using Entry = typename Problem::Entry;
  constexpr int width = Row<Problem, Params>::width;
  const int team_shift = p.word[4], team = 1 << team_shift, member = threadIdx.x & (team - 1);
  const Index number = Index(blockIdx.x) * (blockDim.x >> team_shift) + (threadIdx.x >> team_shift);
  const Row<Problem, Params> row{p, least(number, Problem::rows(p) - 1)};
  wait_for_earlier_kernels();
  Entry entries[Steps];
#pragma unroll
  for (int step = 0; step < Steps; step += width)
    row.read(step * team + member * width, step < row.length ? row.length : 0, entries + step);
  // Counted from the next that may come, those that have been taken wrap around to the end.
  Entry next = 0, own = 0;
  for (Index rank = 0; rank < Problem::kept(p); ++rank) {
    Entry distance = ~Entry(0);
#pragma unroll
    for (int i = 0; i < Steps; ++i) distance = least(distance, entries[i] - next);
    for (int apart = 1; apart < team; apart *= 2)
      distance = least(distance, from_lane_xor(distance, apart));
    // The members keep one each, and write them together.
    const int keeper = rank & (team - 1);
    if (member == keeper) own = next + distance;
    if ((keeper == team - 1 || rank + 1 == Problem::kept(p)) && member <= keeper &&
        number == row.number)
      row.write(rank - keeper + member, own);
    next += distance + 1;
  }
}

}  // namespace tenon
