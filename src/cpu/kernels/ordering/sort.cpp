#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/kernels/ordering/kernels.h"
#include "cpu/threads.h"

namespace tenon::cpu {
namespace {

/// Sorts one row by unsigned keys, which order as the elements are wanted.
template <class T>
struct RowSorter {
  using Key = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  static constexpr Key sign = Key{1} << (8 * sizeof(Key) - 1);
  static constexpr Key last_key = ~Key{0};

  struct Entry {
    Key key;
    std::uint32_t position;

    bool operator<(const Entry& other) const {
      return key != other.key ? key < other.key : position < other.position;
    }
  };

  const T* row;
  std::int64_t length, kept;
  /// All ones for a descending sort.
  Key flip;
  /// Of room_for() entries.
  Entry* entries;

  static bool selects(std::int64_t length, std::int64_t kept) { return kept <= length / 8; }
  static std::int64_t room_for(std::int64_t length, std::int64_t kept) {
    return selects(length, kept) ? 2 * kept + 16 : 2 * length;
  }

  /// Zeros of both signs are equal, and NaN is the largest number.
  Key key_of(T value) const {
    const auto bits = std::bit_cast<Key>(value);
    if constexpr (std::is_integral_v<T>)
      return bits ^ sign ^ flip;
    else
      return (std::isnan(value) ? last_key : bits > sign ? ~bits : bits | sign) ^ flip;
  }

  /// Whether any of these elements might come before `bar`.
  bool may_beat(const T* elements, std::int64_t count, T bar) const {
    int losers = 0;
    if (flip != 0) {  // NOLINT(bugprone-branch-clone): it does not look inside OpenMP's loops.
#pragma omp simd reduction(+ : losers)
      for (std::int64_t i = 0; i < count; ++i) losers += elements[i] <= bar ? 1 : 0;
    } else {
#pragma omp simd reduction(+ : losers)
      for (std::int64_t i = 0; i < count; ++i) losers += elements[i] >= bar ? 1 : 0;
    }
    return losers < count;
  }

  /// Collects what beats the worst of the best so far, and raises that bar when room runs out.
  const Entry* select() const {
    constexpr std::int64_t block = 32;
    const std::int64_t room = room_for(length, kept);
    std::int64_t count = 0;
    std::optional<Entry> bar;
    for (std::int64_t start = 0; start < length; start += block) {
      const std::int64_t end = std::min(start + block, length);
      if (bar && !may_beat(row + start, end - start, row[bar->position])) continue;
      for (std::int64_t i = start; i < end; ++i) {
        entries[count] = {key_of(row[i]), static_cast<std::uint32_t>(i)};
        count += !bar || entries[count].key < bar->key ? 1 : 0;
        if (count < room) continue;
        std::nth_element(entries, entries + kept - 1, entries + count);
        bar = entries[kept - 1];
        count = kept;
      }
    }
    std::nth_element(entries, entries + kept - 1, entries + count);
    return sorted_as_pairs(kept);
  }

  const Entry* sorted_as_pairs(std::int64_t count) const {
    std::sort(entries, entries + count);
    return entries;
  }

  /// For entries that are in the order of their positions. Bytes in which no keys differ cost no
  /// pass.
  const Entry* sorted(std::int64_t count) const {
    if (count <= 64) return sorted_as_pairs(count);
    Entry* from = entries;
    Entry* to = entries + length;
    Key varying = 0;
    for (const Entry& entry : std::span(from, count)) varying |= entry.key ^ from->key;
    while (varying != 0) {
      const int shift = std::countr_zero(varying);
      std::array<std::uint32_t, 256> places{};
      for (const Entry& entry : std::span(from, count)) ++places[entry.key >> shift & 255];
      std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
      for (const Entry& entry : std::span(from, count))
        to[places[entry.key >> shift & 255]++] = entry;
      std::swap(from, to);
      varying &= ~(Key{255} << shift);
    }
    return from;
  }

  /// What has been masked out has the worst value of all. That needs no sorting.
  void sort(std::int64_t* positions) const {
    using Limits = std::numeric_limits<T>;
    const T worst = flip == 0              ? Limits::max()
                    : Limits::has_infinity ? -Limits::infinity()
                                           : Limits::lowest();
    const bool has_worst = flip != 0 || std::is_integral_v<T>;
    std::int64_t count = 0;
    for (std::int64_t i = 0; i < length; ++i) {
      if (!has_worst || row[i] != worst)
        entries[count++] = {key_of(row[i]), static_cast<std::uint32_t>(i)};
    }
    const Entry* best = sorted(count);
    for (std::int64_t i = 0; i < std::min(count, kept); ++i) positions[i] = best[i].position;
    for (std::int64_t i = 0; count < kept; ++i) {
      if (row[i] == worst) positions[count++] = i;
    }
  }

  void run(std::int64_t* positions) const {
    if (!selects(length, kept)) return sort(positions);
    const Entry* best = select();
    for (std::int64_t i = 0; i < kept; ++i) positions[i] = best[i].position;
  }
};

}  // namespace

std::optional<Kernel> sort_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const std::int64_t length = step.sizing.dims(node.inputs[0]).back();
  const std::int64_t kept = step.sizing.dims(node.output()).back();
  const std::int64_t rows = step.sizing.count(node.output()) / kept;
  if (length > UINT32_MAX) return std::nullopt;
  const int threads = rows > 1 ? step.threads_for(4 * static_cast<double>(rows * length)) : 1;
  return for_wide_numbers(step.operand_dtype(), [&]<class T>(T) {
    using Sorter = RowSorter<T>;
    const auto entries =
        step.scratch_for<typename Sorter::Entry>(threads, Sorter::room_for(length, kept));
    const typename Sorter::Key flip = node.attributes.flag("descending") ? Sorter::last_key : 0;
    return Kernel{"sort",
                  [=, x = step.place(node.inputs[0]), y = result.place](const Bindings& bindings) {
                    share(threads, rows, [&](int thread, std::int64_t first, std::int64_t end) {
                      for (std::int64_t row = first; row < end; ++row) {
                        Sorter{x.in<T>(bindings) + row * length, length, kept, flip,
                               entries.in(bindings, thread)}
                            .run(y.in<std::int64_t>(bindings) + row * kept);
                      }
                    });
                  }};
  });
}

}  // namespace tenon::cpu
