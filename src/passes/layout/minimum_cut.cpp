#include "passes/layout/minimum_cut.h"

#include <algorithm>
#include <limits>

namespace tenon::passes {
namespace {

constexpr std::size_t unreached = std::numeric_limits<std::size_t>::max();

}  // namespace

MinimumCut::Choice MinimumCut::add_choice() {
  leaving_.emplace_back();
  return leaving_.size() - 1;
}

void MinimumCut::add_cost(Choice first, Choice second, std::int64_t cost) {
  if (first == no || second == yes || (first == yes && second == no)) return;
  leaving_[first].push_back(edges_.size());
  edges_.push_back({second, cost});
  leaving_[second].push_back(edges_.size());
  edges_.push_back({first, 0});
}

/// Fills a shortest way from one of the edges that leave `yes` to `no`. What a failed search has
/// seen can never lead there, and stays marked, so a search costs only its neighbourhood.
bool MinimumCut::push_through(std::size_t first_edge) {
  std::vector<Choice> seen;
  const auto follow = [&](std::size_t edge) {
    const auto [to, room] = edges_[edge];
    if (room == 0 || to == yes || arrivals_[to] != unreached) return;
    arrivals_[to] = edge;
    seen.push_back(to);
  };
  follow(first_edge);
  for (std::size_t next = 0; next < seen.size() && arrivals_[no] == unreached; ++next)
    std::ranges::for_each(leaving_[seen[next]], follow);
  if (arrivals_[no] == unreached) return false;
  std::int64_t flow = forbidden;
  for (Choice at = no; at != yes; at = edges_[arrivals_[at] ^ 1].to)
    flow = std::min(flow, edges_[arrivals_[at]].room);
  for (Choice at = no; at != yes; at = edges_[arrivals_[at] ^ 1].to) {
    edges_[arrivals_[at]].room -= flow;
    edges_[arrivals_[at] ^ 1].room += flow;
  }
  for (const Choice choice : seen) arrivals_[choice] = unreached;
  return true;
}

std::vector<bool> MinimumCut::solve() {
  arrivals_.assign(leaving_.size(), unreached);
  for (const std::size_t edge : leaving_[yes]) {
    while (push_through(edge)) {
    }
  }
  std::vector<bool> answers(leaving_.size(), true);
  answers[no] = false;
  for (std::vector<Choice> pending{no}; !pending.empty();) {
    const Choice at = pending.back();
    pending.pop_back();
    for (const std::size_t edge : leaving_[at]) {
      const Choice from = edges_[edge].to;
      if (!answers[from] || edges_[edge ^ 1].room == 0) continue;
      answers[from] = false;
      pending.push_back(from);
    }
  }
  return answers;
}

}  // namespace tenon::passes
