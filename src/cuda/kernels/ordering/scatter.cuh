// A scatter of few updates copies x, and then changes the rows that are named. One of many is
// `dense`: a table says which updates each row has, and the result is written once, in order.
// Updates of one row are combined in a fixed order, so that every run gives the same bits.
//
// The first word of each launch is that table, and the second has the updates' rows in sorted
// order.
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

/// Copies x unless the scatter is dense, clears the table, and lists the sorted rows.
template <class Problem, int Steps, class Params>
TENON_INLINE void scatter_start(const Params& p) {
  constexpr int width = Problem::copied_width;
  const int64 size = Problem::height(p) * Problem::columns(p);
  const auto at = [&](int step) {
    return ((int64(blockIdx.x) * Steps + step) * blockDim.x + threadIdx.x) * width;
  };
  wait_for_earlier_kernels();
  if (!Problem::is_dense && at(0) < size) {
    decltype(Problem::copied(p, 0)) values[Steps];
#pragma unroll
    for (int step = 0; step < Steps; ++step)
      values[step] = Problem::copied(p, least(at(step), size - width));
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (at(step) < size) store(Problem::output(p) + at(step), values[step]);
    }
  }
  const Index number = thread_number();
  if (Problem::is_dense && number < Problem::height(p)) {
    constexpr int words = Problem::replaces ? 1 : 2;
    store(global<uint32>(p.word[0]) + words * number, Lanes<uint32, words>{});
  }
  if (number >= Problem::count(p)) return;
  if constexpr (!Problem::replaces) {
    global<Index>(p.word[1])[number] = named_row<Problem>(p, Problem::order(p)[number]);
  } else if (!Problem::is_dense && p.word[0] != 0) {
    if (const Index row = named_row<Problem>(p, number); row >= 0)
      global<uint32>(p.word[0])[row] = 0;
  }
}

/// Gives each named row the end of its updates: of all if they replace it, and else of its sorted
/// run, after the start of that.
template <class Problem, class Params>
TENON_INLINE void find_updates(const Params& p) {
  uint32* table = global<uint32>(p.word[0]);
  wait_for_earlier_kernels();
  if (thread_number() >= Problem::count(p)) return;
  // From the back, so that most updates of a busy row see that they have lost.
  const Index end = Problem::count(p) - thread_number();
  if constexpr (Problem::replaces) {
    const Index row = named_row<Problem>(p, end - 1);
    if (row >= 0 && __ldcg(table + row) < end) atomicMax(table + row, uint32(end));
  } else {
    const Index* rows = global<Index>(p.word[1]);
    const Index row = rows[end - 1];
    if (row < 0) return;
    if (end == 1 || rows[end - 2] != row) table[2 * row] = end - 1;
    if (end == Problem::count(p) || rows[end] != row) table[2 * row + 1] = end;
  }
}

/// A thread takes `Steps` vectors: of the result if the scatter is dense, and else of the updates.
template <class Problem, int Steps, class Params>
TENON_INLINE void scatter_replace(const Params& p) {
  constexpr int width = Problem::width;
  const Index columns = Problem::columns(p);
  const Index size = (Problem::is_dense ? Problem::height(p) : Problem::count(p)) * columns;
  const Index first = (Index(blockIdx.x) * Steps * blockDim.x + threadIdx.x) * width;
  // Past the end, a thread repeats its first step.
  const auto at = [&](int step) {
    const Index position = first + step * Index(blockDim.x) * width;
    return position < size ? position : first;
  };
  const auto row = [&](int step) { return over(at(step), columns); };
  const auto column = [&](int step) { return within(at(step), columns); };
  const uint32* ends = global<uint32>(p.word[0]);
  wait_for_earlier_kernels();
  if (first >= size) return;
  decltype(Problem::updates(p, 0)) values[Steps];
  if constexpr (Problem::is_dense) {
    const auto last = each<Index, Steps>([&](int step) { return Index(ends[row(step)]) - 1; });
    // An update is read in any case, so that no branch keeps the loads apart.
#pragma unroll
    for (int step = 0; step < Steps; ++step)
      values[step] = Problem::updates(p, max(last[step], Index(0)) * columns + column(step));
    bool has_gap = false;
#pragma unroll
    for (int step = 0; step < Steps; ++step) has_gap |= last[step] < 0;
#pragma unroll
    for (int step = 0; step < Steps && has_gap; ++step) {
      const auto old = Problem::input(p, at(step));
#pragma unroll
      for (int i = 0; i < width; ++i) values[step][i] = last[step] < 0 ? old[i] : values[step][i];
    }
#pragma unroll
    for (int step = 0; step < Steps; ++step) store(Problem::output(p) + at(step), values[step]);
  } else {
#pragma unroll
    for (int step = 0; step < Steps; ++step) values[step] = Problem::updates(p, at(step));
    const auto rows =
        each<Index, Steps>([&](int step) { return named_row<Problem>(p, row(step)); });
    const auto wins = each<bool, Steps>([&](int step) {
      return rows[step] >= 0 && (p.word[0] == 0 || ends[rows[step]] == row(step) + 1);
    });
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (wins[step]) store(Problem::output(p) + rows[step] * columns + column(step), values[step]);
    }
  }
}

/// A thread's `Steps` vectors of columns of the updates, in sorted order. So that no thread has a
/// long walk, each aligned run of 2^Fan updates that all name one row has a subtotal, and so has
/// each such run of subtotals, up to some level.
template <class Problem, int Fan, int Steps, class Params>
struct SortedUpdates {
  using T = Register<typename Problem::Element>;
  static constexpr int width = Problem::width;
  using Values = Lanes<T, Steps * width>;

  const Params& p;
  const Index* rows = global<Index>(p.word[1]);
  Index count = Problem::count(p), columns = Problem::columns(p);
  /// The threads that share a row.
  Index team = (columns / width + Steps - 1) / Steps;
  Index task = over(thread_number(), team), member = within(thread_number(), team);

  TENON_INLINE Index column(int step) const { return (step * team + member) * width; }

  /// `read` gives the vector at a column.
  template <class Read>
  TENON_INLINE Values gather(Read read) const {
    Values values;
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      const auto vector = read(least(column(step), columns - width));
#pragma unroll
      for (int i = 0; i < width; ++i) values[step * width + i] = vector[i];
    }
    return values;
  }

  template <class Stored>
  TENON_INLINE void write(Stored* row, const Values& values) const {
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      if (column(step) < columns)
        store(row + column(step), each<T, width>([&](int i) { return values[step * width + i]; }));
    }
  }

  TENON_INLINE T* subtotal(int level, Index run) const {
#pragma unroll 1
    for (int lower = 1; lower < level; ++lower) run += count >> Fan * lower;
    return global<T>(p.word[2]) + run * columns;
  }

  TENON_INLINE Values update(Index at) const {
    const Index start = Index(Problem::order(p)[at]) * columns;
    return gather([&](Index column) { return Problem::updates(p, start + column); });
  }

  /// Level 0 has the updates themselves.
  TENON_INLINE Values part(int level, Index at) const {
    Values values;
    if (level == 0)
      values = update(at);
    else
      values = gather([&](Index column) { return load<width>(subtotal(level, at) + column); });
    return values;
  }

  /// Adds the parts of a level from `at` up to `end`. Several loads are in flight at once.
  TENON_INLINE void join(Values& total, int level, Index at, Index end) const {
    constexpr int batch = 4;
    const auto add = [&](const Values& more) {
      total = each<T, Steps * width>([&](int i) { return Problem::combine(total[i], more[i]); });
    };
#pragma unroll 4
    for (; level > 0 && at < end; ++at) add(part(level, at));
#pragma unroll 1
    for (; at < end; at += batch) {
      Values values[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) values[i] = update(least(at + i, end - 1));
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (at + i < end) add(values[i]);
      }
    }
  }

  /// Where the run of one row's updates ends that starts at `at`.
  TENON_INLINE Index end_of_run(Index at) const {
    const Index row = rows[at];
    const auto continues = [&](Index step) { return step < count - at && rows[at + step] == row; };
    Index step = 1;
    for (; continues(step); step *= 2) at += step;
    while ((step /= 2) > 0) at += continues(step) ? step : 0;
    return at + 1;
  }
};

template <class Problem, int Fan, int Steps, class Params>
TENON_INLINE void scatter_subtotals(const Params& p) {
  const SortedUpdates<Problem, Fan, Steps, Params> self{p};
  const int level = p.word[3], shift = Fan * level;
  wait_for_earlier_kernels();
  if (self.task >= self.count >> shift ||
      self.rows[self.task << shift] != self.rows[((self.task + 1) << shift) - 1])
    return;
  auto total = self.part(level - 1, self.task << Fan);
  self.join(total, level - 1, (self.task << Fan) + 1, (self.task + 1) << Fan);
  self.write(self.subtotal(level, self.task), total);
}

/// A team takes a row of the result if the scatter is dense, and else an update that starts a run.
template <class Problem, int Fan, int Steps, class Params>
TENON_INLINE void scatter_combine(const Params& p) {
  const SortedUpdates<Problem, Fan, Steps, Params> self{p};
  const int levels = p.word[3];
  wait_for_earlier_kernels();
  Index row = self.task, at = self.task, end;
  if constexpr (Problem::is_dense) {
    if (row >= Problem::height(p)) return;
    const auto bounds = load<2>(global<uint32>(p.word[0]) + 2 * row);
    at = bounds[0], end = bounds[1];
  } else {
    if (at >= self.count) return;
    row = self.rows[at];
    if (row < 0 || (at > 0 && self.rows[at - 1] == row)) return;
    end = self.end_of_run(at);
  }
  auto total =
      self.gather([&](Index column) { return Problem::input(p, row * self.columns + column); });
  while (at < end) {
    const auto size = [](int level) { return int64(1) << Fan * level; };
    int level = 0;
    while (level < levels && (at & (size(level + 1) - 1)) == 0 && size(level + 1) <= end - at)
      ++level;
    // Up to where the next level may take over.
    const Index first = at >> Fan * level;
    const Index last = least(end >> Fan * level, (first | ((1 << Fan) - 1)) + 1);
    self.join(total, level, first, last);
    at = last << Fan * level;
  }
  self.write(Problem::output(p) + row * self.columns, total);
}

}  // namespace tenon
