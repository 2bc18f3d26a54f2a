#include "runtime/control/control.h"
#include "runtime/cost.h"

#include <algorithm>
#include <array>
#include <random>

#include "base/error.h"
#include "base/text.h"
#include "ir/primitives/control.h"
#include "runtime/control/custom.h"
#include "runtime/control/text.h"
#include "runtime/runner.h"

namespace tenon::runtime {
namespace {

template <class T>
T read_scalar(Workspace& workspace, const Operand& operand) {
  T value{};
  workspace.read(operand, &value);
  return value;
}

bool holds(Workspace& workspace, const Operand& condition) {
  return read_scalar<std::uint8_t>(workspace, condition) != 0;
}

template <class T>
Operand host_scalar(const T& value) {
  static const Dims no_axes;
  return {&value, &no_axes, sizeof value, false, true};
}

/// Keeps the outputs of one run of a body.
class Outputs {
 public:
  explicit Outputs(std::size_t count) : operands(count), buffers_(count), shapes_(count) {}

  void fill(Runner& body, Workspace& workspace, std::vector<Step>* profile) {
    body.run(
        [&](std::size_t index, const Dims& shape, std::size_t bytes) {
          shapes_[index] = shape;
          return operands[index] = workspace.reserve(buffers_[index], &shapes_[index], bytes);
        },
        profile);
  }

  std::vector<Operand> operands;

 private:
  std::vector<Buffer> buffers_;
  std::vector<Dims> shapes_;
};

/// Bodies are planned on the ranks and static sizes that they declare, so a tensor must have those.
void bind_checked(Runner& body, std::size_t index, const Operand& operand) {
  const ir::Shape& declared = body.graph().shape(body.graph().inputs()[index].value);
  if (!std::ranges::equal(declared, *operand.shape, ir::may_equal))
    fail("its body takes the shape {}, but is given {}", to_string(declared),
         tenon::to_string(*operand.shape));
  body.bind_input(index, operand);
}

class Branch final : public Control {
 public:
  Branch(const Executable::Stage& stage, Workspace& workspace)
      : node_(*stage.control), workspace_(workspace), outputs_(stage.outputs.size()) {
    for (std::size_t side = 0; side < sides_.size(); ++side) {
      const auto body = stage.bodies.find(ir::branch_sides.at(side));
      if (body != stage.bodies.end()) sides_.at(side).emplace(*body->second, workspace);
    }
  }

  std::vector<Operand> run(std::span<const Operand> inputs, std::vector<Step>* profile) override {
    const std::size_t side = holds(workspace_, inputs[0]) ? 0 : 1;
    std::optional<Runner>& body = sides_.at(side);
    if (!body)
      throw Error(node_.attributes.text(fmt::format("{}_error", ir::branch_sides.at(side))));
    for (std::size_t i = 1; i < inputs.size(); ++i) bind_checked(*body, i - 1, inputs[i]);
    outputs_.fill(*body, workspace_, profile);
    return outputs_.operands;
  }

 private:
  const ir::Node& node_;
  Workspace& workspace_;
  std::array<std::optional<Runner>, 2> sides_;
  Outputs outputs_;
};

/// The rows that a loop has given so far.
class Stack {
 public:
  void clear(const ir::Shape& stacked) {
    shape_ = ir::known_dims(stacked);
    std::ranges::replace(shape_, -1, 0);
    bytes_ = 0;
  }

  void push(Workspace& workspace, const Operand& row) {
    if (shape_[0] == 0) std::ranges::copy(*row.shape, shape_.begin() + 1);
    if (!std::equal(shape_.begin() + 1, shape_.end(), row.shape->begin())) {
      fail("a scan output has the shape {} in round {}, but {} before", to_string(*row.shape),
           shape_[0], to_string(Dims(shape_.begin() + 1, shape_.end())));
    }
    if (bytes_ + row.bytes > buffer_.bytes) {
      const Buffer old = std::exchange(buffer_, {});
      workspace.reserve(buffer_, nullptr, 2 * (bytes_ + row.bytes));
      workspace.queue->copy(buffer_.memory.get(), old.memory.get(), bytes_);
      workspace.queue->wait();
    }
    workspace.queue->copy(static_cast<char*>(buffer_.memory.get()) + bytes_, row.data, row.bytes);
    bytes_ += row.bytes;
    ++shape_[0];
  }

  /// With no rows, only the symbolic shape can say how large each would have been.
  void size_empty_rows(
      const std::function<std::optional<std::int64_t>(std::size_t axis)>& size_of_axis) {
    for (std::size_t axis = 1; axis < shape_.size() && shape_[0] == 0; ++axis)
      shape_[axis] = size_of_axis(axis - 1).value_or(shape_[axis]);
  }

  Operand operand(Workspace& workspace) { return workspace.reserve(buffer_, &shape_, bytes_); }

 private:
  Buffer buffer_;
  Dims shape_;
  std::size_t bytes_ = 0;
};

class Loop final : public Control {
 public:
  Loop(const ir::Graph& graph, const Executable::Stage& stage, Workspace& workspace)
      : graph_(graph),
        node_(*stage.control),
        workspace_(workspace),
        body_(*stage.bodies.at("body"), workspace),
        states_(node_.attributes.integer("states")),
        staging_(node_.inputs.size()),
        rounds_{Outputs(1 + node_.outputs.size()), Outputs(1 + node_.outputs.size())},
        stacks_(node_.outputs.size() - states_) {}

  std::vector<Operand> run(std::span<const Operand> inputs, std::vector<Step>* profile) override {
    require(!workspace_.capturing, "a loop cannot be captured into a CUDA graph");
    const auto limit = read_scalar<std::int64_t>(workspace_, inputs[0]);
    bool going = holds(workspace_, inputs[1]);
    const bool may_stop = body_.graph().type(body_.graph().outputs()[0].value).scalar() != 1.0;
    std::int64_t round = 0;
    std::vector<Operand> operands{host_scalar(round)};
    for (std::size_t i = 2; i < inputs.size(); ++i)
      operands.push_back(workspace_.make_usable(inputs[i], staging_[i]));
    for (std::size_t i = 0; i < stacks_.size(); ++i)
      stacks_[i].clear(graph_.shape(node_.outputs[states_ + i]));
    std::vector<Step> timed;
    for (; going && round < limit; ++round) {
      workspace_.report_round(round, limit);
      for (std::size_t i = 0; i < operands.size(); ++i) bind_checked(body_, i, operands[i]);
      Outputs& outputs = rounds_.at(round % 2);
      std::vector<Step> steps;
      outputs.fill(body_, workspace_, profile != nullptr ? &steps : nullptr);
      add_round(timed, std::move(steps));
      std::copy_n(outputs.operands.begin() + 1, states_, operands.begin() + 1);
      for (std::size_t i = 0; i < stacks_.size(); ++i)
        stacks_[i].push(workspace_, outputs.operands[1 + states_ + i]);
      going = !may_stop || holds(workspace_, outputs.operands[0]);
    }
    if (profile != nullptr) profile->insert(profile->end(), timed.begin(), timed.end());
    std::vector<Operand> results(states_);
    std::copy_n(operands.begin() + 1, states_, results.begin());
    for (std::size_t i = 0; i < stacks_.size(); ++i) {
      const ir::Shape& row = body_.graph().shape(body_.graph().outputs()[1 + states_ + i].value);
      stacks_[i].size_empty_rows([&](std::size_t axis) { return value_of(row[axis], operands); });
      results.push_back(stacks_[i].operand(workspace_));
    }
    return results;
  }

 private:
  /// One of the body's sizes, if it follows from the shapes of its inputs.
  std::optional<std::int64_t> value_of(const ir::Size& size,
                                       const std::vector<Operand>& operands) const {
    const ir::Graph& body = body_.graph();
    const auto input_of = [&](ir::Size::SymbolId symbol) -> std::size_t {
      return std::ranges::find(body.inputs(), body.source(symbol).value, &ir::Port::value) -
             body.inputs().begin();
    };
    if (!size.all_symbols(
            [&](ir::Size::SymbolId symbol) { return input_of(symbol) < operands.size(); }))
      return std::nullopt;
    ir::Shape numbers;
    Dims program;
    size.encode(
        [&](ir::Size::SymbolId symbol) {
          numbers.emplace_back(operands[input_of(symbol)].shape->at(body.source(symbol).axis));
          return std::ssize(numbers) - 1;
        },
        program);
    return std::max<std::int64_t>(ir::Size::decode(program, numbers).front().number(), 0);
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  Workspace& workspace_;
  Runner body_;
  std::size_t states_;
  std::vector<Buffer> staging_;
  /// Each round reads the states from one of these, and writes to the other.
  std::array<Outputs, 2> rounds_;
  std::vector<Stack> stacks_;
};

class Draw final : public Control {
 public:
  Draw(const ir::Attributes& attributes, Workspace& workspace)
      : workspace_(workspace),
        generator_(attributes.has("seed") ? attributes.integer("seed") : std::random_device()()) {}

  std::vector<Operand> run(std::span<const Operand> /*inputs*/,
                           std::vector<Step>* /*profile*/) override {
    require(!workspace_.capturing, "random numbers cannot be captured into a CUDA graph");
    drawn_ = generator_();
    return {host_scalar(drawn_)};
  }

 private:
  Workspace& workspace_;
  std::mt19937_64 generator_;
  std::uint64_t drawn_ = 0;
};

}  // namespace

std::unique_ptr<Control> make_control(const ir::Graph& graph, const Executable::Stage& stage,
                                      Workspace& workspace) {
  if (stage.control->op == ir::Op::branch) return std::make_unique<Branch>(stage, workspace);
  if (stage.control->op == ir::Op::loop) return std::make_unique<Loop>(graph, stage, workspace);
  if (stage.control->op == ir::Op::text) return make_text_stage(graph, *stage.control, workspace);
  if (stage.control->op == ir::Op::custom)
    return make_custom_stage(graph, *stage.control, workspace);
  return std::make_unique<Draw>(stage.control->attributes, workspace);
}

Step describe_control(const ir::Node& node) {
  Step step{std::string(ir::primitive(node.op).name), "", "control flow", {}, true};
  if (node.op == ir::Op::text) step = {node.attributes.text("function"), "", "strings", {}, true};
  for (const auto& origin : node.origins) step.nodes.push_back(origin->name);
  return step;
}

}  // namespace tenon::runtime
