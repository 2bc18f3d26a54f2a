#include "cuda/tuning/buckets.h"

#include <algorithm>
#include <cmath>

#include "cuda/tuning/result_store.h"
#include "ir/twins.h"

namespace tenon::cuda {
namespace {

std::string signature_of(const StepContext& step, const ir::Values& twins) {
  const passes::Group& group = step.group;
  ir::Values seen = group.inputs;
  std::string text;
  for (const ir::Node* node : group.nodes) {
    text += fmt::format("\n{}{}", twins[node->output().id].id, node == group.anchor);
    for (const ir::Value input : node->inputs)
      text += fmt::format(" {}", std::ranges::find(seen, input) - seen.begin());
    seen.push_back(node->output());
  }
  for (std::size_t operand = 0; operand < group.views.size(); ++operand) {
    const passes::Strided& view = step.symbolic_view(operand);
    ir::append_signature(view.strides, text);
    ir::append_signature({view.offset}, text);
  }
  for (const ir::Value input : group.inputs) {
    ir::append_signature(step.graph().shape(input), text);
    const runtime::Location location = step.memory.locate(input);
    text += location.slot == 0 ? 'a' : 'p';
    // The steps of a kind share their tables.
    if (location.known && !step.graph().is_constant(*location.known))
      text += std::to_string(location.known->id);
  }
  return text + (step.memory.locate(group.output()).slot == 0 ? 'a' : 'p');
}

Dims shapes_of(const StepContext& step) {
  Dims sizes;
  for (const ir::Node* node : step.group.nodes) {
    for (const ir::Value input : node->inputs) {
      const ir::Type& type = step.sizing.type(input);
      for (const ir::Size& size : type.shape) sizes.push_back(size.number());
      if (!type.value || !type.can_hold_sizes()) continue;
      for (const std::optional<ir::Size>& element : type.sizes())
        sizes.push_back(element.value_or(0).number());
    }
  }
  return sizes;
}

/// The elements and the row length of the anchor's operands and result. For a product these fix M,
/// N and K. Attention's queries and keys are counted too, since its rows are heads.
std::vector<double> place_of(const StepContext& step) {
  const ir::Node& node = step.group.anchor != nullptr ? step.anchor() : *step.group.nodes.back();
  std::vector<double> place;
  place.reserve(3 * (node.inputs.size() + 1));
  const auto add_size = [&](const ir::Size& size) {
    place.push_back(std::log2(std::max(static_cast<double>(size.number()), 1.0)));
  };
  const auto add = [&](ir::Value value) {
    const ir::Type& type = step.sizing.type(value);
    add_size(type.count());
    if (type.rank() > 0) add_size(type.shape.back());
    if (type.rank() > 1 && node.op == ir::Op::attention) add_size(type.shape[1]);
  };
  std::ranges::for_each(node.inputs, add);
  add(node.output());
  return place;
}

double distance_between(const std::vector<double>& a, const std::vector<double>& b) {
  double most = 0;
  for (std::size_t i = 0; i < a.size(); ++i) most = std::max(most, std::fabs(a[i] - b[i]));
  return most;
}

/// A family offers only the settings that are right at the step's sizes.
std::optional<Candidate> offered_again(const Candidate& candidate, const StepContext& step) {
  if (candidate.family->checks_settings) return candidate;
  const Candidates listed = candidate.family->list(*candidate.family, step);
  const Candidate* found = find_candidate(listed, candidate.name);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

}  // namespace

StepKinds::StepKinds(const ir::Graph& graph)
    : twins_(ir::find_twins(graph, ir::place(graph))), by_result_(graph.value_count()) {}

std::size_t StepKinds::of(const StepContext& step) {
  const std::lock_guard lock(mutex_);
  std::optional<std::size_t>& kind = by_result_[step.group.output().id];
  if (!kind)
    kind =
        by_signature_.try_emplace(signature_of(step, twins_), by_signature_.size()).first->second;
  return *kind;
}

Bucket Bucket::at(const StepContext& step, Candidate winner, Candidate lent) {
  return {shapes_of(step), place_of(step), std::move(winner), std::move(lent)};
}

Buckets::Loan Buckets::borrow(std::size_t kind, const StepContext& step,
                              bool at_any_distance) const {
  // Twice the size is not near, whichever way its logarithm has rounded.
  constexpr double reach = 0.999;
  std::unique_lock lock(mutex_);
  const auto [first, last] = by_kind_.equal_range(kind);
  if (first == last) return {};
  const std::vector<double> place = place_of(step);
  std::vector<std::pair<double, const Bucket*>> near;
  for (auto entry = first; entry != last; ++entry) {
    const Bucket& bucket = entry->second;
    const double distance = distance_between(place, bucket.place);
    if (distance == 0 && bucket.shapes == shapes_of(step)) return {bucket.winner, &bucket, true};
    if (at_any_distance || distance < reach) near.emplace_back(distance, &bucket);
  }
  lock.unlock();
  std::ranges::stable_sort(near, {}, &decltype(near)::value_type::first);
  for (const auto& [distance, bucket] : near) {
    if (std::optional<Candidate> candidate = offered_again(bucket->lent, step))
      return {std::move(candidate), nullptr, true};
  }
  return {.has_neighbours = !near.empty()};
}

bool Buckets::add(std::size_t kind, Bucket bucket) {
  constexpr std::size_t most_buckets = 64;
  const std::lock_guard lock(mutex_);
  if (by_kind_.count(kind) >= most_buckets) return false;
  by_kind_.emplace(kind, std::move(bucket));
  return true;
}

}  // namespace tenon::cuda
