#pragma once

#include "scalar.cuh"

namespace tenon {

/// A cache as [rows, positions, width], where `rows_per_start` rows start at one position.
struct CacheShape {
  Index rows, rows_per_start, old_length, length, added, width;
};

/// The first blocks compute the fresh elements and store them. The others copy the rest of the
/// cache, unless it is updated in place.
template <class Problem, class Params>
TENON_INLINE void update(const Params& p) {
  constexpr int lanes = Problem::width;
  using Vector = Packed<typename Problem::Element, lanes>;
  const CacheShape size = Problem::shape(p);
  const Index fresh_count = size.rows * size.added * size.width;
  const Index fresh_blocks = (fresh_count / lanes + blockDim.x - 1) / blockDim.x;
  const bool is_in_place = Problem::cache(p) == Problem::output(p);
  // One block always waits, so that this kernel does not end before the earlier ones.
  if (is_in_place && blockIdx.x >= fresh_blocks && blockIdx.x > 0) return;
  wait_for_earlier_kernels(p);
  const auto start_of = [&](Index row) {
    return Problem::starts(p)[over(row, size.rows_per_start)];
  };
  if (blockIdx.x < fresh_blocks) {
    const Index position = thread_number() * lanes, row_size = size.added * size.width;
    if (position >= fresh_count) return;
    const Index row = over(position, row_size);
    const int64 start = start_of(row);
    const auto fresh = Problem::fresh(p, position);
    if (start < 0 || start > size.length - size.added) return Problem::fault(p).raise();
    return store(Problem::output(p) +
                     ((row * size.length + Index(start)) * size.width + within(position, row_size)),
                 fresh);
  }
  if (is_in_place) return;
  const Index row_size = size.length * size.width;
#pragma unroll 4
  for (Index at = (thread_number() - fresh_blocks * blockDim.x) * lanes; at < size.rows * row_size;
       at += (gridDim.x - fresh_blocks) * blockDim.x * lanes) {
    const Index row = over(at, row_size), offset = within(at, row_size);
    const Index position = over(offset, size.width);
    const int64 start = start_of(row);
    if (position >= start && position - size.added < start) continue;
    Vector kept = {};
    if (position < size.old_length && (!Problem::appends || position < start))
      kept = *reinterpret_cast<const Vector*>(Problem::cache(p) +
                                              (row * size.old_length * size.width + offset));
    *reinterpret_cast<Vector*>(Problem::output(p) + at) = kept;
  }
}

}  // namespace tenon
