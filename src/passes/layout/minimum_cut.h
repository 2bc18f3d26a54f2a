// Chooses yes or no for many things at once, where costs tie the choices to each other.
#pragma once

#include <cstdint>
#include <vector>

namespace tenon::passes {

class MinimumCut {
 public:
  using Choice = std::size_t;

  /// Two choices that are made already.
  static constexpr Choice yes = 0, no = 1;
  /// More than all other costs together.
  static constexpr std::int64_t forbidden = std::int64_t{1} << 61;

  Choice add_choice();
  /// `cost` is paid if `first` is yes and `second` is no.
  void add_cost(Choice first, Choice second, std::int64_t cost);
  /// Of the cheapest answers, the one that says yes most often.
  std::vector<bool> solve();

 private:
  /// Edge `i ^ 1` runs the other way.
  struct Edge {
    Choice to;
    std::int64_t room;
  };

  bool push_through(std::size_t first_edge);

  std::vector<Edge> edges_;
  std::vector<std::vector<std::size_t>> leaving_{2};
  /// The edge by which a search has come to each choice.
  std::vector<std::size_t> arrivals_;
};

}  // namespace tenon::passes
