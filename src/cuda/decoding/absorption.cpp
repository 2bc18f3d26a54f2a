#include "cuda/decoding/absorption.h"

#include <algorithm>

#include "cuda/candidates/attention/split_attention.h"
#include "cuda/candidates/gemv.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

using passes::Group;

class AbsorptionFinder {
 public:
  AbsorptionFinder(const ir::Graph& graph, const std::vector<Group>& groups)
      : graph_(graph),
        groups_(groups),
        writers_(graph.value_count()),
        readers_(graph.value_count()) {
    for (std::size_t i = 0; i < groups.size(); ++i) {
      writers_[groups[i].output().id] = i;
      for (const ir::Value input : groups[i].inputs) ++readers_[input.id];
    }
  }

  std::optional<Absorption> normalizing(const Group& product) const {
    const ir::Node& node = *product.anchor;
    if ((node.op != ir::Op::matmul && node.op != ir::Op::packed_matmul) ||
        !graph_.is_constant(node.inputs[1]) || product.views[0].base != node.inputs[0])
      return std::nullopt;
    const std::optional<std::size_t> source = private_source(product, 0);
    if (!source || is_output(node.inputs[0]) || !is_plain_normalization(groups_[*source]))
      return std::nullopt;
    return joined(product, {*source}, build_normalizing_gemv);
  }

  std::optional<Absorption> updating(const Group& attention) const {
    if (attention.anchor->op != ir::Op::attention) return std::nullopt;
    std::vector<std::size_t> sources;
    for (const std::size_t operand : {1, 2}) {
      const std::optional<std::size_t> source = private_source(attention, operand);
      if (!source || groups_[*source].nodes.back()->op != ir::Op::update) return std::nullopt;
      sources.push_back(*source);
    }
    if (const std::optional<std::size_t> source = private_source(attention, 0)) {
      const Group& queries = groups_[*source];
      if (queries.anchor == nullptr && !queries.is_alias() && !is_output(queries.output()) &&
          passes::computed_by(queries) == queries.output() && !passes::changed_by(queries))
        sources.push_back(*source);
    }
    return joined(attention, sources, build_updating_attention);
  }

 private:
  bool is_output(ir::Value value) const {
    return std::ranges::count(graph_.outputs(), value, &ir::Port::value) > 0;
  }

  /// The group that writes an operand of the anchor, if nothing else reads that.
  std::optional<std::size_t> private_source(const Group& group, std::size_t operand) const {
    const ir::Value base = group.views[operand].base;
    const auto reads = [&](const ir::Node* node) {
      return node != group.anchor && std::ranges::count(node->inputs, base) > 0;
    };
    if (readers_[base.id] != 1 || std::ranges::any_of(group.nodes, reads) ||
        std::ranges::count(group.views, base, &passes::ViewChain::base) != 1)
      return std::nullopt;
    return writers_[base.id];
  }

  bool is_plain_normalization(const Group& group) const {
    const ir::Node* first = group.anchor;
    if (first == nullptr || first->op != ir::Op::normalize || first->attributes.flag("centered") ||
        first->attributes.has("axes") || graph_.dtype(first->inputs[0]) == DType::float64)
      return false;
    return std::ranges::all_of(passes::after_anchor(group), [&](const ir::Node* node) {
      return is_elementwise(node->op) &&
             graph_.shape(node->output()) == graph_.shape(first->output());
    });
  }

  std::optional<Absorption> joined(const Group& last, const std::vector<std::size_t>& earlier,
                                   decltype(Absorption::build) build) const {
    // A kernel's arguments are limited.
    constexpr std::size_t most_inputs = 128;
    Group all = last;
    for (const std::size_t index : earlier) {
      const Group& group = groups_[index];
      all.nodes.insert(all.nodes.begin(), group.nodes.begin(), group.nodes.end());
      std::erase(all.inputs, group.output());
      for (const ir::Value input : group.inputs) {
        if (std::ranges::count(all.inputs, input) == 0) all.inputs.push_back(input);
      }
    }
    if (all.inputs.size() > most_inputs) return std::nullopt;
    return Absorption{std::move(all), earlier, build};
  }

  const ir::Graph& graph_;
  const std::vector<Group>& groups_;
  /// By value: the group that writes it, and how many read it.
  std::vector<std::optional<std::size_t>> writers_;
  std::vector<int> readers_;
};

}  // namespace

std::map<std::size_t, Absorption> find_absorptions(const ir::Graph& graph,
                                                   const std::vector<passes::Group>& groups,
                                                   const runtime::KernelFilter& filter) {
  const AbsorptionFinder finder(graph, groups);
  std::map<std::size_t, Absorption> found;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (groups[i].anchor == nullptr) continue;
    std::optional<Absorption> absorption;
    if (!filter.excludes("normalizing")) absorption = finder.normalizing(groups[i]);
    if (!absorption && !filter.excludes("updating")) absorption = finder.updating(groups[i]);
    if (absorption) found.emplace(i, *std::move(absorption));
  }
  return found;
}

}  // namespace tenon::cuda
