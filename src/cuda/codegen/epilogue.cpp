#include "cuda/codegen/epilogue.h"

#include <algorithm>
#include <map>

#include "base/elements.h"
#include "cuda/codegen/emitter.h"
#include "passes/fusion/epilogue.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

using passes::Move;

bool has_move(const StepContext& step, const std::function<bool(Move)>& test) {
  return std::ranges::any_of(passes::after_anchor(step.group), [&](const ir::Node* node) {
    return test(passes::move_of(step.graph(), *node));
  });
}

/// Follows the anchor's results at `row` and `column` through an epilogue that moves them.
class Route {
 public:
  Route(Emitter& emitter, int width) : emitter_(emitter), writer_(emitter.writer()) {
    const ir::Value result = writer_.step().anchor().output();
    positions_[result.id] = emitter.position_at(result, "row", "column", width);
    for (const ir::Node* node : nodes_) positions_[node->output().id] = after(*node);
  }

  /// A pointer, or a `Target` if some results are cropped; `Both` of those for a stacking.
  std::string address() {
    const ir::Node& last = *nodes_.back();
    const ir::Value part = stacks(last) ? last.inputs[0] : last.output();
    const std::string offset = emitter_.offset_of(part, at(last.output()));
    const auto place = [&](const std::string& further) {
      const std::string pointer =
          fmt::format("{} + {}{}", writer_.pointer(last.output()), offset, further);
      return kept_.empty() ? pointer : fmt::format("target({}{})", pointer, kept_);
    };
    if (!stacks(last)) return place("");
    return fmt::format("both({}, {})", place(""),
                       place(" + " + writer_.dims(part, 0, graph().rank(part))));
  }

  /// Names the lanes to store.
  std::string results() {
    std::string lanes = "sums";
    emitter_.hold(writer_.step().anchor().output(), lanes);
    for (const ir::Node* node : nodes_) {
      const ir::Value value = node->output();
      const ir::Value operand = node->inputs[0];
      if (stacks(*node)) {
        const auto part = [&](ir::Value each) {
          return emitter_.lanes(graph().dtype(value), at(value).width,
                                emitter_.emit(each, at(value)) + "[i]");
        };
        const std::string first = part(operand);
        return fmt::format("both({}, {})", first, part(node->inputs[1]));
      }
      lanes = is_elementwise(node->op) ? emitter_.emit(value, at(value))
                                       : emitter_.emit(operand, at(operand));
      const bool halves = passes::move_of(graph(), *node) == Move::halving;
      lanes = emitter_.lanes(
          graph().dtype(value), at(value).width,
          halves ? fmt::format("{}[2 * i + {}]", lanes, passes::first_kept(graph(), *node).back())
                 : lanes + "[i]");
      emitter_.hold(value, lanes);
    }
    return lanes;
  }

 private:
  const ir::Graph& graph() const { return writer_.graph(); }
  const Position& at(ir::Value value) const { return positions_.at(value.id); }
  bool stacks(const ir::Node& node) const {
    return passes::move_of(graph(), node) == Move::stacking;
  }

  Position after(const ir::Node& node) {
    const ir::Value source = *std::ranges::find_if(
        node.inputs, [&](ir::Value input) { return positions_.contains(input.id); });
    const Position& position = at(source);
    switch (passes::move_of(graph(), node)) {
      case Move::transposition: {
        std::vector<std::string> coordinates;
        for (const std::int64_t axis : node.attributes.integers("permutation"))
          coordinates.push_back(position.coordinates[axis]);
        return position.at(coordinates, std::ssize(coordinates) - 1);
      }
      case Move::crop: return cropped(node, position);
      case Move::halving: return halved(node, position);
      case Move::insertion: return inserted_position(emitter_, node, position);
      case Move::stacking:
      case Move::none: break;
    }
    return node.op == ir::Op::reshape ? reshaped_position(emitter_, source, node.output(), position)
                                      : position;
  }

  /// What is cropped goes on at a position that exists, since the epilogue may load there.
  Position cropped(const ir::Node& node, const Position& position) {
    const Dims first = passes::first_kept(graph(), node);
    std::vector<std::string> coordinates = position.coordinates;
    for (std::int64_t axis = 0; axis < std::ssize(first); ++axis) {
      if (graph().shape(node.output())[axis] == graph().shape(node.inputs[0])[axis]) continue;
      const std::string moved = writer_.let(fmt::format("{} - {}", coordinates[axis], first[axis]));
      const std::string is_kept =
          fmt::format("inside({}, {})", moved, writer_.dim(node.output(), axis));
      coordinates[axis] = writer_.let(fmt::format("{} ? {} : 0", is_kept, moved));
      kept_ += (kept_.empty() ? ", " : " && ") + is_kept;
    }
    return position.at(coordinates, std::ssize(first) - 1);
  }

  Position halved(const ir::Node& node, Position position) {
    position.width /= 2;
    position.coordinates.back() =
        writer_.let(fmt::format("over({}, 2)", position.coordinates.back()));
    emitter_.place_in_row(node.output(), position);
    return position;
  }

  Emitter& emitter_;
  KernelWriter& writer_;
  const std::vector<const ir::Node*> nodes_ = passes::after_anchor(writer_.step().group);
  std::map<std::uint32_t, Position> positions_;
  /// The argument of target() that says whether the results are stored.
  std::string kept_;
};

void write_output(KernelWriter& writer, int width) {
  writer.open_member("auto", "output", "Index row, Index column");
  Emitter emitter(writer);
  writer.line("return {};",
              stores_in_order(writer.step())
                  ? writer.pointer(writer.step().group.output()) + " + (row * columns(p) + column)"
                  : Route(emitter, width).address());
  writer.close();
}

std::string finished_in_order(Emitter& emitter, int width) {
  const ir::Graph& graph = emitter.graph();
  KernelWriter& writer = emitter.writer();
  const ir::Value result = writer.step().anchor().output();
  const ir::Value output = writer.step().group.output();
  emitter.hold(result, "sums");
  const bool same_columns = graph.rank(output) > 0 && graph.rank(result) > 0 &&
                            graph.shape(output).back() == graph.shape(result).back();
  const Position position =
      same_columns ? emitter.position_at(output, "row", "column", width)
                   : emitter.position_at(output, writer.let("row * columns(p) + column"), width);
  return emitter.lanes(graph.dtype(output), width, emitter.emit(output, position) + "[i]");
}

/// Whether the epilogue reads `input`, and only ever the elements at the results' own position.
bool is_read_in_step(const StepContext& step, ir::Value input) {
  const ir::Type& result = step.graph().type(step.anchor().output());
  const auto is_like_result = [&](ir::Value value) {
    const ir::Type& type = step.graph().type(value);
    return type.rank() > 0 && type.shape.back() == result.shape.back() &&
           type.count() == result.count();
  };
  const auto displaces = [](Move move) {
    return move != Move::none && move != Move::insertion && move != Move::stacking;
  };
  if (!is_like_result(input) || has_move(step, displaces)) return false;
  ir::Values reached{input};
  for (const ir::Node* node : step.group.nodes) {
    if (node == step.group.anchor ||
        std::ranges::find_first_of(node->inputs, reached) == node->inputs.end())
      continue;
    if (node->op == ir::Op::insert) return node->inputs[0] == reached.back();
    if (node == step.group.nodes.back() && passes::move_of(step.graph(), *node) == Move::stacking)
      return true;
    if ((!is_elementwise(node->op) && node->op != ir::Op::reshape) ||
        !is_like_result(node->output()))
      return false;
    reached.push_back(node->output());
  }
  return reached.back() == step.group.output();
}

/// The slices and reshapes in the group by which `value` comes from memory.
passes::ViewChain chain_to(const StepContext& step, ir::Value value) {
  passes::ViewChain chain{value, {}};
  while (step.group.computes(chain.base)) {
    const ir::Node* node = step.graph().producer(chain.base);
    if (node->op != ir::Op::slice && node->op != ir::Op::reshape) break;
    chain.nodes.insert(chain.nodes.begin(), node);
    chain.base = node->inputs[0];
  }
  return chain;
}

std::optional<passes::Strided> as_rows(const passes::ViewChain& chain,
                                       const passes::TypeOf& type_of) {
  const std::optional<passes::Strided> view = passes::resolve(chain, type_of);
  if (!view) return std::nullopt;
  const std::span leading(view->shape.begin(), view->shape.end() - 1);
  return passes::reshaped(*view, {ir::product(leading), view->shape.back()});
}

/// Whether `value` is in memory, as it is or as rows of whole vectors in a larger tensor.
bool lies_in_rows(const StepContext& step, ir::Value value) {
  const passes::ViewChain chain = chain_to(step, value);
  if (step.group.computes(chain.base) || step.graph().is_constant(chain.base)) return false;
  if (chain.nodes.empty()) return true;
  const auto rows =
      as_rows(chain, [&](ir::Value part) -> const ir::Type& { return step.graph().type(part); });
  const auto width = static_cast<std::int64_t>(16 / size_of(step.graph().dtype(value)));
  return rows && rows->strides[1] == 1 && rows->strides[0].is_multiple_of(width) &&
         rows->offset.is_multiple_of(width);
}

}  // namespace

bool stores_in_order(const StepContext& step) {
  return !has_move(step, [](Move move) { return move != Move::none; });
}

int least_width(const StepContext& step) {
  return has_move(step, [](Move move) { return move == Move::halving; }) ? 2 : 1;
}

int epilogue_width(const StepContext& step, int most) {
  const ir::Shape& columns = step.graph().shape(step.anchor().output());
  most = columns.empty() ? 1 : width_dividing(columns.back(), most);
  ir::Values halves;
  for (const ir::Node* node : passes::after_anchor(step.group)) {
    const Move move = passes::move_of(step.graph(), *node);
    // A part begins on a whole vector.
    if (move == Move::insertion) continue;
    const bool is_half = move == Move::halving ||
                         std::ranges::find_first_of(node->inputs, halves) != node->inputs.end();
    if (is_half) halves.push_back(node->output());
    const ir::Shape& shape = step.graph().shape(node->output());
    const std::int64_t axis = innermost_axis(shape);
    most = width_dividing((axis < 0 ? 1 : shape[axis]) * (is_half ? 2 : 1), most);
  }
  return most;
}

void write_epilogue(KernelWriter& writer, int width) {
  require(width >= least_width(writer.step()), "a kernel would part the columns of a pair");
  const ir::Graph& graph = writer.graph();
  const ir::Value result = writer.step().anchor().output();
  const DType dtype = graph.dtype(result);
  const std::int64_t last = std::max<std::int64_t>(graph.rank(result) - 1, 0);
  writer.line("static constexpr int width = {};", width);
  const DType element = writer.step().element();
  writer.line("using Element = {};",
              element == DType::float8_e4m3fn ? "float8" : storage_type(element));
  writer.line("using Result = {};", register_type(dtype));
  writer.line("using Sum = {};", is_float(dtype) || dtype == DType::uint64 ? "Result" : "int64");
  writer.member("Index", "rows", writer.dims(result, 0, last));
  writer.member("Index", "columns", writer.dims(result, last, graph.rank(result)));
  write_output(writer, width);
  writer.open_member("void", "prefetch_constants", "Index column");
  for (const ir::Value input : writer.step().group.inputs) {
    const ir::Type& type = graph.type(input);
    if (type.value && type.count() != 1 && passes::is_per_column(type, graph.type(result)))
      writer.line("prefetch({} + column);", writer.pointer(input));
  }
  writer.close();
  write_finish(writer, width, std::nullopt);
}

std::optional<ir::Value> find_residual(const StepContext& step) {
  const ir::Values& inputs = step.group.inputs;
  const auto candidate = [&](std::size_t place) {
    return place < inputs.size() ? inputs[place]
                                 : step.group.nodes[place - inputs.size()]->output();
  };
  const std::size_t end = inputs.size() + step.group.nodes.size();
  const std::size_t found = step.once_for_all_shapes(0, [&] {
    std::size_t place = 0;
    while (place < end &&
           !(is_read_in_step(step, candidate(place)) && lies_in_rows(step, candidate(place))))
      ++place;
    return place;
  });
  return found < end ? std::optional(candidate(found)) : std::nullopt;
}

ResidualRows residual_rows(StepContext& step, ir::Value residual) {
  const passes::ViewChain chain = chain_to(step, residual);
  const passes::Strided rows = as_rows(chain, [&](ir::Value part) -> const ir::Type& {
                                 return step.sizing.type(part);
                               }).value();
  const auto bytes = static_cast<std::int64_t>(size_of(step.graph().dtype(residual)));
  // A single row may have any stride.
  const ir::Size& pitch = rows.shape[0] == 1 ? rows.shape[1] : rows.strides[0];
  return {step.address(chain.base) + rows.offset.number() * bytes, pitch.number() * bytes};
}

void write_finish(KernelWriter& writer, int width, std::optional<ir::Value> residual) {
  std::string parameters = "Index row, Index column, const Lanes<Result, width>& sums";
  Emitter emitter(writer);
  if (residual) {
    writer.line("template <class Held>");
    parameters += ", const Held& residual";
    emitter.hold(*residual, "residual");
  }
  writer.open_member("auto", "finish", parameters);
  writer.line("return {};", stores_in_order(writer.step()) ? finished_in_order(emitter, width)
                                                           : Route(emitter, width).results());
  writer.close();
}

}  // namespace tenon::cuda
