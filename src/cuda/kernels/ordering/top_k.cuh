// Selection. A block holds a part of a row in registers, and passes on its best k entries. Those of
// all parts make a shorter row, and the block that gets a whole row sorts its best.
#pragma once

#include "sort.cuh"

namespace tenon {

/// The last of the block's `wanted` smallest keys, which have no more than `bits` bits, by
/// bisection. `is_exact` says that no more than those are at most that; if not, several may equal
/// it.
template <class Key, int Steps>
TENON_INLINE Key bisect(const Lanes<Key, Steps>& keys, uint32 wanted, int bits, bool& is_exact) {
  __shared__ uint32 totals[2][32];
  __syncthreads();
  Key known = 0;
  uint32 count = 0;
#pragma unroll 1
  for (int bit = bits - 1; bit >= 0 && count != wanted; --bit) {
    const Key trial = known | ((Key(1) << bit) - 1);
    count = 0;
#pragma unroll
    for (int i = 0; i < Steps; ++i) count += keys[i] <= trial;
    count = block_sum(count, totals[bit % 2]);
    if (count <= wanted) known = trial + (count < wanted);
  }
  is_exact = count == wanted;
  return known;
}

/// A bit for each of this thread's keys that is among the block's best. Ties go by position.
template <class Key, int Steps, class Position>
TENON_INLINE uint32 choose_best(const Lanes<Key, Steps>& keys, uint32 wanted, int key_bits,
                                int position_bits, Position position) {
  const auto bits_where = [](auto holds) {
    uint32 bits = 0;
#pragma unroll
    for (int i = 0; i < Steps; ++i) bits |= uint32(holds(i)) << i;
    return bits;
  };
  bool is_exact;
  const Key bar = bisect(keys, wanted, key_bits, is_exact);
  if (is_exact) return bits_where([&](int i) { return keys[i] <= bar; });
  const auto ties = each<uint32, Steps>([&](int i) {
    return keys[i] < bar ? 0 : keys[i] == bar ? position(i) : ~0u;
  });
  // Position 0 is as good as a smaller key: at least one of the ties is wanted.
  const uint32 last = bisect(ties, wanted, position_bits, is_exact);
  return bits_where([&](int i) { return ties[i] <= last; });
}

/// The best are sorted here if they are to be padded to some number, and else passed on.
template <class Problem, int Steps, class Params>
TENON_INLINE void top_k(const Params& p) {
  using Key = typename Problem::Key;
  using Item = Entry<Key>;
  constexpr int width = Problem::width;
  const Index length = p.word[0], parts = p.word[1], kept = Problem::kept(p);
  const Index row = over(blockIdx.x, parts), part = within(blockIdx.x, parts);
  const Item* given = global<Item>(p.word[2]) + row * length;
  const bool is_first = p.word[2] == 0;
  // The parts are even, so that each has enough entries.
  const Index unit = is_first ? width : 1;
  const auto bound = [&](Index n) { return Index(uint64(over(length, unit)) * n / parts) * unit; };
  const Index start = parts == 1 ? 0 : bound(part), end = parts == 1 ? length : bound(part + 1);
  const auto at = [&](int i) {
    return start + Index(is_first ? (i / width * blockDim.x + threadIdx.x) * width + i % width
                                  : i * blockDim.x + threadIdx.x);
  };
  const auto position = [&](int i) {
    return at(i) >= end ? ~0u : is_first ? uint32(at(i)) : given[at(i)].position;
  };
  __shared__ uint32 totals[32];
  wait_for_earlier_kernels();
  Lanes<Key, Steps> keys;
  if (is_first) {
#pragma unroll
    for (int step = 0; step < Steps; step += width) {
      const auto values = Problem::input(p, row * length + least(at(step), end - width));
#pragma unroll
      for (int i = 0; i < width; ++i)
        keys[step + i] = at(step) < end ? key_of<Problem>(values[i]) : Problem::last_key;
    }
  } else {
    keys =
        each<Key, Steps>([&](int i) { return at(i) < end ? given[at(i)].key : Problem::last_key; });
  }
  const uint32 chosen = choose_best(keys, kept, 8 * sizeof(typename Problem::Element),
                                    32 - __clz(int(Problem::length(p))), position);
  const int padded = p.word[4];
  Item* entries = dynamic_shared<Item>();
  uint32 place = block_prefix(__popc(chosen), totals).before;
#pragma unroll
  for (int i = 0; i < Steps; ++i) {
    if ((chosen >> i & 1) == 0) continue;
    if (padded > 0)
      entries[slot_of(place++)] = {position(i), keys[i]};
    else
      global<Item>(p.word[3])[blockIdx.x * kept + place++] = {position(i), keys[i]};
  }
  if (padded == 0) return;
  for (int i = kept + threadIdx.x; i < padded; i += blockDim.x) entries[slot_of(i)] = Item::last();
  bitonic_sort(entries, padded, padded);
  for (int i = threadIdx.x; i < kept; i += blockDim.x)
    Problem::output(p)[row * kept + i] = entries[slot_of(i)].position;
}

/// For a few of a short row. A team of threads within a warp holds it, and takes one in each round.
template <class Problem, int Steps, class Params>
TENON_INLINE void top_k_in_rounds(const Params& p) {
  using Item = decltype(short_entry<Problem>(0, 0));
  constexpr int width = Problem::width;
  const int team = p.word[0], member = threadIdx.x & (team - 1);
  const Index length = Problem::length(p), kept = Problem::kept(p);
  const Index row = Index(blockIdx.x) * over(blockDim.x, team) + over(threadIdx.x, team);
  const bool is_idle = row >= Problem::rows(p);
  wait_for_earlier_kernels();
  Lanes<Item, Steps> entries;
#pragma unroll
  for (int step = 0; step < Steps; step += width) {
    const Index at = step * team + member * width;
    const auto values = Problem::input(p, is_idle || at >= length ? 0 : row * length + at);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const bool is_real = step < length && at < length;
      entries[step + i] =
          is_real ? short_entry<Problem>(key_of<Problem>(values[i]), at + i) : ~Item(0);
    }
  }
  // Counted from the next that may come, those that have been taken wrap around to the end.
  Item next = 0;
  for (Index rank = 0; rank < kept; ++rank) {
    Item distance = ~Item(0);
#pragma unroll
    for (int i = 0; i < Steps; ++i) distance = least(distance, entries[i] - next);
    for (int apart = 1; apart < team; apart *= 2)
      distance = least(distance, __shfl_xor_sync(~0u, distance, apart));
    if (member == 0 && !is_idle)
      Problem::output(p)[row * kept + rank] = position_in(next + distance);
    next += distance + 1;
  }
}

}  // namespace tenon
