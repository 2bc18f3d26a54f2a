#include "runtime/executor.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"

namespace tenon::runtime {
namespace {

constexpr std::size_t most_plans = 64;
constexpr std::string_view capture_advice =
    "run these shapes once before capturing them into a CUDA graph";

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

}  // namespace

Executor::Executor(std::shared_ptr<const Executable> executable, int threads, Progress progress)
    : executable_(std::move(executable)),
      queue_(executable_->backend->create_queue(threads)),
      progress_(std::move(progress)),
      operands_(executable_->graph->value_count()) {
  for (const Executable::Stage& stage : executable_->stages) {
    const std::size_t slots = 1 + stage.inputs.size() + stage.outputs.size();
    stages_.push_back({{}, Bindings(slots), std::vector<Buffer>(slots)});
  }
}

void Executor::check_device(const Tensor& tensor, std::string_view role,
                            const std::string& name) const {
  if (tensor.device().kind == Device::Kind::cuda && executable_->backend->device() == cpu_device) {
    fail("{} {} is on {}, but the session runs on the CPU", role, quote(name),
         name_of(tensor.device()));
  }
}

Executor::Operand Executor::examine(std::string_view role, const ir::Port& port,
                                    const void* address, const Dims& shape,
                                    std::size_t bytes) const {
  if (address == nullptr) return {address, &shape, bytes};
  Backend& backend = *executable_->backend;
  const Backend::Whereabouts found = backend.locate(address);
  const DType dtype = executable_->graph->dtype(port.value);
  const auto what = [&] {
    return fmt::format("{} {} is {}{}, which takes {} bytes", role, quote(port.name),
                       name_of(dtype), tenon::to_string(shape), bytes);
  };
  if (found.room && *found.room < bytes)
    fail("{}, but its GPU allocation has only {} from that address on", what(), *found.room);
  const bool on_host = found.device == cpu_device;
  if (on_host && !is_readable(address, bytes)) {
    fail("{}, but {} is not the address of that much memory{}; it may have been freed", what(),
         address, backend.device() == cpu_device ? " on the host" : "");
  }
  const std::size_t alignment = backend.device() == cpu_device ? size_of(dtype) : port_alignment;
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
  return {address, &shape, bytes, is_aligned && found.residence == Backend::Residence::local,
          on_host};
}

void Executor::bind_inputs(std::span<const Tensor> inputs, Purpose purpose) {
  executable_->check_inputs(inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Port& port = executable_->graph->inputs()[i];
    const Tensor& input = inputs[i];
    check_device(input, "input", port.name);
    // A caller who asks about new shapes has not made buffers for them yet.
    const bool is_read =
        purpose == Purpose::run || executable_->stages.front().reads_on_host(port.value);
    operands_[port.value.id] =
        examine("input", port, is_read ? input.data() : nullptr, input.shape(), input.bytes());
  }
  capturing_ = queue_->is_capturing();
}

/// The key is each input's shape, followed by its elements where those decide shapes.
void Executor::make_key(const Executable::Stage& stage) {
  key_.clear();
  for (std::size_t i = 0; i < stage.inputs.size(); ++i) {
    const Operand& input = operands_[stage.inputs[i].id];
    key_.append(reinterpret_cast<const char*>(input.shape->data()),
                input.shape->size() * sizeof(std::int64_t));
    if (!stage.reads_on_host(i) || input.bytes == 0) continue;
    if (input.data == nullptr) {
      fail("input {} decides shapes, so its elements are needed",
           quote(std::ranges::find(executable_->graph->inputs(), stage.inputs[i], &ir::Port::value)
                     ->name));
    }
    key_.resize(key_.size() + input.bytes);
    char* elements = key_.data() + key_.size() - input.bytes;
    read(input, elements);
  }
}

void Executor::read(const Operand& operand, void* to) {
  if (operand.on_host) {
    std::memcpy(to, operand.data, operand.bytes);
    return;
  }
  require(!capturing_,
          "a shape depends on elements in GPU memory, so the run cannot be captured into a CUDA "
          "graph");
  queue_->copy(to, operand.data, operand.bytes);
  queue_->wait();
  queue_->report_faults();
}

Tensor Executor::fetch_input(std::size_t index, const Tensor& input) {
  const std::vector<ir::Port>& ports = executable_->graph->inputs();
  require(index < ports.size(), "there is no input {}: the engine has {}", index, ports.size());
  Tensor copy(input.dtype(), input.shape());
  if (copy.size() == 0) return copy;
  if (input.data() == nullptr) fail("input {} has a null address", quote(ports[index].name));
  capturing_ = queue_->is_capturing();
  read(examine("input", ports[index], input.data(), input.shape(), input.bytes()), copy.data());
  return copy;
}

Sizing Executor::size_stage(const Executable::Stage& stage) const {
  ir::Types types;
  std::string_view key = key_;
  for (std::size_t i = 0; i < stage.inputs.size(); ++i) {
    const Dims& shape = *operands_[stage.inputs[i].id].shape;
    types.push_back({executable_->graph->dtype(stage.inputs[i]), ir::to_shape(shape)});
    key.remove_prefix(shape.size() * sizeof(std::int64_t));
    if (!stage.reads_on_host(i)) continue;
    const Tensor elements(types.back().dtype, shape);
    key.remove_prefix(key.copy(elements.data<char>(), elements.bytes()));
    types.back() = ir::Type::of(elements);
  }
  return {stage.program->graph(), stage.placement, types};
}

const std::shared_ptr<Executor::Planned>& Executor::find_plan(std::size_t index,
                                                              std::span<const Tensor> inputs) {
  const Executable::Stage& stage = executable_->stages[index];
  auto& plans = stages_[index].plans;
  make_key(stage);
  if (const auto found = std::ranges::find(plans, key_, &Planned::key); found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
    return plans.front();
  }
  require(!capturing_, "{}", capture_advice);
  const Sizing sizing = size_stage(stage);
  auto planned = std::make_shared<Planned>(
      Planned{key_,
              stage.program->plan(
                  sizing, *queue_,
                  {executable_->is_within_hints(inputs), progress_, executable_->tuning, tuning_}),
              {},
              {},
              host_steps(sizing, stage.placement)});
  for (const ir::Port& port : sizing.graph().outputs()) {
    planned->output_shapes.push_back(sizing.dims(port.value));
    planned->output_bytes.push_back(sizing.bytes(port.value));
  }
  if (plans.size() == most_plans) plans.pop_back();
  return plans.emplace_front(std::move(planned));
}

void Executor::keep_for_capture(const std::shared_ptr<const void>& resource) {
  if (capturing_ && std::ranges::find(captured_, resource) == captured_.end())
    captured_.push_back(resource);
}

void* Executor::reserve(Buffer& buffer, std::size_t bytes) {
  if (buffer.memory == nullptr || buffer.bytes < bytes) {
    require(!capturing_, "{}", capture_advice);
    buffer = {};  // Free the old block first: both may not fit.
    buffer = {executable_->backend->allocate(bytes), bytes};
  }
  keep_for_capture(buffer.memory);
  return buffer.memory.get();
}

void Executor::bind_stage(std::size_t index, const Planned& planned,
                          const OutputProvider& provide) {
  const Executable::Stage& stage = executable_->stages[index];
  const std::vector<ir::Port>& ports = executable_->graph->outputs();
  StageState& state = stages_[index];
  std::size_t slot = 0;
  state.bindings[slot] = reserve(arena_, planned.plan->arena_bytes());
  for (std::size_t i = 0; i < stage.inputs.size(); ++i) {
    const Operand& input = operands_[stage.inputs[i].id];
    ++slot;
    if (stage.reads_on_host(i)) continue;
    state.bindings[slot] = input.usable_in_place ? const_cast<void*>(input.data)
                                                 : reserve(state.staging[slot], input.bytes);
    if (!input.usable_in_place) queue_->copy(state.bindings[slot], input.data, input.bytes);
  }
  for (std::size_t i = 0; i < stage.outputs.size(); ++i) {
    const ir::Value value = stage.outputs[i];
    const DType dtype = executable_->graph->dtype(value);
    void* address = nullptr;
    for (std::size_t port = 0; port < ports.size(); ++port) {
      if (ports[port].value != value) continue;
      void* target = provide(port, dtype, planned.output_shapes[i]);
      if (target == nullptr && planned.output_bytes[i] > 0)
        fail("output {} has a null address", quote(ports[port].name));
      const Operand output =
          examine("output", ports[port], target, planned.output_shapes[i], planned.output_bytes[i]);
      if (address == nullptr && output.usable_in_place)
        address = target;
      else
        deliveries_.emplace_back(target, value);
    }
    ++slot;
    state.bindings[slot] =
        address != nullptr ? address : reserve(state.staging[slot], planned.output_bytes[i]);
    operands_[value.id] = {state.bindings[slot], &planned.output_shapes[i], planned.output_bytes[i],
                           true, executable_->backend->device() == cpu_device};
  }
}

void Executor::enqueue(std::span<const Tensor> inputs, const OutputProvider& provide,
                       std::vector<Step>* profile) {
  queue_->report_faults();
  bind_inputs(inputs, Purpose::run);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].data() == nullptr && inputs[i].size() > 0)
      fail("input {} has a null address", quote(executable_->graph->inputs()[i].name));
  }
  deliveries_.clear();
  for (std::size_t index = 0; index < stages_.size(); ++index) {
    const std::shared_ptr<Planned>& planned = find_plan(index, inputs);
    keep_for_capture(planned);
    bind_stage(index, *planned, provide);
    if (profile == nullptr) {
      planned->plan->run(stages_[index].bindings, *queue_);
      continue;
    }
    std::vector<Step> steps = planned->plan->steps();
    const std::vector<double> times = planned->plan->time_steps(stages_[index].bindings, *queue_);
    for (std::size_t i = 0; i < steps.size(); ++i) steps[i].milliseconds = times[i];
    profile->insert(profile->end(), planned->host_steps.begin(), planned->host_steps.end());
    profile->insert(profile->end(), steps.begin(), steps.end());
  }
  for (const auto& [target, value] : deliveries_)
    queue_->copy(target, operands_[value.id].data, operands_[value.id].bytes);
}

std::vector<Dims> Executor::output_shapes(std::span<const Tensor> inputs) {
  bind_inputs(inputs, Purpose::plan);
  const Executable::Stage& first = executable_->stages.front();
  make_key(first);
  const Sizing sizing = size_stage(first);
  std::vector<Dims> shapes;
  for (const ir::Port& port : executable_->graph->outputs()) {
    const auto found = std::ranges::find(first.outputs, port.value);
    shapes.push_back(
        found == first.outputs.end()
            ? ir::known_dims(executable_->graph->shape(port.value))
            : sizing.dims(sizing.graph().outputs()[found - first.outputs.begin()].value));
  }
  return shapes;
}

PlanSummary Executor::plan(std::span<const Tensor> inputs) {
  bind_inputs(inputs, Purpose::plan);
  const Planned& planned = *find_plan(0, inputs);
  PlanSummary summary{planned.host_steps, planned.plan->arena_bytes()};
  std::ranges::move(planned.plan->steps(), std::back_inserter(summary.steps));
  return summary;
}

void Executor::prepare_for_hints() {
  std::vector<Tensor> inputs;
  for (const ir::Port& port : executable_->graph->inputs()) {
    const auto hint = executable_->hints.find(port.name);
    const ir::Type& type = executable_->graph->type(port.value);
    if (hint == executable_->hints.end() && !is_static(type.shape)) return;
    inputs.emplace_back(type.dtype,
                        hint != executable_->hints.end() ? hint->second.opt : type.dims(), nullptr);
  }
  const Executable::Stage& first = executable_->stages.front();
  for (std::size_t i = 0; i < first.inputs.size(); ++i) {
    if (first.reads_on_host(i)) return;
  }
  if (executable_->hints.empty()) return;
  with_context([] { return "with the shapes that the engine was built for"; },
               [&] {
                 bind_inputs(inputs, Purpose::plan);
                 find_plan(0, inputs);
               });
}

}  // namespace tenon::runtime
