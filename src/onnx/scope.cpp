#include "onnx/scope.h"

#include <algorithm>

#include "base/text.h"
#include "onnx/body_builder.h"
#include "onnx/custom.h"
#include "onnx/expansion.h"
#include "onnx/operators/families.h"
#include "onnx/schedule.h"

namespace tenon::onnx {
namespace {

/// A loop's body is lowered until its types are stable, and a node once for each rank that its
/// operands may have. Nesting multiplies those.
std::int64_t lowering_allowance(const Model& model) {
  return 64 * count_expanded_nodes(model) + 100'000;
}

/// These pass a tensor on without caring for its rank.
bool takes_any_rank(const Node& node) {
  return node.op_type == "Identity" || node.op_type == "Loop" || node.op_type == "Optional" ||
         node.op_type == "SequenceInsert" || node.op_type == "SequenceConstruct";
}

}  // namespace

Scope::Scope(const Model& model, const ShapeHints& hints, Builder& builder)
    : model_(model),
      hints_(hints),
      builder_(builder),
      graph_(&model),
      opset_(model.opset),
      allowance_(std::make_shared<std::int64_t>(lowering_allowance(model))) {}

Scope::Scope(Scope& parent, Builder& builder, const Model* graph)
    : model_(parent.model_),
      hints_(parent.hints_),
      builder_(builder),
      graph_(graph),
      parent_(&parent),
      opset_(parent.opset_),
      attributes_(parent.attributes_),
      depth_(parent.depth_ + 1),
      allowance_(parent.allowance_) {
  if (depth_ > most_nested_scopes)
    exhausted("functions and subgraphs are nested more than {} deep", most_nested_scopes);
}

bool Scope::provides(const std::string& name) const {
  return items_.contains(name) || unsupported_.contains(name) || is_left_out(name) ||
         (graph_ != nullptr && graph_->weights.contains(name)) ||
         (parent_ != nullptr && parent_->provides(name));
}

bool Scope::is_left_out(const std::string& name) const {
  if (name.empty() || std::ranges::count(left_out_, name) > 0) return true;
  return !items_.contains(name) && parent_ != nullptr && parent_->is_left_out(name);
}

Item Scope::find(const std::string& name) {
  if (const auto found = items_.find(name); found != items_.end()) return found->second;
  if (unsupported_.contains(name)) throw Error(unsupported_.at(name));
  if (graph_ != nullptr && graph_->weights.contains(name))
    return items_.emplace(name, Array(builder_, builder_.constant(graph_->weights.at(name))))
        .first->second;
  if (parent_ == nullptr) fail("nothing provides {}", quote(name));
  return seen_from(builder_, parent_->find(name));
}

Items Scope::add_graph(const std::vector<std::string>& outputs) {
  const ir::Origins origins = builder_.origins;
  const auto is_outside = [&](const std::string& name) {
    return parent_ != nullptr && parent_->provides(name);
  };
  for (const Node* node : schedule(*graph_, outputs, is_outside)) add_node(*node);
  builder_.origins = origins;
  Items results;
  for (const std::string& name : outputs) results.push_back(find(name));
  return results;
}

Items Scope::call(const Model& graph, Builder& builder, const Items& arguments) {
  require(arguments.size() == graph.inputs.size(), "its subgraph takes {} inputs, but is given {}",
          graph.inputs.size(), arguments.size());
  Scope inner(*this, builder, &graph);
  for (std::size_t i = 0; i < arguments.size(); ++i)
    inner.define(graph.inputs[i].name, seen_from(builder, arguments[i]));
  return inner.add_graph(graph.outputs);
}

Items Scope::call_function(const Function& function, const Node& node) {
  const Model& body = *function.body;
  require(node.inputs.size() <= body.inputs.size(), "the function takes {} inputs, but is given {}",
          body.inputs.size(), node.inputs.size());
  Attributes attributes = node.attributes;
  attributes.insert(function.defaults.begin(), function.defaults.end());
  Scope inner(*this, builder_, &body);
  inner.parent_ = nullptr;
  inner.opset_ = body.opset;
  inner.attributes_ = &attributes;
  for (std::size_t i = 0; i < body.inputs.size(); ++i) {
    if (i < node.inputs.size() && !is_left_out(node.inputs[i]))
      inner.define(body.inputs[i].name, find(node.inputs[i]));
    else
      inner.left_out_.push_back(body.inputs[i].name);
  }
  std::vector<std::string> outputs = body.outputs;
  outputs.resize(std::min(outputs.size(), node.outputs.size()));
  return inner.add_graph(outputs);
}

Node Scope::with_references_resolved(const Node& node) const {
  Node resolved = node;
  for (const auto& [name, value] : node.attributes) {
    const auto* reference = std::get_if<Reference>(&value);
    if (reference == nullptr) continue;
    if (const auto given = attributes_->find(reference->name); given != attributes_->end())
      resolved.attributes[name] = given->second;
    else
      resolved.attributes.erase(name);
  }
  return resolved;
}

/// A chain of branches, each of which sees the tensor `name` with one of its possible ranks.
Items Scope::lower_for_each_rank(const Node& node, const std::string& name, const Item& item) {
  Pattern rest = item.pattern;
  Pattern first{rest.form, rest.dtype, {}};
  first.layouts.insert(rest.layouts.extract(rest.layouts.begin()));
  const auto side = [&](const Pattern& pattern) -> Side {
    return [&, pattern](BodyBuilder& body) {
      Scope inner(*this, body, nullptr);
      inner.define(name, unpack(pattern, body.import(item.elements()), body.import(item.shapes())));
      return inner.lower_node(node);
    };
  };
  return branch(rank_of(item).equals(static_cast<double>(first.layouts.begin()->first)),
                side(first), side(rest));
}

Items Scope::lower_node(const Node& node) {
  if (--*allowance_ < 0)
    exhausted("nested loops and unknown ranks multiply the model to more than {} nodes",
              lowering_allowance(model_));
  if (const auto function = model_.functions.find(full_name(node));
      function != model_.functions.end())
    return call_function(function->second, node);
  std::vector<std::optional<Item>> inputs;
  for (const std::string& input : node.inputs) {
    const std::optional<Item>& item =
        inputs.emplace_back(is_left_out(input) ? std::nullopt : std::optional(find(input)));
    if (item && item->pattern.form == Form::any_rank && !takes_any_rank(node))
      return lower_for_each_rank(node, input, *item);
  }
  const Context context(node, node.opset != 0 ? node.opset : opset_, *this, std::move(inputs));
  Items results = lower_operator(node, context);
  context.refuse_unread();
  return results;
}

Items Scope::lower_operator(const Node& node, const Context& context) {
  Values values;
  if (asks_for_plugin(node)) {
    // The inputs of a body are not the model's.
    values = lower_plugin(builder_, node, context, builder_.depth == 0 ? hints_ : ShapeHints());
  } else {
    const std::string name = full_name(node);
    const auto& lowering = lowering_of(name, context);
    if (const auto* lower_items = std::get_if<ItemLowering>(&lowering))
      return (*lower_items)(builder_, context);
    values = std::get<Lowering>(lowering)(builder_, context);
  }
  Items results;
  for (const Value value : values) results.emplace_back(Array(builder_, value));
  return results;
}

void Scope::add_node(const Node& node) {
  const ir::Origins origins = builder_.origins = origin_of(node);
  const Items results = with_context([&] { return describe(origins); },
                                     [&] {
                                       return attributes_ != nullptr
                                                  ? lower_node(with_references_resolved(node))
                                                  : lower_node(node);
                                     });
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i < results.size())
      define(node.outputs[i], results[i]);
    else
      unsupported_[node.outputs[i]] = fmt::format("{}: output {} ({}) is not supported",
                                                  describe(origins), i, quote(node.outputs[i]));
  }
}

}  // namespace tenon::onnx
