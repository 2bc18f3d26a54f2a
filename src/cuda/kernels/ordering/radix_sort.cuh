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
      return entry >> (position_bits + shift);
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

/// Which digit a pass takes. The first takes the lowest 8 bits, leaves them out of the entries, and
/// finds the bits in which a row's keys differ. Each later one starts at the next of these, and has
/// nothing to do if there is none.
template <class Key>
struct RadixDigit {
  Key varying = 0;
  /// Among the bits that entries have.
  int shift = 0;
  bool exists = true, is_last = false;

  /// Each tile has a word of the bits that differ. Once they are summed, the first has all.
  template <class Params>
  TENON_INLINE RadixDigit(const Params& p, Index row) {
    const Index tiles = p.word[1], count = p.word[4] ? 1 : tiles;
#pragma unroll 1
    for (int tile = threadIdx.x % 32; tile < count; tile += 32)
      varying |= global<Key>(p.word[3])[row * tiles + tile];
    Key bits = varying = in_any_lane(varying);
#pragma unroll 1
    for (int earlier = 0; earlier < int(p.word[5]) && exists; ++earlier) {
      exists = (bits >>= 8) != 0;
      const int equal = exists ? __ffsll(int64(bits)) - 1 : 0;
      bits >>= equal;
      shift += (earlier > 0 ? 8 : 0) + equal;
    }
    is_last = bits >> 8 == 0;
  }
};

/// One block's tile in one pass.
template <class Problem, class Entry, int Steps, bool IsFirst, class Params>
struct RadixPass {
  using Key = typename Problem::Key;
  static constexpr int tile_size = radix * Steps, tile_bits = 12;

  const Params& p;
  int shift;
  Index length = p.word[0], tiles = p.word[1];
  Index row = over(blockIdx.x, tiles), tile = within(blockIdx.x, tiles), start = tile * tile_size;
  int size = least(length - start, Index(tile_size));
  bool is_summed = p.word[4];
  TightEntries<Entry> stored{int(p.word[7])};
  /// In the first pass, positions count from the tile's start.
  TightEntries<Entry> held{IsFirst ? tile_bits : stored.position_bits};

  /// Of the digit `threadIdx.x` in a tile, laid out to suit those who sum them. After radix_sum()
  /// it is that in the earlier tiles, and one more has the total.
  TENON_INLINE uint32& count(Index of) const {
    uint32* counts = global<uint32>(p.word[2]) + int64(row) * radix * (tiles + 1);
    return counts[is_summed ? Index(threadIdx.x) * (tiles + 1) + of
                            : of * radix + Index(threadIdx.x)];
  }

  TENON_INLINE uint32 digit(const Entry& entry) const {
    return uint32(held.key(entry, IsFirst ? 0 : shift)) % radix;
  }

  /// A warp has neighbours, so that it can rank them by itself.
  TENON_INLINE static int place(int step) {
    return int(threadIdx.x / 32 * Steps * 32 + threadIdx.x % 32) + 32 * step;
  }

  /// Bits outside the sort's bound are ignored.
  TENON_INLINE Key first_key(Index at) const {
    return key_at<Problem>(p, row * length + at) & Key(p.word[6]);
  }

  /// Rows lie equally far apart, whichever type of entry each has.
  TENON_INLINE Entry& entry_at(uint64 address, Index at) const {
    constexpr int room = sizeof(typename Problem::Entry) / sizeof(Entry);
    return global<Entry>(address)[row * length * room + at];
  }

  TENON_INLINE void read(int at, Entry& entry) const {
    if constexpr (IsFirst)
      entry = held.make(first_key(start + at), at);
    else
      entry = entry_at(p.word[8], start + at);
  }

  /// Calls work(bounded), where `bounded(at)` keeps a place within the tile. Most tiles are whole,
  /// and get code without those checks.
  template <class Work>
  TENON_INLINE void with_bound(const Work& work) const {
    if (size == tile_size)
      work([](int at) { return at; });
    else
      work([&](int at) { return least(at, size - 1); });
  }
};

/// Calls work(entry, digit) unless the pass has nothing to do, with the type of entry that it has.
/// Few 64-bit keys differ in their top bits, and without those an entry is one word.
template <class Problem, class Params, class Work>
TENON_INLINE void with_digit(const Params& p, const Work& work) {
  const RadixDigit<typename Problem::Key> digit(p, over(blockIdx.x, p.word[1]));
  if (!digit.exists) return;
  if constexpr (same<typename Problem::Entry, WideEntry>) {
    if (digit.varying >> 40 == 0) return work(uint64(), digit);
  }
  work(typename Problem::Entry(), digit);
}

template <class Problem, int Steps, bool IsFirst, class Params>
TENON_INLINE void radix_count(const Params& p) {
  using Key = typename Problem::Key;
  uint32* counts = dynamic_shared<uint32>();
  counts[threadIdx.x] = 0;
  __syncthreads();
  wait_for_earlier_kernels();
  if constexpr (IsFirst) {
    __shared__ Key differences[radix / 32];
    const RadixPass<Problem, typename Problem::Entry, Steps, true, Params> self{p, 0};
    const Key any = self.first_key(0);
    Key differing = 0;
    self.with_bound([&](auto bounded) {
      const auto keys = each<Key, Steps>(
          [&](int i) { return self.first_key(self.start + bounded(self.place(i))); });
#pragma unroll
      for (int i = 0; i < Steps; ++i) {
        differing |= keys[i] ^ any;
        if (bounded(self.place(i)) == self.place(i)) atomicAdd(counts + keys[i] % radix, 1u);
      }
    });
    differing = in_any_lane(differing);
    if (threadIdx.x % 32 == 0) differences[threadIdx.x / 32] = differing;
    __syncthreads();
    self.count(self.tile) = counts[threadIdx.x];
    if (threadIdx.x >= 32) return;
    differing = in_any_lane(differences[threadIdx.x % (radix / 32)]);
    if (threadIdx.x == 0) global<Key>(p.word[3])[blockIdx.x] = differing;
  } else {
    with_digit<Problem>(p, [&](auto entry, const auto& digit) {
      const RadixPass<Problem, decltype(entry), Steps, false, Params> self{p, digit.shift};
      self.with_bound([&](auto bounded) {
        decltype(entry) own[Steps];
#pragma unroll
        for (int i = 0; i < Steps; ++i) self.read(bounded(self.place(i)), own[i]);
#pragma unroll
        for (int i = 0; i < Steps; ++i) {
          if (bounded(self.place(i)) == self.place(i)) atomicAdd(counts + self.digit(own[i]), 1u);
        }
      });
      __syncthreads();
      self.count(self.tile) = counts[threadIdx.x];
    });
  }
}

/// A warp sums one digit's counts.
template <class Problem, int Batch, class Params>
TENON_INLINE void radix_sum(const Params& p) {
  using Key = typename Problem::Key;
  const Index tiles = p.word[1], line = thread_number() / 32;
  const int lane = threadIdx.x % 32;
  uint32* counts = global<uint32>(p.word[2]) + int64(line) * (tiles + 1);
  wait_for_earlier_kernels();
  if (sizeof(Key) > 4 && p.word[5] > 0 && !RadixDigit<Key>(p, line / radix).exists) return;
  uint32 total = 0;
  for (Index first = 0; first < tiles; first += 32 * Batch) {
    const auto at = [&](int i) { return first + 32 * i + lane; };
    const auto own = each<uint32, Batch>([&](int i) { return at(i) < tiles ? counts[at(i)] : 0; });
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      if (i % 4 == 0 && first + 32 * i >= tiles) break;
      const uint32 before = total + warp_prefix(own[i]) - own[i];
      if (at(i) < tiles) counts[at(i)] = before;
      total += warp_sum(own[i]);
    }
  }
  if (lane == 0) counts[tiles] = total;
  if (p.word[5] > 0 || line % radix != 0) return;
  Key* varying = global<Key>(p.word[3]) + line / radix * tiles;
  Key bits = 0;
  for (Index first = lane; first < tiles; first += 32 * Batch) {
#pragma unroll
    for (int i = 0; i < Batch; ++i) bits |= varying[least(first + 32 * i, tiles - 1)];
  }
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
    before = self.count(self.tile), all = self.count(self.tiles);
  } else {
    constexpr int batch = 12;
    for (Index first = 0; first < self.tiles; first += batch) {
      const auto counts =
          each<uint32, batch>([&](int i) { return self.count(least(first + i, self.tiles - 1)); });
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        all += first + i < self.tiles ? counts[i] : 0;
        before += first + i < self.tile ? counts[i] : 0;
      }
    }
  }
  return before + block_prefix(all, totals).before;
}

/// Each tile is first put in order in shared memory, so that entries of one digit are written side
/// by side.
template <class Problem, class Entry, int Steps, bool IsFirst, class Params>
TENON_INLINE void move_tile(const RadixPass<Problem, Entry, Steps, IsFirst, Params>& self,
                            bool is_last) {
  constexpr int warps = radix / 32;
  const Params& p = self.p;
  auto& tile = *dynamic_shared<RadixTile<Entry, Steps>>();
  __shared__ uint32 totals[32];
  uint32* seen = tile.seen[threadIdx.x / 32];
  const bool warp_has_work = threadIdx.x / 32 * 32 * Steps < self.size;
#pragma unroll
  for (int warp = 0; warp < warps; ++warp) tile.seen[warp][threadIdx.x] = 0;
  Entry own[Steps];
  self.with_bound([&](auto bounded) {
#pragma unroll
    for (int i = 0; i < Steps; ++i) self.read(bounded(self.place(i)), own[i]);
      // Those past the end have the last digit, and so come last.
#pragma unroll
    for (int i = 0; i < Steps; ++i)
      take_if(bounded(self.place(i)) != self.place(i), own[i], self.held.make(~0ull, 0));
  });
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
#pragma unroll
  for (int i = 0; i < Steps; ++i) {
    own[i] = tile.entries[i * radix + threadIdx.x];
    ranks[i] = tile.offsets[self.digit(own[i])] + i * radix + threadIdx.x;
  }
  const auto position = [&](int i) {
    return self.held.position(own[i]) + uint32(IsFirst ? self.start : 0);
  };
  const Index kept = p.word[10];
  self.with_bound([&](auto bounded) {
    const auto is_real = [&](int i) {
      return bounded(i * radix + threadIdx.x) == int(i * radix + threadIdx.x);
    };
#pragma unroll
    for (int i = 0; i < Steps && is_last; ++i) {
      if (is_real(i) && ranks[i] < uint32(kept))
        global<int64>(p.word[11])[self.row * kept + Index(ranks[i])] = position(i);
    }
#pragma unroll
    for (int i = 0; i < Steps && !is_last; ++i) {
      if constexpr (IsFirst) own[i] = self.stored.make(self.held.key(own[i], 8), position(i));
      if (is_real(i)) self.entry_at(p.word[9], ranks[i]) = own[i];
    }
  });
}

template <class Problem, int Steps, bool IsFirst, class Params>
TENON_INLINE void radix_move(const Params& p) {
  wait_for_earlier_kernels();
  with_digit<Problem>(p, [&](auto entry, const auto& digit) {
    move_tile(RadixPass<Problem, decltype(entry), Steps, IsFirst, Params>{p, digit.shift},
              digit.is_last);
  });
}

}  // namespace tenon
