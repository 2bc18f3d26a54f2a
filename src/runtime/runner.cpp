#include "runtime/runner.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/os/threads.h"
#include "base/text.h"
#include "runtime/control/control.h"

namespace tenon::runtime {
namespace {

constexpr std::size_t most_plans = 64;

std::vector<Step> host_steps(const Sizing& sizing, const ir::Placement& placement) {
  std::vector<Step> steps;
  for (const ir::Node& node : sizing.graph().nodes()) {
    if (!placement.is_planned(node) || node.op == ir::Op::sizes) continue;
    steps.push_back(describe_step(std::string(ir::primitive(node.op).name), sizing, node.inputs,
                                  node.output(), "shape arithmetic", node.origins));
    steps.back().on_host = true;
  }
  return steps;
}

std::shared_ptr<const void> known_elements(const ir::Type& type) {
  if (!type.value || !type.is_small()) return nullptr;
  const auto tensor = std::make_shared<const Tensor>(*type.value);
  return {tensor, tensor->data()};
}

/// For each input of a stage, a bit for each axis whose size anything reads. An input may be there
/// only because it is where some symbol comes from.
std::vector<std::uint64_t> axes_that_count(const Executable::Stage& stage) {
  if (stage.program == nullptr) return {};
  constexpr std::uint64_t all = ~std::uint64_t{0};
  const ir::Graph& graph = stage.program->graph();
  std::vector<std::uint64_t> by_value(graph.value_count());
  for (const ir::Port& port : graph.outputs()) by_value[port.value.id] = all;
  for (const ir::Node& node : graph.nodes()) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      by_value[node.inputs[i].id] |=
          node.op == ir::Op::sizes ? std::uint64_t{1} << node.attributes.integers("axes")[i] : all;
    }
  }
  std::vector<std::uint64_t> axes;
  for (const ir::Port& port : graph.inputs()) axes.push_back(by_value[port.value.id]);
  return axes;
}

}  // namespace

Runner::Runner(const Executable& executable, Workspace& workspace)
    : executable_(executable), workspace_(workspace), operands_(graph().value_count()) {
  for (const ir::Port& port : graph().outputs())
    output_ports_.emplace(port.value.id, output_ports_.size());
  for (const Executable::Stage& stage : executable.stages) {
    const std::size_t slots = 1 + stage.inputs.size() + stage.outputs.size();
    stages_.push_back({{},
                       Bindings(slots),
                       std::vector<Buffer>(slots),
                       stage.control != nullptr ? make_control(graph(), stage, workspace) : nullptr,
                       axes_that_count(stage)});
    for (const ir::Value input : stage.inputs) {
      if (const std::optional<Tensor>& constant = graph().type(input).value)
        operands_[input.id] = {constant->data(), &constant->shape(), constant->bytes(), false,
                               true};
    }
  }
}

Runner::~Runner() = default;

/// The key is each input's shape, followed by its elements where those decide shapes.
void Runner::make_key(const Executable::Stage& stage) {
  key_.clear();
  const std::vector<std::uint64_t>& keyed = stages_[&stage - executable_.stages.data()].keyed_axes;
  for (std::size_t i = 0; i < stage.inputs.size(); ++i) {
    const Operand& input = operands_[stage.inputs[i].id];
    for (std::size_t axis = 0; axis < input.shape->size(); ++axis) {
      const std::int64_t size = (keyed[i] >> axis & 1U) != 0 ? (*input.shape)[axis] : 0;
      key_.append(reinterpret_cast<const char*>(&size), sizeof size);
    }
    if (!stage.reads_on_host(i) || input.bytes == 0) continue;
    if (input.data == nullptr) {
      fail("input {} decides shapes, so its elements are needed",
           quote(std::ranges::find(graph().inputs(), stage.inputs[i], &ir::Port::value)->name));
    }
    key_.resize(key_.size() + input.bytes);
    char* elements = key_.data() + key_.size() - input.bytes;
    workspace_.read(input, elements);
  }
}

ir::Types Runner::types_from_key(const Executable::Stage& stage) const {
  ir::Types types;
  std::string_view key = key_;
  for (std::size_t i = 0; i < stage.inputs.size(); ++i) {
    const Dims& shape = *operands_[stage.inputs[i].id].shape;
    types.push_back({graph().dtype(stage.inputs[i]), ir::to_shape(shape)});
    key.remove_prefix(shape.size() * sizeof(std::int64_t));
    if (!stage.reads_on_host(i)) continue;
    const Tensor elements(types.back().dtype, shape);
    key.remove_prefix(key.copy(elements.data<char>(), elements.bytes()));
    types.back() = ir::Type::of(elements);
  }
  return types;
}

Sizing Runner::size_from_key(const Executable::Stage& stage) const {
  return stage.sizer->size(types_from_key(stage));
}

bool Runner::recall_plan(std::size_t index) {
  auto& plans = stages_[index].plans;
  const auto found = std::ranges::find(plans, key_, &Planned::key);
  if (found == plans.end()) return false;
  plans.splice(plans.begin(), plans, found);
  return true;
}

const std::shared_ptr<Runner::Planned>& Runner::find_plan(std::size_t index) {
  const Executable::Stage& stage = executable_.stages[index];
  make_key(stage);
  if (recall_plan(index)) return stages_[index].plans.front();
  workspace_.refuse_capture();
  const Sizing sizing = size_from_key(stage);
  const Executable& whole = *workspace_.executable;
  bool& has_tuned_range = stages_[index].has_tuned_range;
  const bool within_hints =
      has_tuned_range && !workspace_.is_tuning_range && whole.is_within_hints(workspace_.inputs);
  has_tuned_range |= workspace_.is_tuning_range;
  const PlanOptions options{within_hints, workspace_.progress, whole.tuning, workspace_.tuning,
                            workspace_.has_guards};
  return keep_plan(index, make_plan(index, key_, sizing, options));
}

std::shared_ptr<Runner::Planned> Runner::make_plan(std::size_t index, std::string key,
                                                   const Sizing& sizing,
                                                   const PlanOptions& options) const {
  Program& program = *executable_.stages[index].program;
  auto planned = std::make_shared<Planned>(
      Planned{std::move(key), program.plan(sizing, *workspace_.queue, options), {}, {}, sizing});
  for (const ir::Port& port : sizing.graph().outputs()) {
    planned->output_shapes.push_back(sizing.dims(port.value));
    planned->output_bytes.push_back(sizing.bytes(port.value));
    planned->known_outputs.push_back(known_elements(sizing.type(port.value)));
  }
  return planned;
}

const std::shared_ptr<Runner::Planned>& Runner::keep_plan(std::size_t index,
                                                          std::shared_ptr<Planned> planned) {
  auto& plans = stages_[index].plans;
  if (plans.size() > most_plans) plans.pop_back();
  return plans.emplace_front(std::move(planned));
}

void Runner::plan_ahead(std::size_t count, const std::function<void(std::size_t)>& bind) {
  constexpr int most_threads = 8, plans_for_thread = 4;
  struct Wanted {
    std::string key;
    ir::Types types;
    Tuning made = {};
    std::shared_ptr<Planned> planned = {};
    /// The plan whose place it takes, so that the threads share the freeing too.
    std::shared_ptr<Planned> evicted = {};
  };
  const Executable::Stage& stage = executable_.stages.at(0);
  std::vector<Wanted> wanted;
  for (std::size_t run = 0; run < std::min(count, most_plans / 2); ++run) {
    bind(run);
    make_key(stage);
    if (!recall_plan(0) && std::ranges::count(wanted, key_, &Wanted::key) == 0)
      wanted.push_back({key_, types_from_key(stage)});
  }
  if (thread_count_ == 0) thread_count_ = std::min(most_threads, default_thread_count());
  const int threads = std::min(thread_count_, static_cast<int>(wanted.size()) / plans_for_thread);
  if (threads < 2) return;
  auto& plans = stages_[0].plans;
  for (Wanted& own : wanted) {
    if (plans.size() + wanted.size() <= most_plans) break;
    own.evicted = std::move(plans.back());
    plans.pop_back();
  }
  std::atomic<std::size_t> next = 0;
  run_together(threads, [&](int /*thread*/) {
    for (std::size_t i = next++; i < wanted.size(); i = next++) {
      Wanted& own = wanted[i];
      own.evicted.reset();
      try {
        own.planned =
            make_plan(0, own.key, stage.sizer->size(std::move(own.types)),
                      {false, {}, workspace_.executable->tuning, own.made, workspace_.has_guards});
      } catch (const Error&) {
        next = wanted.size();
      }
    }
  });
  for (Wanted& own : wanted) {
    workspace_.tuning.merge(own.made);
    if (own.planned != nullptr) keep_plan(0, std::move(own.planned));
  }
}

std::optional<Operand> Runner::claim_outputs(ir::Value value, const Dims& shape, std::size_t bytes,
                                             const Destinations& destinations) {
  std::optional<Operand> direct;
  for (auto [port, end] = output_ports_.equal_range(value.id); port != end; ++port) {
    const Operand target = destinations(port->second, shape, bytes);
    if (!direct && target.usable_in_place && !workspace_.has_guards)
      direct = {target.data, &shape, bytes, true, target.on_host};
    else
      deliveries_.emplace_back(target.data, value);
  }
  return direct;
}

void Runner::bind_stage(std::size_t index, const Planned& planned,
                        const Destinations& destinations) {
  const Executable::Stage& stage = executable_.stages[index];
  StageState& state = stages_[index];
  std::size_t slot = 0;
  const auto bind = [&](const Operand& operand) {
    state.bindings[slot] = const_cast<void*>(operand.data);
  };
  bind(workspace_.reserve_arena(planned.plan->arena_bytes()));
  for (std::size_t i = 0; i < stage.inputs.size(); ++i) {
    ++slot;
    if (!stage.reads_on_host(i))
      bind(workspace_.make_usable(operands_[stage.inputs[i].id], state.staging[slot]));
  }
  for (std::size_t i = 0; i < stage.outputs.size(); ++i) {
    ++slot;
    const Dims& shape = planned.output_shapes[i];
    const std::size_t bytes = planned.output_bytes[i];
    const std::optional<Operand> direct =
        claim_outputs(stage.outputs[i], shape, bytes, destinations);
    bind(operands_[stage.outputs[i].id] =
             direct ? *direct : workspace_.reserve(state.staging[slot], &shape, bytes));
    operands_[stage.outputs[i].id].known = planned.known_outputs[i];
  }
}

void Runner::run_program(std::size_t index, const Destinations& destinations,
                         std::vector<Step>* profile) {
  const std::shared_ptr<Planned>& planned = find_plan(index);
  workspace_.keep_for_capture(planned);
  bind_stage(index, *planned, destinations);
  if (profile == nullptr) {
    planned->plan->run(stages_[index].bindings, *workspace_.queue);
    // Only now, since freeing a plan takes a tenth as long as making one.
    if (auto& plans = stages_[index].plans; plans.size() > most_plans) plans.pop_back();
    return;
  }
  std::vector<Step> steps = planned->plan->steps();
  const std::vector<double> times =
      planned->plan->time_steps(stages_[index].bindings, *workspace_.queue);
  for (std::size_t i = 0; i < steps.size(); ++i) steps[i].milliseconds = times[i];
  std::ranges::move(host_steps(planned->sizing, executable_.stages[index].placement),
                    std::back_inserter(*profile));
  profile->insert(profile->end(), steps.begin(), steps.end());
}

std::vector<Operand> Runner::operands_of(const Executable::Stage& stage) const {
  std::vector<Operand> inputs;
  for (const ir::Value input : stage.inputs) inputs.push_back(operands_[input.id]);
  return inputs;
}

Step Runner::control_step(std::size_t index, std::span<const Operand> inputs) const {
  const std::optional<Step> own = stages_[index].control->describe(inputs);
  return own ? *own : describe_control(*executable_.stages[index].control);
}

void Runner::run_control(std::size_t index, const Destinations& destinations,
                         std::vector<Step>* profile) {
  const ir::Node& node = *executable_.stages[index].control;
  const std::vector<Operand> inputs = operands_of(executable_.stages[index]);
  std::vector<bool> is_claimed(node.outputs.size());
  const auto claim = [&](std::size_t result, const Dims& shape, std::size_t bytes) -> void* {
    is_claimed[result] = true;
    const auto direct = claim_outputs(node.outputs[result], shape, bytes, destinations);
    return direct ? const_cast<void*>(direct->data) : nullptr;
  };
  const auto work = [&] {
    if (profile != nullptr) profile->push_back(control_step(index, inputs));
    return stages_[index].control->run_into(inputs, std::cref(claim), profile);
  };
  const std::vector<Operand> results = with_context([&] { return describe(node.origins); }, work);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const ir::Value value = node.outputs[i];
    Operand& result = operands_[value.id] = results[i];
    if (is_claimed[i]) continue;
    // A loop of no rounds hands on its inputs, which the delivery of an output may overwrite.
    if (result.usable_in_place && std::ranges::count(inputs, result.data, &Operand::data) > 0) {
      result.usable_in_place = false;
      result = workspace_.make_usable(result, stages_[index].staging[1 + i]);
    }
    if (const auto direct = claim_outputs(value, *result.shape, result.bytes, destinations))
      deliveries_.emplace_back(direct->data, value);
  }
}

void Runner::run(const Destinations& destinations, std::vector<Step>* profile) {
  deliveries_.clear();
  for (std::size_t index = 0; index < stages_.size(); ++index) {
    if (stages_[index].control != nullptr)
      run_control(index, destinations, profile);
    else
      run_program(index, destinations, profile);
  }
  for (const auto& [target, value] : deliveries_)
    workspace_.queue->copy(const_cast<void*>(target), operands_[value.id].data,
                           operands_[value.id].bytes);
}

bool Runner::can_infer_shapes(std::size_t index) const {
  const Executable::Stage& stage = executable_.stages[index];
  for (std::size_t i = 0; i < stage.inputs.size(); ++i) {
    const ir::Value input = stage.inputs[i];
    const bool is_computed = graph().producer(input) != nullptr;
    if (is_computed && !inferred_.contains(input.id)) return false;
    // For the first stage, the caller is told that the elements are needed.
    if (index > 0 && stage.reads_on_host(i) && operands_[input.id].data == nullptr) return false;
  }
  return true;
}

std::vector<Dims> Runner::infer_program_shapes(std::size_t index, PlanSummary* summary) {
  if (!can_infer_shapes(index)) return {};
  if (summary == nullptr) {
    make_key(executable_.stages[index]);
    const auto& plans = stages_[index].plans;
    if (const auto found = std::ranges::find(plans, key_, &Planned::key); found != plans.end())
      return (*found)->output_shapes;
    const Sizing sizing = size_from_key(executable_.stages[index]);
    std::vector<Dims> shapes;
    for (const ir::Port& port : sizing.graph().outputs()) shapes.push_back(sizing.dims(port.value));
    return shapes;
  }
  const Planned& planned = *find_plan(index);
  std::ranges::move(host_steps(planned.sizing, executable_.stages[index].placement),
                    std::back_inserter(summary->steps));
  std::ranges::move(planned.plan->steps(), std::back_inserter(summary->steps));
  summary->memory_bytes = std::max(summary->memory_bytes, planned.plan->arena_bytes());
  return planned.output_shapes;
}

std::vector<Dims> Runner::infer_control_shapes(std::size_t index, PlanSummary* summary) {
  const ir::Node& node = *executable_.stages[index].control;
  const bool is_known = can_infer_shapes(index);
  const std::vector<Operand> inputs =
      is_known ? operands_of(executable_.stages[index]) : std::vector<Operand>();
  const auto work = [&] {
    if (summary != nullptr) summary->steps.push_back(control_step(index, inputs));
    return is_known ? stages_[index].control->plan(inputs, summary) : std::vector<Dims>();
  };
  return with_context([&] { return describe(node.origins); }, work);
}

void Runner::plan_stages() {
  for (std::size_t index = 0; index < stages_.size(); ++index) {
    const Executable::Stage& stage = executable_.stages[index];
    if (stage.control != nullptr) return;
    for (std::size_t i = 0; i < stage.inputs.size(); ++i) {
      if (stage.reads_on_host(i)) return;
    }
    const Planned& planned = *find_plan(index);
    for (std::size_t i = 0; i < stage.outputs.size(); ++i)
      operands_[stage.outputs[i].id] = {nullptr, &planned.output_shapes[i]};
  }
}

const std::map<std::uint32_t, Dims>& Runner::infer_shapes(PlanSummary* summary) {
  inferred_.clear();
  for (std::size_t index = 0; index < stages_.size(); ++index) {
    std::vector<Dims> shapes = stages_[index].control != nullptr
                                   ? infer_control_shapes(index, summary)
                                   : infer_program_shapes(index, summary);
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const ir::Value output = executable_.stages[index].outputs[i];
      const Dims& shape = inferred_[output.id] = std::move(shapes[i]);
      if (graph().producer(output) != nullptr) operands_[output.id] = {nullptr, &shape};
    }
  }
  return inferred_;
}

}  // namespace tenon::runtime
