// Sorts that compare entries: by counting, bitonic within a block, and by merging blocks' runs.
#pragma once

#include "entries.cuh"

namespace tenon {

/// Where bitonic_sort() keeps an entry, so that no stride makes threads share a bank.
TENON_INLINE int slot_of(int entry) { return entry ^ (entry >> 3 & 31); }

/// A thread's 8 neighbouring entries in a bitonic network. A merge starts by comparing each entry
/// with its mirror image, so that all runs rise.
template <class Entry>
struct BitonicThread {
  static constexpr int size = 8;

  Entry* shared;
  /// Those of the block that have entries.
  int threads;
  Entry own[size];

  TENON_INLINE bool has_work() const { return threadIdx.x < threads; }
  TENON_INLINE bool warp_has_work() const { return threadIdx.x / 32 * 32 < threads; }

  /// Orders the pairs whose numbers differ in `Mask`, and then those at all shorter strides.
  template <int Mask>
  TENON_INLINE void merge_own() {
#pragma unroll
    for (int i = 0; i < size; ++i) {
      if ((i ^ Mask) < i) continue;
      Entry first;
      first = own[i];
      const bool swaps = own[i ^ Mask] < first;
      take_if(swaps, own[i], own[i ^ Mask]);
      take_if(swaps, own[i ^ Mask], first);
    }
    if constexpr (Mask > 1) merge_own<(Mask >= 4 ? 2 : 1)>();
  }

  /// With the thread that is `apart`, or with its mirror image among twice as many.
  template <bool Mirrors>
  TENON_INLINE void compare_with_other(int apart) {
    const int mask = Mirrors ? 2 * apart - 1 : apart, last = Mirrors ? size - 1 : 0;
    Entry others[size];
    if (apart < 32) {
      if (!warp_has_work()) return;
#pragma unroll
      for (int i = 0; i < size; ++i) others[i] = from_lane_xor(own[i ^ last], mask);
    } else {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < size && has_work(); ++i) shared[i * threads + threadIdx.x] = own[i];
      __syncthreads();
      if (!has_work()) return;
#pragma unroll
      for (int i = 0; i < size; ++i)
        others[i] = shared[(i ^ last) * threads + (threadIdx.x ^ mask)];
    }
    const bool is_first = (threadIdx.x & apart) == 0;
#pragma unroll
    for (int i = 0; i < size; ++i) take_if((others[i] < own[i]) == is_first, own[i], others[i]);
  }
};

/// Sorts each run of `length` among `count` entries in shared memory. Both are powers of two, and
/// `count` is from 8 to 8 times the block's threads.
template <class Entry>
TENON_INLINE void bitonic_sort(Entry* entries, int count, int length) {
  BitonicThread<Entry> self{entries, count / 8};
  const int first = 8 * threadIdx.x & (count - 1);
  __syncthreads();
  if (self.warp_has_work()) {
#pragma unroll
    for (int i = 0; i < 8; ++i) self.own[i] = entries[slot_of(first + i)];
    if (length >= 2) self.template merge_own<1>();
    if (length >= 4) self.template merge_own<3>();
    if (length >= 8) self.template merge_own<7>();
  }
#pragma unroll 1
  for (int half = 1; 16 * half <= length; half *= 2) {
    self.template compare_with_other<true>(half);
#pragma unroll 1
    for (int apart = half / 2; apart > 0; apart /= 2)
      self.template compare_with_other<false>(apart);
    if (self.warp_has_work()) self.template merge_own<4>();
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 8 && self.has_work(); ++i) entries[slot_of(first + i)] = self.own[i];
  __syncthreads();
}

/// For a few short rows, which would leave most of the GPU idle: each entry's place is the number
/// of those that come before it. A block places 32, and its warps share out the others.
template <class Problem, int Tile, class Params>
TENON_INLINE void sort_by_counting(const Params& p) {
  using Entry = typename Problem::Entry;
  const Index length = p.word[0], blocks = (length + 31) / 32;
  const Row<Problem, Params> row{p, over(blockIdx.x, blocks)};
  const int lane = threadIdx.x % 32;
  Entry* others = dynamic_shared<Entry>() + threadIdx.x / 32 * Tile;
  __shared__ uint32 places[32];
  if (threadIdx.x < 32) places[lane] = 0;
  __syncthreads();
  wait_for_earlier_kernels();
  Entry own;
  row.read(within(blockIdx.x, blocks) * 32 + lane, length, &own);
  uint32 before = 0;
  for (Index start = threadIdx.x / 32 * Tile; start < length; start += blockDim.x / 32 * Tile) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Tile; i += 32) row.read(start + i + lane, length, others + i + lane);
    __syncwarp();
#pragma unroll 16
    for (int i = 0; i < Tile; ++i) before += others[i] < own;
  }
  atomicAdd(places + lane, before);
  __syncthreads();
  if (threadIdx.x < 32 && places[lane] < Problem::kept(p)) row.write(places[lane], own);
}

/// A block has 8 entries for each thread: a few rows, each padded to 2^`shift`, or one run of a
/// longer row, which it passes on.
template <class Problem, class Params>
TENON_INLINE void sort_in_block(const Params& p) {
  using Entry = typename Problem::Entry;
  const int count = 8 * blockDim.x, shift = p.word[0];
  const Index rows = Problem::rows(p), length = Problem::length(p), kept = Problem::kept(p);
  const Index runs = ((length - 1) >> shift) + 1;
  const auto slot = [&](int step) { return int(step * blockDim.x + threadIdx.x); };
  const Index first = over(blockIdx.x, runs) * (count >> shift);
  const Index start = within(blockIdx.x, runs) << shift;
  const auto row = [&](int step) { return first + (slot(step) >> shift); };
  const auto at = [&](int step) { return start + (slot(step) & ((1 << shift) - 1)); };
  const auto is_real = [&](int step) { return row(step) < rows && at(step) < length; };
  Entry* entries = dynamic_shared<Entry>();
  wait_for_earlier_kernels();
  const auto keys = each<typename Problem::Key, 8>(
      [&](int i) { return key_at<Problem>(p, is_real(i) ? row(i) * length + at(i) : 0); });
#pragma unroll
  for (int i = 0; i < 8; ++i)
    entries[slot_of(slot(i))] = entry_if<Problem>(is_real(i), keys[i], at(i));
  bitonic_sort(entries, count, 1 << shift);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (!is_real(i)) continue;
    if (runs > 1)
      global<Entry>(p.word[1])[row(i) * length + at(i)] = entries[slot_of(slot(i))];
    else if (at(i) < kept)
      Problem::output(p)[row(i) * kept + at(i)] = position_in(entries[slot_of(slot(i))]);
  }
}

/// Merges runs of 2^`shift`, `Fan` at a time. Each entry finds its place by bisecting all the other
/// runs at once. That is much work, but it takes few launches and few waits for memory.
template <class Problem, int Fan, class Params>
TENON_INLINE void merge_runs(const Params& p) {
  using Entry = typename Problem::Entry;
  const Index length = p.word[1], kept = p.word[2], row = over(thread_number(), length);
  const int shift = p.word[3];
  const Index origin = row * length, end = origin + length;
  const Index at = thread_number() - origin, run = at >> shift;
  const Entry* entries = global<Entry>(p.word[4]);
  wait_for_earlier_kernels();
  if (row >= Index(p.word[0])) return;
  Entry own;
  own = entries[thread_number()];
  const auto start = [&](int i) { return origin + ((run ^ (i + 1)) << shift); };
  // The last that comes before it. Probes past the row's end see its last entry again.
  auto found = each<Index, Fan - 1>([&](int i) { return start(i) - 1; });
#pragma unroll 1
  for (int places = (1 << shift) + 1; places > 1; places -= places / 2) {
    const int step = places / 2;
#pragma unroll
    for (int i = 0; i < Fan - 1; ++i) {
      if (entries[least(found[i] + step, end - 1)] < own) found[i] += step;
    }
  }
  Index place = at - (run % Fan << shift);
#pragma unroll
  for (int i = 0; i < Fan - 1; ++i) place += max(least(found[i] + 1, end) - start(i), Index(0));
  if (int64(Fan) << shift < length)
    global<Entry>(p.word[5])[origin + place] = own;
  else if (place < kept)
    global<int64>(p.word[5])[row * kept + place] = position_in(own);
}

}  // namespace tenon
