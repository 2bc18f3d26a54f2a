#include "cuda/joining/absorption.h"

#include <algorithm>

#include "cuda/candidates/attention/split_attention.h"
#include "cuda/candidates/gemv.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

using passes::Group;

class AbsorptionFinder {
 public:
  explicit AbsorptionFinder(const GroupGraph& groups) : graph_(groups.graph()), groups_(groups) {}

  std::optional<Absorption> normalizing(const Group& product) const {
    const ir::Node& node = *product.anchor;
    if ((node.op != ir::Op::matmul && node.op != ir::Op::packed_matmul) ||
        !graph_.is_constant(node.inputs[1]) || product.views[0].base != node.inputs[0])
      return std::nullopt;
    const std::optional<std::size_t> source = groups_.private_source(product, 0);
    if (!source || groups_.is_output(node.inputs[0]) || !is_plain_normalization(groups_[*source]))
      return std::nullopt;
    return joined(product, {*source}, build_normalizing_gemv);
  }

  std::optional<Absorption> updating(const Group& attention) const {
    if (attention.anchor->op != ir::Op::attention) return std::nullopt;
    std::vector<std::size_t> sources;
    for (const std::size_t operand : {1, 2}) {
      const std::optional<std::size_t> source = groups_.private_source(attention, operand);
      if (!source || groups_[*source].nodes.back()->op != ir::Op::update) return std::nullopt;
      sources.push_back(*source);
    }
    if (const std::optional<std::size_t> source = groups_.private_source(attention, 0)) {
      if (groups_[*source].anchor == nullptr && groups_.is_internal(*source))
        sources.push_back(*source);
    }
    return joined(attention, sources, build_updating_attention);
  }

 private:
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
    std::optional<Group> all = groups_.joined(last, earlier);
    if (!all) return std::nullopt;
    return Absorption{*std::move(all), earlier, build};
  }

  const ir::Graph& graph_;
  const GroupGraph& groups_;
};

}  // namespace

std::map<std::size_t, Absorption> find_absorptions(const GroupGraph& groups,
                                                   const runtime::KernelFilter& filter) {
  const AbsorptionFinder finder(groups);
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
