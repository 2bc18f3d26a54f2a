#pragma once

#include <array>
#include <cstdint>
#include <iterator>
#include <limits>
#include <random>

namespace tenon::testing {

/// The random choices that both mutators make.
class Dice {
 public:
  explicit Dice(unsigned seed) : generator_(seed) {}

  std::size_t below(std::size_t bound) { return generator_() % bound; }
  bool one_in(std::size_t odds) { return below(odds) == 0; }

  /// From a list that is not empty.
  template <class List>
  auto& pick(List& list) {
    return *std::next(std::begin(list), static_cast<std::ptrdiff_t>(below(std::size(list))));
  }

  /// Mostly small or near `old`, since those keep a model valid.
  std::int64_t integer(std::int64_t old) {
    if (one_in(2)) return static_cast<std::int64_t>(below(12)) - 3;
    const std::uint64_t base = one_in(2) ? old : std::uint64_t{1} << pick(exponents);
    return static_cast<std::int64_t>((one_in(4) ? 0 - base : base) + below(3) - 1);
  }

  float real() { return pick(reals); }

  /// Drops, repeats or moves one item.
  template <class List>
  void rearrange(List& list) {
    if (list.empty()) return;
    const auto at = [&] { return list.begin() + static_cast<std::ptrdiff_t>(below(list.size())); };
    const auto from = at();
    auto item = *from;
    const std::size_t how = below(3);
    if (how != 1) list.erase(from);
    if (how != 0) list.insert(list.empty() ? list.end() : at(), std::move(item));
  }

 private:
  using Limits = std::numeric_limits<float>;
  static constexpr std::array exponents{3, 4, 5, 6, 8, 16, 23, 24, 30, 31, 32, 40, 58, 62, 63};
  static constexpr std::array reals{0.0F,
                                    1.0F,
                                    -1.0F,
                                    0.5F,
                                    2.0F,
                                    0.3F,
                                    1e-30F,
                                    1e9F,
                                    1e19F,
                                    Limits::max(),
                                    -1e9F,
                                    255.0F,
                                    Limits::infinity(),
                                    -Limits::infinity(),
                                    Limits::quiet_NaN()};

  std::mt19937 generator_;
};

}  // namespace tenon::testing
