#pragma once

#include "scalar.cuh"

namespace tenon {

/// A cache as [rows, positions, width], where `rows_per_start` rows start at one position.
struct CacheShape {
  Index rows, rows_per_start, old_length, length, added, width;
};

/// One row of the cache that `Update` writes. Offsets count from the row's start.
template <class Update, class Params>
struct CacheRow {
  const Params& p;
  const Index row;
  const CacheShape size = Update::shape(p);
  const int64 start = Update::starts(p)[over(row, size.rows_per_start)];

  /// Computes and stores a vector of the fresh elements, and gives it.
  TENON_INLINE auto add(Index offset) const {
    const auto fresh = Update::fresh(p, row * size.added * size.width + offset);
    if (start < 0 || start > size.length - size.added)
      Update::fault(p).raise();
    else
      store(Update::output(p) + ((row * size.length + Index(start)) * size.width + offset), fresh);
    return fresh;
  }

  /// Carries a vector over into a cache that is not updated in place, unless it is a fresh one.
  TENON_INLINE void keep(Index offset) const {
    using Vector = Packed<typename Update::Element, Update::width>;
    const Index position = over(offset, size.width);
    if (position >= start && position - size.added < start) return;
    auto* const to = Update::output(p) + (row * size.length * size.width + offset);
    const auto* const from = Update::cache(p) + (row * size.old_length * size.width + offset);
    // Two stores, because NVRTC 13.0 hangs on a choice between two structs.
    if (position < size.old_length && (!Update::appends || position < start))
      *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(from);
    else
      *reinterpret_cast<Vector*>(to) = {};
  }
};

/// The first blocks compute the fresh elements and store them. The others copy the rest of the
/// cache, unless it is updated in place.
template <class Problem, class Params>
TENON_INLINE void update(const Params& p) {
  using Row = CacheRow<Problem, Params>;
  constexpr int lanes = Problem::width;
  const CacheShape size = Problem::shape(p);
  const Index fresh_count = size.rows * size.added * size.width;
  const Index fresh_blocks = (fresh_count / lanes + blockDim.x - 1) / blockDim.x;
  const bool is_in_place = Problem::cache(p) == Problem::output(p);
  // One block always waits, so that this kernel does not end before the earlier ones.
  if (is_in_place && blockIdx.x >= fresh_blocks && blockIdx.x > 0) return;
  wait_for_earlier_kernels(p);
  if (blockIdx.x < fresh_blocks) {
    const Index position = thread_number() * lanes, row_size = size.added * size.width;
    if (position < fresh_count) Row{p, over(position, row_size)}.add(within(position, row_size));
    return;
  }
  if (is_in_place) return;
  const Index row_size = size.length * size.width;
#pragma unroll 4
  for (Index at = (thread_number() - fresh_blocks * blockDim.x) * lanes; at < size.rows * row_size;
       at += (gridDim.x - fresh_blocks) * blockDim.x * lanes)
    Row{p, over(at, row_size)}.keep(within(at, row_size));
}

}  // namespace tenon
