// What is sorted and selected. An entry is an element's key and its position. No two of a row are
// equal, so any way to sort them is stable. Where it can be, an entry is one integer.
#pragma once

#include "block.cuh"

namespace tenon {

/// The values of one digit of a key.
constexpr int radix = 256;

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
    // A pair is converted four times as fast as one.
    if constexpr (is_half<T>)
      bits = pack_pair<T>(value, 0);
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
  return key_of<Problem>(Problem::element(p, position)[0]);
}

struct alignas(16) WideEntry {
  uint64 key, position;

  /// Member by member, as for Lanes.
  TENON_INLINE WideEntry& operator=(const WideEntry& other) {
    key = other.key, position = other.position;
    return *this;
  }
  TENON_INLINE bool operator<(const WideEntry& other) const {
    return (key < other.key) | ((key == other.key) & (uint32(position) < uint32(other.position)));
  }
};

template <class Problem>
TENON_INLINE typename Problem::Entry entry_of(typename Problem::Key key, uint32 position) {
  using Entry = typename Problem::Entry;
  if constexpr (same<Entry, WideEntry>)
    return {key, position};
  else
    return Entry(key) << 4 * sizeof(Entry) | position;
}

TENON_INLINE uint32 key_in(uint32 entry) { return entry >> 16; }
TENON_INLINE uint32 key_in(uint64 entry) { return entry >> 32; }
TENON_INLINE uint64 key_in(const WideEntry& entry) { return entry.key; }
TENON_INLINE uint32 position_in(uint32 entry) { return entry & 0xFFFF; }
TENON_INLINE uint32 position_in(uint64 entry) { return entry; }
TENON_INLINE uint32 position_in(const WideEntry& entry) { return entry.position; }

/// The entry, or else padding, which comes after all that are real.
template <class Problem>
TENON_INLINE auto entry_if(bool is_real, typename Problem::Key key, uint32 position) {
  constexpr uint32 last_position = sizeof(typename Problem::Entry) == 4 ? 0xFFFF : ~0u;
  return entry_of<Problem>(is_real ? key : Problem::last_key, is_real ? position : last_position);
}

template <class T>
TENON_INLINE void take_if(bool takes, T& own, const T& other) {
  if constexpr (same<T, WideEntry>)
    take_if(takes, own.key, other.key), take_if(takes, own.position, other.position);
  else
    own = takes ? other : own;
}

template <class T>
TENON_INLINE T from_lane_xor(const T& own, int mask) {
  if constexpr (same<T, WideEntry>)
    return {from_lane_xor(own.key, mask), from_lane_xor(uint32(own.position), mask)};
  else
    return __shfl_xor_sync(~0u, own, mask);
}

/// What a launch chooses among: the input, the entries that an earlier launch has passed on, or the
/// input's elements in the groups that it has passed on.
enum class Source { input, entries, groups };

/// One row of that. A launch's first words are its length, the earlier launch's entries, the
/// logarithm of a group's size, and where to pass entries on, unless they are the result.
template <class Problem, class Params>
struct Row {
  using Entry = typename Problem::Entry;
  static constexpr int width = Problem::source == Source::entries ? 1 : Problem::width;

  const Params& p;
  Index number;
  Index length = Problem::source == Source::input ? Problem::length(p) : Index(p.word[0]);

  /// `width` entries from `at` on, or padding if that is not before `end`.
  TENON_INLINE void read(Index at, Index end, Entry* entries) const {
    const Entry* given = global<Entry>(p.word[1]);
    const bool is_real = at < end;
    at = is_real ? at : 0;
    if constexpr (Problem::source == Source::entries) {
      const Entry& entry = given[number * length + at];
      *entries = entry_if<Problem>(is_real, key_in(entry), position_in(entry));
    } else {
      // The last group may reach past the end. It is filled up with entries that come last.
      bool exists = true;
      if constexpr (Problem::source == Source::groups) {
        const int shift = p.word[2];
        const Index group = position_in(given[number * Problem::kept(p) + (at >> shift)]);
        at = group << shift | (at & ((1 << shift) - 1));
        exists = at < Problem::length(p);
      }
      const auto values = Problem::input(p, number * Problem::length(p) + (exists ? at : 0));
#pragma unroll
      for (int i = 0; i < width; ++i) {
        const auto key = exists ? key_of<Problem>(values[i]) : Problem::last_key;
        entries[i] = entry_if<Problem>(is_real, key, at + i);
      }
    }
  }

  TENON_INLINE void write(Index rank, const Entry& entry) const {
    const Index at = number * Problem::kept(p) + rank;
    if (p.word[3] != 0) {
      global<Entry>(p.word[3])[at] = entry;
      return;
    }
    int64 result = position_in(entry);
    if constexpr (Problem::with_elements) {
      // A key has lost a zero's sign.
      using T = typename Problem::Element;
      const T element = pack<T>(Problem::element(p, number * Problem::length(p) + result)[0]);
      uint32 bits = 0;
      memcpy(&bits, &element, sizeof element);
      result = result << 32 | bits;
    }
    Problem::output(p)[at] = result;
  }
};

}  // namespace tenon
