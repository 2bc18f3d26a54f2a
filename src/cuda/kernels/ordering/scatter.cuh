// A scatter copies x and then changes the rows that are named, a vector at a time. Updates of one
// row are combined in a fixed order, so that every run gives the same bits.
#pragma once

#include "scalar.cuh"

namespace tenon {

/// The row that an update names, or -1 if there is no such row.
template <class Problem, class Params>
TENON_INLINE Index named_row(const Params& p, Index update) {
  const int64 row = Problem::row(p, update)[0];
  if (row >= 0 && row < Problem::height(p)) return row;
  Problem::fault(p).raise();
  return -1;
}

/// Copies x, and prepares a table: of the rows in sorted order if updates are combined, and else of
/// each named row's last update, which is 0 for now.
template <class Problem, int Steps, class Params>
TENON_INLINE void scatter_start(const Params& p) {
  constexpr int width = Problem::copied_width;
  const int64 size = Problem::height(p) * Problem::columns(p);
  const auto at = [&](int step) {
    return ((int64(blockIdx.x) * Steps + step) * blockDim.x + threadIdx.x) * width;
  };
  wait_for_earlier_kernels();
  if (at(0) < size) {
    decltype(Problem::input(p, 0)) values[Steps];
#pragma unroll
    for (int step = 0; step < Steps; ++step)
      values[step] = Problem::input(p, least(at(step), size - width));
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (at(step) < size) store(Problem::output(p) + at(step), values[step]);
    }
  }
  if (p.word[0] == 0 || thread_number() >= Problem::count(p)) return;
  if constexpr (Problem::replaces) {
    const Index row = named_row<Problem>(p, thread_number());
    if (row >= 0) global<uint32>(p.word[0])[row] = 0;
  } else {
    global<Index>(p.word[0])[thread_number()] =
        named_row<Problem>(p, Problem::order(p)[thread_number()]);
  }
}

template <class Problem, class Params>
TENON_INLINE void find_last_updates(const Params& p) {
  wait_for_earlier_kernels();
  if (thread_number() >= Problem::count(p)) return;
  // From the back, so that most updates of a busy row see that they have lost.
  const uint32 update = Problem::count(p) - 1 - thread_number();
  const Index row = named_row<Problem>(p, update);
  uint32* last = global<uint32>(p.word[0]);
  if (row >= 0 && __ldcg(last + row) < update) atomicMax(last + row, update);
}

template <class Problem, int Steps, class Params>
TENON_INLINE void scatter_replace(const Params& p) {
  constexpr int width = Problem::width;
  const Index columns = Problem::columns(p), size = Problem::count(p) * columns;
  const Index first = (Index(blockIdx.x) * Steps * blockDim.x + threadIdx.x) * width;
  // Past the end, a thread repeats its first step.
  const auto at = [&](int step) {
    const Index position = first + step * Index(blockDim.x) * width;
    return position < size ? position : first;
  };
  wait_for_earlier_kernels();
  if (first >= size) return;
  decltype(Problem::updates(p, 0)) values[Steps];
#pragma unroll
  for (int step = 0; step < Steps; ++step) values[step] = Problem::updates(p, at(step));
  const auto rows =
      each<Index, Steps>([&](int step) { return named_row<Problem>(p, over(at(step), columns)); });
  const auto wins = each<bool, Steps>([&](int step) {
    return rows[step] >= 0 &&
           (p.word[0] == 0 || global<uint32>(p.word[0])[rows[step]] == over(at(step), columns));
  });
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
    if (wins[step])
      store(Problem::output(p) + rows[step] * columns + within(at(step), columns), values[step]);
  }
}

/// One vector of columns of the updates, in sorted order. So that no thread has a long walk, each
/// aligned run of 2^Fan updates that all name one row has a subtotal, and so has each such run of
/// subtotals, up to some level.
template <class Problem, int Fan, class Params>
struct SortedUpdates {
  using T = Register<typename Problem::Element>;
  static constexpr int width = Problem::width;
  using Vector = Lanes<T, width>;

  const Params& p;
  const Index* rows = global<Index>(p.word[0]);
  Index count = Problem::count(p), columns = Problem::columns(p);
  Index task = over(thread_number(), columns / width);
  Index column = within(thread_number(), columns / width) * width;

  TENON_INLINE Vector update(Index at) const {
    return Problem::updates(p, Index(Problem::order(p)[at]) * columns + column);
  }

  TENON_INLINE T* subtotal(int level, Index run) const {
    for (int lower = 1; lower < level; ++lower) run += count >> Fan * lower;
    return global<T>(p.word[1]) + run * columns + column;
  }

  /// Whether a run that has a subtotal starts there.
  TENON_INLINE bool starts_run(int level, Index at) const {
    const Index last = at | ((Index(1) << Fan * level) - 1);
    return last - at + 1 == Index(1) << Fan * level && last < count && rows[at] >= 0 &&
           rows[at] == rows[last];
  }

  TENON_INLINE static void join(Vector& total, const Vector& more) {
    total = each<T, width>([&](int i) { return Problem::combine(total[i], more[i]); });
  }
};

template <class Problem, int Fan, class Params>
TENON_INLINE void scatter_subtotals(const Params& p) {
  const SortedUpdates<Problem, Fan, Params> self{p};
  const int level = p.word[2];
  wait_for_earlier_kernels();
  if (self.task >= self.count >> Fan * level || !self.starts_run(level, self.task << Fan * level))
    return;
  const auto part = [&](Index at) {
    typename SortedUpdates<Problem, Fan, Params>::Vector values;
    if (level == 1)
      values = self.update(at);
    else
      values = load<Problem::width>(self.subtotal(level - 1, at));
    return values;
  };
  auto total = part(self.task << Fan);
#pragma unroll 4
  for (int i = 1; i < 1 << Fan; ++i) self.join(total, part((self.task << Fan) + i));
  store(self.subtotal(level, self.task), total);
}

/// A thread takes the rows whose first update is among its `Share`.
template <class Problem, int Fan, int Share, class Params>
TENON_INLINE void scatter_combine(const Params& p) {
  constexpr int batch = 4;
  using Updates = SortedUpdates<Problem, Fan, Params>;
  const Updates self{p};
  const int levels = p.word[2];
  const Index* rows = self.rows;
  wait_for_earlier_kernels();
  Index at = self.task * Share;
  const Index end = least(at + Share, self.count);
  while (at > 0 && at < end && rows[at] == rows[at - 1]) ++at;
  while (at < end) {
    const Index row = rows[at];
    if (row < 0) return;
    auto* target = Problem::output(p) + row * self.columns + self.column;
    typename Updates::Vector total = load<Problem::width>(target);
    do {
      int level = 0;
      while (level < levels && self.starts_run(level + 1, at)) ++level;
      if (level > 0) {
        self.join(total, load<Problem::width>(self.subtotal(level, at >> Fan * level)));
        at += Index(1) << Fan * level;
        continue;
      }
      // Several loads are in flight at once, and none passes the start of a run.
      const Index stop = least(self.count, (at | ((1 << Fan) - 1)) + 1);
      int taken = 1;
#pragma unroll
      for (int i = 1; i < batch; ++i) taken += at + i < stop && rows[at + i] == row;
      typename Updates::Vector values[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) values[i] = self.update(at + least(i, taken - 1));
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (i < taken) self.join(total, values[i]);
      }
      at += taken;
    } while (at < self.count && rows[at] == row);
    store(target, total);
  }
}

}  // namespace tenon
