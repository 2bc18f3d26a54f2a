#include "onnx/expansion.h"

#include <unordered_map>

#include "base/error.h"
#include "base/text.h"

namespace tenon::onnx {
namespace {

class Counter {
 public:
  explicit Counter(const Model& model) : model_(model) {}

  std::int64_t count(const Model& graph, int depth) {
    if (depth > most_nested_scopes)
      exhausted("functions and subgraphs are nested more than {} deep", most_nested_scopes);
    std::int64_t total = 0;
    for (const Node& node : graph.nodes) {
      total += 1 + count_call(node, depth);
      for (const Subgraph& inner : subgraphs_of(node)) total += count(*inner, depth + 1);
      if (total > most_nodes)
        exhausted("the model has more than {} nodes, with its functions written out", most_nodes);
    }
    return total;
  }

 private:
  static constexpr std::int64_t being_counted = -1;

  std::int64_t count_call(const Node& node, int depth) {
    const auto function = model_.functions.find(full_name(node));
    if (function == model_.functions.end()) return 0;
    const Model* body = function->second.body.get();
    if (counts_.try_emplace(body, being_counted).second) counts_[body] = count(*body, depth + 1);
    if (counts_[body] == being_counted)
      fail("the function {} calls itself", quote(function->first));
    return counts_[body];
  }

  const Model& model_;
  std::unordered_map<const Model*, std::int64_t> counts_;
};

}  // namespace

std::int64_t count_expanded_nodes(const Model& model) { return Counter(model).count(model, 0); }

}  // namespace tenon::onnx
