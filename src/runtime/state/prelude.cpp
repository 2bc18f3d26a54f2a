#include "runtime/state/prelude.h"

#include <algorithm>
#include <set>

#include "ir/state/update.h"

namespace tenon::runtime {
namespace {

/// The core is the updates of whole caches, and all that follows from them. Any symbol that is not
/// in its shapes may change from run to run.
class PreludeFinder {
 public:
  PreludeFinder(const ir::Graph& graph, const ir::Placement& placement)
      : graph_(graph),
        placement_(placement),
        in_core_(graph.value_count()),
        changes_(graph.value_count()),
        is_early_(graph.value_count()) {}

  Prelude find() {
    Prelude prelude{std::vector<bool>(graph_.value_count()),
                    std::vector<bool>(graph_.value_count())};
    if (!find_core()) return prelude;
    for (const ir::Node& node : graph_.nodes()) find_changes(node);
    bool has_prelude = false;
    for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
      const bool is_early = any(is_early_, node->outputs);
      has_prelude = has_prelude || is_early;
      for (const ir::Value input : node->inputs) {
        if (is_early && node->op != ir::Op::sizes) is_early_[input.id] = true;
        if (!is_early && changes_[input.id] && !placement_.is_planned(*node) &&
            !placement_.needed[input.id])
          prelude.is_handed_on[input.id] = has_prelude = true;
      }
    }
    for (const ir::Node& node : graph_.nodes()) {
      prelude.is_later[node.output().id] =
          has_prelude && !placement_.is_planned(node) && !any(is_early_, node.outputs);
    }
    return prelude;
  }

 private:
  static bool any(const std::vector<bool>& flags, const ir::Values& values) {
    return std::ranges::any_of(values, [&](ir::Value value) { return flags[value.id]; });
  }

  bool find_core() {
    bool found = false;
    for (const ir::Node& node : graph_.nodes()) {
      const bool updates = node.op == ir::Op::update &&
                           graph_.producer(node.inputs[0]) == nullptr &&
                           node.inputs.size() <= ir::update_size_operand;
      if (node.op == ir::Op::sizes || (!updates && !any(in_core_, node.inputs))) continue;
      found = true;
      for (const ir::Value output : node.outputs) in_core_[output.id] = true;
      for (const ir::Values* values : {&node.inputs, &node.outputs}) {
        for (const ir::Value value : *values) add_steady_symbols(value);
      }
    }
    return found;
  }

  void add_steady_symbols(ir::Value value) {
    for (const ir::Size& size : graph_.shape(value)) {
      size.all_symbols([&](ir::Size::SymbolId symbol) {
        steady_.insert(symbol);
        return true;
      });
    }
  }

  bool is_steady(const ir::Size& size) const {
    return size.all_symbols([&](ir::Size::SymbolId symbol) { return steady_.contains(symbol); });
  }

  bool has_changing_shape(const ir::Values& values) const {
    return std::ranges::any_of(values, [&](ir::Value value) {
      return !std::ranges::all_of(graph_.shape(value),
                                  [&](const ir::Size& size) { return is_steady(size); });
    });
  }

  void find_changes(const ir::Node& node) {
    const std::uint32_t id = node.output().id;
    if (node.op == ir::Op::sizes) {
      const Dims& axes = node.attributes.integers("axes");
      for (std::size_t i = 0; i < axes.size(); ++i)
        changes_[id] = changes_[id] || !is_steady(graph_.shape(node.inputs[i])[axes[i]]);
    } else if (placement_.is_planned(node)) {
      changes_[id] = any(changes_, node.inputs);
    } else if (!in_core_[id]) {
      is_early_[id] = any(changes_, node.inputs) || has_changing_shape(node.inputs) ||
                      has_changing_shape(node.outputs);
    }
  }

  const ir::Graph& graph_;
  const ir::Placement& placement_;
  std::vector<bool> in_core_, changes_, is_early_;
  std::set<ir::Size::SymbolId> steady_;
};

}  // namespace

Prelude find_prelude(const ir::Graph& graph, const ir::Placement& placement) {
  return PreludeFinder(graph, placement).find();
}

}  // namespace tenon::runtime
