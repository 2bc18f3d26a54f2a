// Stable sorts that give positions: a bitonic one for rows that fit in a block, and a radix sort.
#pragma once

#include "block.cuh"

namespace tenon {

/// An unsigned integer that orders as the problem wants its elements. Zeros of both signs are
/// equal, and NaN is the largest number.
template <class Problem, class Value>
TENON_INLINE typename Problem::Key key_of(Value value) {
  using T = typename Problem::Element;
  using Key = typename Problem::Key;
  constexpr Key sign = Key(1) << (8 * sizeof(T) - 1), all = sign | (sign - 1);
  Key key;
  if constexpr (is_half<T> || is_real<T>) {
    Key bits;
    if constexpr (is_half<T>)
      bits = pack<T>(value).bits;
    else
      bits = op::bitcast<Key, T>(value);
    key = value != value ? all : bits > sign ? bits ^ all : bits | sign;
  } else if constexpr (same<T, boolean>) {
    key = value;
  } else {
    key = (Key(value) & all) ^ (T(-1) < 0 ? sign : 0);
  }
  return Problem::descending ? key ^ all : key;
}

template <class Problem, class Params>
TENON_INLINE auto key_at(const Params& p, Index position) {
  return key_of<Problem>(Problem::input(p, position)[0]);
}

/// No two of a row are equal, so any way to sort them is stable.
template <class Key>
struct alignas(2 * sizeof(Key)) Entry {
  uint32 position;
  Key key;

  TENON_INLINE static Entry last() { return {~0u, ~Key(0)}; }
  /// Member by member, as for Lanes.
  TENON_INLINE Entry& operator=(const Entry& other) {
    position = other.position;
    key = other.key;
    return *this;
  }
  TENON_INLINE bool operator<(const Entry& other) const {
    if constexpr (sizeof(Key) == 4)
      return (uint64(key) << 32 | position) < (uint64(other.key) << 32 | other.position);
    else
      return key < other.key || (key == other.key && position < other.position);
  }
};

/// An entry of a row that fits in a block. Where it can be, it is one integer, which is quicker.
template <class Problem>
TENON_INLINE auto short_entry(typename Problem::Key key, uint32 position) {
  if constexpr (sizeof(typename Problem::Element) <= 2)
    return key << 16 | position;
  else if constexpr (sizeof(key) == 4)
    return uint64(key) << 32 | position;
  else
    return Entry<uint64>{position, key};
}

constexpr uint32 no_position = 0xFFFF;

TENON_INLINE uint32 position_in(uint64 entry) { return entry & no_position; }
TENON_INLINE uint32 position_in(const Entry<uint64>& entry) { return entry.position; }

template <class T>
TENON_INLINE void swap_if(bool swaps, T& a, T& b) {
  const T first = swaps ? b : a;
  b = swaps ? a : b;
  a = first;
}

template <class Key>
TENON_INLINE void swap_if(bool swaps, Entry<Key>& a, Entry<Key>& b) {
  swap_if(swaps, a.position, b.position);
  swap_if(swaps, a.key, b.key);
}

/// Where bitonic_sort() keeps an entry, so that no stride makes threads share a bank.
TENON_INLINE int slot_of(int entry) { return entry ^ (entry >> 3 & 31); }

/// Sorts each run of `length` among `count` entries in shared memory. Both are powers of two, and
/// `count` is at least 8. A thread does up to three strides on 8 entries before it puts them back.
template <class Item>
TENON_INLINE void bitonic_sort(Item* entries, int count, int length) {
  __syncthreads();
  for (int size = 2; size <= length; size *= 2) {
    for (int longest = size / 2; longest > 0; longest /= 8) {
      const int unit = max(longest / 4, 1), falling = size & (length - 1);
      for (int task = threadIdx.x; task < count / 8; task += blockDim.x) {
        const int first = 8 * task - 7 * (task & (unit - 1));
        Item own[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) own[i] = entries[slot_of(first + i * unit)];
#pragma unroll
        for (int stride = 4; stride > 0; stride /= 2) {
          if (stride > longest) continue;
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            const bool falls = (first + i * unit) & falling;
            if (i % (2 * stride) < stride)
              swap_if((own[i ^ stride] < own[i]) != falls, own[i], own[i ^ stride]);
          }
        }
#pragma unroll
        for (int i = 0; i < 8; ++i) entries[slot_of(first + i * unit)] = own[i];
      }
      __syncthreads();
    }
  }
}

/// For a few short rows, which would leave most of the GPU idle: each entry's place is the number
/// of those that come before it. A block places 32, and its warps share out the others. The entries
/// may be given, by an earlier selection.
template <class Problem, int Tile, class Params>
TENON_INLINE void sort_by_counting(const Params& p) {
  using Item = Entry<typename Problem::Key>;
  const Index length = p.word[0], blocks = (length + 31) / 32, row = over(blockIdx.x, blocks);
  const Item* given = global<Item>(p.word[1]) + row * length;
  const auto fetch = [&](Index at, Item& entry) {
    const Index real = least(at, length - 1);
    const auto key = p.word[1] != 0 ? given[real].key : key_at<Problem>(p, row * length + real);
    entry.key = at < length ? key : Item::last().key;
    entry.position = at >= length ? ~0u : p.word[1] != 0 ? given[real].position : uint32(at);
  };
  const int lane = threadIdx.x % 32;
  Item* others = dynamic_shared<Item>() + threadIdx.x / 32 * Tile;
  __shared__ uint32 places[32];
  if (threadIdx.x < 32) places[lane] = 0;
  __syncthreads();
  wait_for_earlier_kernels();
  Item own;
  fetch(within(blockIdx.x, blocks) * 32 + lane, own);
  uint32 before = 0;
  for (Index start = threadIdx.x / 32 * Tile; start < length; start += blockDim.x / 32 * Tile) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Tile; i += 32) fetch(start + i + lane, others[i + lane]);
    __syncwarp();
#pragma unroll 16
    for (int i = 0; i < Tile; ++i) before += others[i] < own;
  }
  atomicAdd(places + lane, before);
  __syncthreads();
  if (threadIdx.x < 32 && places[lane] < Problem::kept(p))
    Problem::output(p)[row * Problem::kept(p) + places[lane]] = own.position;
}

/// A block takes `count` entries: a few rows, each padded to 2^`shift`.
template <class Problem, class Params>
TENON_INLINE void sort_in_block(const Params& p) {
  using Item = decltype(short_entry<Problem>(0, 0));
  const int count = p.word[0], shift = p.word[1];
  const Index rows = Problem::rows(p), length = Problem::length(p), kept = Problem::kept(p);
  const Index first = Index(blockIdx.x) * (count >> shift);
  Item* entries = dynamic_shared<Item>();
  wait_for_earlier_kernels();
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const Index row = first + (i >> shift), at = i & ((1 << shift) - 1);
    const bool is_real = row < rows && at < length;
    entries[slot_of(i)] =
        short_entry<Problem>(is_real ? key_at<Problem>(p, row * length + at) : Problem::last_key,
                             is_real ? at : no_position);
  }
  bitonic_sort(entries, count, 1 << shift);
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const Index row = first + (i >> shift), at = i & ((1 << shift) - 1);
    if (row < rows && at < kept)
      Problem::output(p)[row * kept + at] = position_in(entries[slot_of(i)]);
  }
}

constexpr int radix = 256;

/// One block's span of a row, in one pass of a radix sort. The first pass takes the lowest 8 bits
/// and finds those in which a row's keys differ. Each later one starts at the next of these, and
/// has nothing to do if there is none.
template <class Key>
struct RadixPass {
  int pass;
  Index length, spans, row, span, start, end;
  /// For each span: how often each digit occurs, and the bits that differ.
  uint32* counts;
  Key* varying;
  int shift = 0;
  bool is_needed = true, is_last = false;

  template <class Params>
  TENON_INLINE explicit RadixPass(const Params& p)
      : pass(p.word[0]),
        length(p.word[1]),
        spans(p.word[2]),
        row(over(blockIdx.x, spans)),
        span(within(blockIdx.x, spans)),
        start(span * Index(p.word[3])),
        end(least(length, start + Index(p.word[3]))),
        counts(global<uint32>(p.word[4]) + row * spans * radix),
        varying(global<Key>(p.word[5]) + row * spans) {}

  /// Bits outside `significant` are ignored.
  TENON_INLINE void find_digit(Key significant) {
    Key bits = 0;
    for (int other = threadIdx.x % 32; other < spans; other += 32) bits |= varying[other];
    bits = in_any_lane(bits) & significant;
    for (int earlier = 0; earlier < pass && is_needed; ++earlier) {
      is_needed = (bits >>= 8) != 0;
      const int equal = is_needed ? __ffsll(int64(bits)) - 1 : 0;
      bits >>= equal;
      shift += 8 + equal;
    }
    is_last = bits >> 8 == 0;
  }

  TENON_INLINE uint32 digit(Key key) const { return uint32(key >> shift) % radix; }

  TENON_INLINE static Key in_any_lane(Key bits) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
      bits |= __shfl_xor_sync(~0u, bits, distance);
    return bits;
  }
};

/// Counts the digits of a span. The first pass also computes the keys.
template <class Problem, int Steps, class Params>
TENON_INLINE void radix_count(const Params& p) {
  using Key = typename Problem::Key;
  RadixPass<Key> self(p);
  Key* keys = global<Key>(p.word[7]) + self.row * self.length;
  uint32* counts = dynamic_shared<uint32>();
  __shared__ Key differences[32];
  if (threadIdx.x < radix) counts[threadIdx.x] = 0;
  __syncthreads();
  wait_for_earlier_kernels();
  if (self.pass > 0) self.find_digit(p.word[6]);
  if (!self.is_needed) return;
  const Key any = self.pass > 0 ? 0 : key_at<Problem>(p, self.row * self.length);
  Key differing = 0;
  for (Index tile = self.start + threadIdx.x; tile < self.end; tile += blockDim.x * Steps) {
    const auto at = [&](int i) { return least(tile + Index(i * blockDim.x), self.end - 1); };
    const auto computed = [&](int i) { return key_at<Problem>(p, self.row * self.length + at(i)); };
    Lanes<Key, Steps> own;
    if (self.pass > 0)
      own = each<Key, Steps>([&](int i) { return keys[at(i)]; });
    else
      own = each<Key, Steps>(computed);
#pragma unroll
    for (int i = 0; i < Steps; ++i) {
      if (tile + Index(i * blockDim.x) >= self.end) break;
      if (self.pass == 0) keys[at(i)] = own[i];
      differing |= own[i] ^ any;
      atomicAdd(counts + self.digit(own[i]), 1u);
    }
  }
  differing = self.in_any_lane(differing);
  if (threadIdx.x % 32 == 0) differences[threadIdx.x / 32] = differing;
  __syncthreads();
  if (threadIdx.x < radix) self.counts[self.span * radix + threadIdx.x] = counts[threadIdx.x];
  if (self.pass > 0 || threadIdx.x >= 32) return;
  differing = self.in_any_lane(threadIdx.x < blockDim.x / 32 ? differences[threadIdx.x] : 0);
  if (threadIdx.x == 0) self.varying[self.span] = differing;
}

/// Where the span's first key with the digit `threadIdx.x` goes. `sums` has 2 * radix words.
template <class Key>
TENON_INLINE uint32 first_place(const RadixPass<Key>& self, uint32* sums, uint32* totals) {
  constexpr int vectors = radix / 4;
  if (threadIdx.x < 2 * radix) sums[threadIdx.x] = 0;
  __syncthreads();
  const int first = threadIdx.x % vectors * 4;
  Lanes<uint32, 4> all{}, before{};
#pragma unroll 8
  for (int span = threadIdx.x / vectors; span < self.spans; span += blockDim.x / vectors) {
    const auto counts = load<4>(self.counts + span * radix + first);
#pragma unroll
    for (int i = 0; i < 4; ++i) all[i] += counts[i], before[i] += span < self.span ? counts[i] : 0;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    atomicAdd(sums + first + i, all[i]);
    atomicAdd(sums + radix + first + i, before[i]);
  }
  __syncthreads();
  const bool has_digit = threadIdx.x < radix;
  const uint32 earlier = has_digit ? sums[radix + threadIdx.x] : 0;
  return earlier + block_prefix(has_digit ? sums[threadIdx.x] : 0, totals).before;
}

/// How many keys with this digit the warp has had before this one. `seen` is the warp's own.
TENON_INLINE uint32 rank_in_warp(uint32 digit, uint16* seen) {
  uint32 peers = ~0u;
#pragma unroll
  for (uint32 bit = 1; bit < radix; bit *= 2) {
    const uint32 ones = __ballot_sync(~0u, digit & bit);
    peers &= digit & bit ? ones : ~ones;
  }
  const uint32 earlier = seen[digit], rank = __popc(peers & ((1u << threadIdx.x % 32) - 1));
  __syncwarp();
  if (rank == 0) seen[digit] = earlier + __popc(peers);
  __syncwarp();
  return earlier + rank;
}

template <class Key, int Threads, int Steps>
struct RadixTile {
  Key keys[Threads * Steps];
  uint32 positions[Threads * Steps];
  uint16 seen[Threads / 32][radix];
  /// From a digit's place in the tile to its place in the row.
  uint32 offsets[radix];
};

/// Moves a span's keys and positions to their places. Each tile is first put in order in shared
/// memory, so that keys of one digit are written side by side.
template <class Problem, int Threads, int Steps, class Params>
TENON_INLINE void radix_move(const Params& p) {
  using Key = typename Problem::Key;
  RadixPass<Key> self(p);
  const Index origin = self.row * self.length, kept = p.word[11];
  const Key* keys = global<Key>(p.word[7]) + origin;
  const uint32* positions = global<uint32>(p.word[8]) + origin;
  auto& tile = *dynamic_shared<RadixTile<Key, Threads, Steps>>();
  __shared__ uint32 totals[32];
  const int warp = threadIdx.x / 32;
  wait_for_earlier_kernels();
  self.find_digit(p.word[6]);
  if (!self.is_needed) return;
  uint32 next = first_place(self, tile.positions, totals);
  for (Index start = self.start; start < self.end; start += Threads * Steps) {
    const auto at = [&](int i) {
      return start + (warp * Steps + i) * 32 + Index(threadIdx.x % 32);
    };
    // Those past the end have the last digit, and so come last.
    const auto own =
        each<Key, Steps>([&](int i) { return at(i) < self.end ? keys[at(i)] : ~Key(0); });
    const auto from = each<uint32, Steps>(
        [&](int i) { return self.pass > 0 && at(i) < self.end ? positions[at(i)] : at(i); });
    for (int digit = threadIdx.x % 32; digit < radix; digit += 32) tile.seen[warp][digit] = 0;
    __syncwarp();
    const auto digit = [&](int i) { return at(i) < self.end ? self.digit(own[i]) : radix - 1; };
    const auto ranks =
        each<uint32, Steps>([&](int i) { return rank_in_warp(digit(i), tile.seen[warp]); });
    __syncthreads();
    const auto counts = each<uint32, Threads / 32>(
        [&](int other) { return threadIdx.x < radix ? tile.seen[other][threadIdx.x] : 0; });
    uint32 count = 0;
#pragma unroll
    for (int other = 0; other < Threads / 32; ++other) count += counts[other];
    uint32 place = block_prefix(count, totals).before;
    if (threadIdx.x < radix) {
      tile.offsets[threadIdx.x] = next - place;
      next += count;
#pragma unroll
      for (int other = 0; other < Threads / 32; place += counts[other++])
        tile.seen[other][threadIdx.x] = place;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Steps; ++i) {
      const uint32 slot = tile.seen[warp][digit(i)] + ranks[i];
      tile.keys[slot] = own[i];
      tile.positions[slot] = from[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Steps; ++i) {
      const uint32 slot = i * Threads + threadIdx.x;
      if (start + Index(slot) >= self.end) break;
      const Index to = uint32(tile.offsets[self.digit(tile.keys[slot])] + slot);
      if (!self.is_last) {
        global<Key>(p.word[9])[origin + to] = tile.keys[slot];
        global<uint32>(p.word[10])[origin + to] = tile.positions[slot];
      } else if (to < kept) {
        global<int64>(p.word[12])[self.row * kept + to] = tile.positions[slot];
      }
    }
  }
}

}  // namespace tenon
