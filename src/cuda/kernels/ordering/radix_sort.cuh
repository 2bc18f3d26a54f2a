// A stable radix sort that gives positions, for long rows. In each pass one launch counts each
// tile's digits, a second sums the counts if a row has many tiles, and a third moves the entries.
// A block has a thread for each digit.
#pragma once

#include "entries.cuh"

namespace tenon {

/// An entry whose position takes only the bits that it needs, so that more fit in one word.
template <class Entry>
struct TightEntries {
  int position_bits;

  template <class Key>
  TENON_INLINE Entry make(Key key, uint32 position) const {
    if constexpr (same<Entry, WideEntry>)
      return {key, position};
    else
      return Entry(key) << position_bits | position;
  }
  /// The key, from its bit `shift` on.
  TENON_INLINE auto key(const Entry& entry, int shift) const {
    if constexpr (same<Entry, WideEntry>)
      return entry.key >> shift;
    else
      return uint32(entry >> (position_bits + shift));
  }
  TENON_INLINE uint32 position(const Entry& entry) const {
    if constexpr (same<Entry, WideEntry>)
      return entry.position;
    else
      return uint32(entry) & ((1u << position_bits) - 1);
  }
};

template <class Key>
TENON_INLINE Key in_any_lane(Key bits) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) bits |= from_lane_xor(bits, distance);
  return bits;
}

/// One block's tile in one pass. The first pass takes the lowest 8 bits, leaves them out of the
/// entries, and finds the bits in which a row's keys differ. Each later one starts at the next of
/// these, and has nothing to do if there is none.
template <class Problem, int Steps, bool IsFirst, class Params>
struct RadixPass {
  using Key = typename Problem::Key;
  using Entry = typename Problem::Entry;
  static constexpr int tile_size = radix * Steps;

  const Params& p;
  Index length = p.word[0], tiles = p.word[1];
  Index row = over(blockIdx.x, tiles), tile = within(blockIdx.x, tiles), start = tile * tile_size;
  int size = least(length - start, Index(tile_size));
  /// For each digit, its count in each tile and then in all. Once they are summed, a tile's is that
  /// of those before it.
  uint32* counts = global<uint32>(p.word[2]) + (int64(row) * radix + threadIdx.x) * (tiles + 1);
  /// For each tile, the bits that differ. Once they are summed, the first has all.
  Key* varying = global<Key>(p.word[3]) + row * tiles;
  bool is_summed = p.word[4];
  TightEntries<Entry> stored{int(p.word[7])};
  /// In the first pass, positions count from the tile's start.
  TightEntries<Entry> held{IsFirst ? 12 : stored.position_bits};
  int shift = 0;
  bool is_last = false;

  /// Says whether the pass has any work.
  TENON_INLINE bool find_digit() {
    Key bits = 0;
#pragma unroll 1
    for (int other = threadIdx.x % 32; other < (is_summed ? 1 : tiles); other += 32)
      bits |= varying[other];
    bits = in_any_lane(bits);
#pragma unroll 1
    for (int earlier = 0; !IsFirst && earlier < int(p.word[5]); ++earlier) {
      if ((bits >>= 8) == 0) return false;
      const int equal = __ffsll(int64(bits)) - 1;
      bits >>= equal;
      shift += (earlier > 0 ? 8 : 0) + equal;
    }
    is_last = bits >> 8 == 0;
    return true;
  }

  TENON_INLINE uint32 digit(const Entry& entry) const { return held.key(entry, shift) % radix; }

  /// A warp has neighbours, so that it can rank them by itself.
  TENON_INLINE static int place(int step) {
    return (threadIdx.x / 32 * Steps + step) * 32 + threadIdx.x % 32;
  }

  /// Bits outside the sort's bound are ignored.
  TENON_INLINE Key first_key(Index at) const {
    return key_at<Problem>(p, row * length + at) & Key(p.word[6]);
  }

  /// Those past the end have the last digit, and so come last.
  TENON_INLINE void read(Entry (&entries)[Steps]) const {
#pragma unroll
    for (int i = 0; i < Steps; ++i) {
      const int at = least(place(i), size - 1);
      if constexpr (IsFirst)
        entries[i] = held.make(first_key(start + at), at);
      else
        entries[i] = global<Entry>(p.word[8])[row * length + start + at];
    }
    if (size == tile_size) return;
#pragma unroll
    for (int i = 0; i < Steps; ++i) take_if(place(i) >= size, entries[i], held.make(~0ull, 0));
  }
};

template <class Problem, int Steps, bool IsFirst, class Params>
TENON_INLINE void radix_count(const Params& p) {
  using Key = typename Problem::Key;
  RadixPass<Problem, Steps, IsFirst, Params> self{p};
  uint32* counts = dynamic_shared<uint32>();
  __shared__ Key differences[radix / 32];
  counts[threadIdx.x] = 0;
  __syncthreads();
  wait_for_earlier_kernels();
  if (!IsFirst && !self.find_digit()) return;
  typename Problem::Entry own[Steps];
  self.read(own);
#pragma unroll
  for (int i = 0; i < Steps; ++i) {
    if (self.place(i) < self.size) atomicAdd(counts + self.digit(own[i]), 1u);
  }
  if constexpr (IsFirst) {
    const Key any = self.first_key(0);
    Key differing = 0;
#pragma unroll
    for (int i = 0; i < Steps; ++i)
      differing |= self.place(i) < self.size ? self.held.key(own[i], 0) ^ any : 0;
    differing = in_any_lane(differing);
    if (threadIdx.x % 32 == 0) differences[threadIdx.x / 32] = differing;
  }
  __syncthreads();
  self.counts[self.tile] = counts[threadIdx.x];
  if (!IsFirst || threadIdx.x >= 32) return;
  const Key differing = in_any_lane(differences[threadIdx.x % (radix / 32)]);
  if (threadIdx.x == 0) self.varying[self.tile] = differing;
}

/// A warp sums one digit's counts. Those of a pass without work are an earlier one's, and harmless.
template <class Problem, int Batch, class Params>
TENON_INLINE void radix_sum(const Params& p) {
  using Key = typename Problem::Key;
  const Index tiles = p.word[1], line = thread_number() / 32;
  const int lane = threadIdx.x % 32;
  uint32* counts = global<uint32>(p.word[2]) + int64(line) * (tiles + 1);
  wait_for_earlier_kernels();
  uint32 total = 0;
  for (Index first = lane * Batch; first - lane * Batch < tiles; first += 32 * Batch) {
    const auto own =
        each<uint32, Batch>([&](int i) { return first + i < tiles ? counts[first + i] : 0; });
    uint32 sum = 0;
#pragma unroll
    for (int i = 0; i < Batch; ++i) sum += own[i];
    uint32 before = total + warp_prefix(sum) - sum;
    total += warp_sum(sum);
#pragma unroll
    for (int i = 0; i < Batch; before += own[i++]) {
      if (first + i < tiles) counts[first + i] = before;
    }
  }
  if (lane == 0) counts[tiles] = total;
  if (p.word[5] > 0 || line % radix != 0) return;
  Key* varying = global<Key>(p.word[3]) + line / radix * tiles;
  Key bits = 0;
#pragma unroll 16
  for (Index tile = lane; tile < tiles; tile += 32) bits |= varying[tile];
  bits = in_any_lane(bits);
  if (lane == 0) *varying = bits;
}

/// How many keys with this digit the warp has had before this one. `seen` is the warp's own.
TENON_INLINE uint32 rank_in_warp(uint32 digit, uint32* seen) {
  uint32 others = 0;
#pragma unroll
  for (int bit = 0; bit < 8; ++bit) {
    // Left to itself, the compiler tests the bit in three instructions.
    int on_top;
    asm("shl.b32 %0, %1, %2;" : "=r"(on_top) : "r"(digit), "r"(31 - bit));
    others |= __ballot_sync(~0u, on_top < 0) ^ (on_top >> 31);
  }
  const uint32 earlier = (1u << threadIdx.x % 32) - 1, later = ~earlier << 1;
  const uint32 rank = seen[digit] + __popc(~others & earlier);
  __syncwarp();
  if ((~others & later) == 0) seen[digit] = rank + 1;
  __syncwarp();
  return rank;
}

template <class Entry, int Steps>
struct RadixTile {
  Entry entries[radix * Steps];
  uint32 seen[radix / 32][radix];
  /// From a digit's place in the tile to its place in the row.
  uint32 offsets[radix];
};

/// Where the tile's first entry with the digit `threadIdx.x` goes.
template <class Pass>
TENON_INLINE uint32 first_place(const Pass& self) {
  __shared__ uint32 totals[32];
  uint32 before = 0, all = 0;
  if (self.is_summed) {
    before = self.counts[self.tile], all = self.counts[self.tiles];
  } else {
#pragma unroll 8
    for (int tile = 0; tile < self.tiles; ++tile)
      all += self.counts[tile], before += tile < self.tile ? self.counts[tile] : 0;
  }
  return before + block_prefix(all, totals).before;
}

/// Each tile is first put in order in shared memory, so that entries of one digit are written side
/// by side.
template <class Problem, int Steps, bool IsFirst, class Params>
TENON_INLINE void radix_move(const Params& p) {
  using Entry = typename Problem::Entry;
  constexpr int warps = radix / 32;
  RadixPass<Problem, Steps, IsFirst, Params> self{p};
  auto& tile = *dynamic_shared<RadixTile<Entry, Steps>>();
  __shared__ uint32 totals[32];
  uint32* seen = tile.seen[threadIdx.x / 32];
  const bool warp_has_work = threadIdx.x / 32 * 32 * Steps < self.size;
#pragma unroll
  for (int warp = 0; warp < warps; ++warp) tile.seen[warp][threadIdx.x] = 0;
  wait_for_earlier_kernels();
  if (!self.find_digit()) return;
  Entry own[Steps];
  self.read(own);
  const uint32 first = first_place(self);
  uint32 ranks[Steps];
  if (warp_has_work) {
#pragma unroll
    for (int i = 0; i < Steps; ++i) ranks[i] = rank_in_warp(self.digit(own[i]), seen);
  }
  __syncthreads();
  const auto counts = each<uint32, warps>([&](int warp) { return tile.seen[warp][threadIdx.x]; });
  uint32 count = 0;
#pragma unroll
  for (int warp = 0; warp < warps; ++warp) count += counts[warp];
  uint32 place = block_prefix(count, totals).before;
  tile.offsets[threadIdx.x] = first - place;
#pragma unroll
  for (int warp = 0; warp < warps; place += counts[warp++]) tile.seen[warp][threadIdx.x] = place;
  __syncthreads();
  if (warp_has_work) {
#pragma unroll
    for (int i = 0; i < Steps; ++i) ranks[i] += seen[self.digit(own[i])];
#pragma unroll
    for (int i = 0; i < Steps; ++i) tile.entries[ranks[i]] = own[i];
  }
  __syncthreads();
  const auto for_each_entry = [&](auto write) {
#pragma unroll
    for (int i = 0; i < Steps; ++i) {
      const int slot = i * radix + threadIdx.x;
      Entry entry;
      entry = tile.entries[slot];
      const uint32 position = self.held.position(entry) + (IsFirst ? self.start : 0);
      write(slot < self.size, tile.offsets[self.digit(entry)] + slot, entry, position);
    }
  };
  if (self.is_last) {
    const Index kept = p.word[10];
    int64* result = global<int64>(p.word[11]);
    for_each_entry([&](bool is_real, uint32 to, const Entry&, uint32 position) {
      if (is_real && to < uint32(kept)) result[self.row * kept + Index(to)] = position;
    });
  } else {
    Entry* moved = global<Entry>(p.word[9]);
    for_each_entry([&](bool is_real, uint32 to, const Entry& entry, uint32 position) {
      const Index at = self.row * self.length + Index(to);
      if constexpr (IsFirst) {
        if (is_real) moved[at] = self.stored.make(self.held.key(entry, 8), position);
      } else {
        if (is_real) moved[at] = entry;
      }
    });
  }
}

}  // namespace tenon
