// The primitives that nothing is fused with. Each names its arguments at its start.
#pragma once

#include "scalar.cuh"

namespace tenon {

/// Replaces the integer of 32 or 64 bits at `address` by what `change` makes of it.
template <class T, class Change>
TENON_INLINE void change_atomically(uint64 address, Change change) {
  using Word = decltype(op::wrapping(T()));
  static_assert(sizeof(Word) == sizeof(T));
  Word* word = global<Word>(address);
  Word found = *word;
  Word seen;
  do {
    seen = found;
    found = atomicCAS(word, seen, Word(change(T(seen))));
  } while (found != seen);
}

/// Finds the last update of each row. The first pass names any of them, and the second the last.
template <class Problem, class Params>
TENON_INLINE void find_last_updates(const Params& p) {
  const Index count = p.word[0], height = p.word[1];
  wait_for_earlier_kernels();
  if (thread_number() >= count) return;
  const int64 row = global<int64>(p.word[3])[thread_number()];
  if (row < 0 || row >= height) return;
  uint64* last = global<uint64>(p.word[4]) + row;
  if (p.word[2] == 0)
    *last = thread_number();
  else if (*last < thread_number())
    atomicMax(last, uint64(thread_number()));
}

/// One thread for each element of the updates. The result holds x already. Updates of one row take
/// effect in their order, so that every run gives the same bits. For that, `order` is the last
/// update of each row if they replace, and all updates sorted by row if the order decides their
/// rounding.
template <class Problem, class Params>
TENON_INLINE void scatter(const Params& p) {
  using T = typename Problem::Element;
  const Index count = p.word[0], width = p.word[1], height = p.word[2];
  const int64* rows = global<int64>(p.word[3]);
  const T* updates = global<T>(p.word[4]);
  const int64* order = global<int64>(p.word[6]);
  wait_for_earlier_kernels();
  const Index position = thread_number();
  if (position >= count) return;
  const Index update = over(position, width), column = within(position, width);
  const int64 row = rows[Problem::sorted ? order[update] : update];
  if (row < 0 || row >= height) return Problem::fault(p).raise();
  const uint64 target = p.word[5] + (row * width + column) * sizeof(T);
  if constexpr (Problem::replaces) {
    if (p.word[6] == 0 || order[row] == update) *global<T>(target) = updates[position];
  } else if constexpr (Problem::sorted) {
    if (update > 0 && rows[order[update - 1]] == row) return;
    Register<T> total = unpack(*global<T>(target));
    for (Index next = update; next * width < count && rows[order[next]] == row; ++next)
      total = Problem::combine(total, unpack(updates[order[next] * width + column]));
    *global<T>(target) = pack<T>(total);
  } else {
    change_atomically<T>(
        target, [&](Register<T> old) { return Problem::combine(old, unpack(updates[position])); });
  }
}

/// One block for each row, which it walks in strides of its own size.
template <class Problem, class Params>
TENON_INLINE void scan(const Params& p) {
  using T = typename Problem::Element;
  const Index length = p.word[0];
  const T* row = global<T>(p.word[1]) + blockIdx.x * length;
  T* result = global<T>(p.word[2]) + blockIdx.x * length;
  __shared__ T totals[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto scan_warp = [&](T value) {
    for (int distance = 1; distance < 32; distance *= 2) {
      const T earlier = __shfl_up_sync(~0u, value, distance);
      if (lane >= distance) value = Problem::combine(earlier, value);
    }
    return value;
  };
  wait_for_earlier_kernels();
  T carried = Problem::identity;
  for (Index start = 0; start < length; start += blockDim.x) {
    const Index position = start + threadIdx.x;
    const T value = scan_warp(position < length ? row[position] : T(Problem::identity));
    if (lane == 31) totals[warp] = value;
    __syncthreads();
    const T warps = scan_warp(lane < blockDim.x / 32 ? totals[lane] : T(Problem::identity));
    const T before = __shfl_sync(~0u, warps, (warp + 31) % 32);
    if (position < length)
      result[position] =
          Problem::combine(warp == 0 ? carried : Problem::combine(carried, before), value);
    carried = Problem::combine(carried, __shfl_sync(~0u, warps, 31));
    __syncthreads();
  }
}

/// One pass of a merge sort, in which each element finds its own place. The first pass has runs of
/// 0, and counts within groups of `Group`; each later one merges pairs of sorted runs.
template <class Problem, int Group, class Params>
TENON_INLINE void sort(const Params& p) {
  const Index count = p.word[0], length = p.word[1], run = p.word[2];
  wait_for_earlier_kernels();
  if (thread_number() >= count) return;
  const Index at = within(thread_number(), length);
  const auto* keys = global<typename Problem::Key>(p.word[3]) + (thread_number() - at);
  const int64* from = global<int64>(p.word[4]) + (thread_number() - at);
  int64* to = global<int64>(p.word[5]) + (thread_number() - at);
  const Index mine = run == 0 ? at : Index(from[at]);
  const auto key = unpack(keys[mine]);
  const auto precedes = [&](Index other) {
    const auto a = Problem::descending ? key : unpack(keys[other]);
    const auto b = Problem::descending ? unpack(keys[other]) : key;
    if (a == b || (a != a && b != b)) return other < mine;
    return a < b || b != b;
  };
  if (run == 0) {
    const Index first = at / Group * Group;
    Index place = first;
    for (Index other = first; other < least(first + Group, length); ++other)
      place += precedes(other);
    to[place] = mine;
    return;
  }
  const Index own = over(at, run) * run;
  const Index partner = (over(at, run) ^ 1) * run;
  Index low = partner;
  for (Index high = least(partner + run, length); low < high;) {
    const Index middle = low + (high - low) / 2;
    if (precedes(Index(from[middle])))
      low = middle + 1;
    else
      high = middle;
  }
  to[least(own, partner) + (at - own) + (low - partner)] = mine;
}

/// One block for each row. Each box that is kept strikes out the later ones, in parallel.
template <class Problem, class Params>
TENON_INLINE void suppress(const Params& p) {
  const Index length = p.word[0];
  const float4* boxes = global<float4>(p.word[1]) + blockIdx.x * length;
  const uint8* eligible = global<uint8>(p.word[2]) + blockIdx.x * length;
  uint8* kept = global<uint8>(p.word[5]) + blockIdx.x * length;
  wait_for_earlier_kernels();
  const float threshold = *global<float>(p.word[3]);
  int64 room = *global<int64>(p.word[4]);
  for (Index i = threadIdx.x; i < length; i += blockDim.x) kept[i] = room > 0 && eligible[i] != 0;
  __syncthreads();
  // Separate roundings, as on the CPU, so that both devices keep the same boxes.
  const auto area = [](const float4& box) { return __fmul_rn(box.z - box.x, box.w - box.y); };
  for (Index i = 0; i < length && room > 0; ++i) {
    if (kept[i] == 0) continue;
    --room;
    const float4 a = boxes[i];
    for (Index later = i + 1 + threadIdx.x; later < length; later += blockDim.x) {
      const float4 b = boxes[later];
      const float4 both{fmaxf(a.x, b.x), fmaxf(a.y, b.y), fminf(a.z, b.z), fminf(a.w, b.w)};
      if (room == 0 || (both.z > both.x && both.w > both.y &&
                        area(both) / (area(a) + area(b) - area(both)) > threshold))
        kept[later] = 0;
    }
    __syncthreads();
  }
}

}  // namespace tenon
