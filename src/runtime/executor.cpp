#include "runtime/executor.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/os/system.h"
#include "base/text.h"

namespace tenon::runtime {
namespace {

bool overlap(const Operand& operand, const void* address, std::size_t bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(operand.data);
  const auto second = reinterpret_cast<std::uintptr_t>(address);
  return std::max(first, second) < std::min(first + operand.bytes, second + bytes);
}

/// Orders a run among the session's others. The replays of a captured one are the caller's to
/// order.
class RunScope {
 public:
  RunScope(Workspace& workspace, const Executable& executable) : workspace_(workspace) {
    if (!workspace_.capturing) workspace_.queue->begin_run(executable.stages.size() > 1);
  }
  RunScope(const RunScope&) = delete;
  RunScope& operator=(const RunScope&) = delete;
  ~RunScope() {
    if (!workspace_.capturing) workspace_.queue->end_run();
  }

 private:
  Workspace& workspace_;
};

}  // namespace

Executor::Executor(std::shared_ptr<const Executable> executable, int threads, Progress progress)
    : workspace_(std::move(executable), threads, std::move(progress)),
      runner_(*workspace_.executable, workspace_),
      state_(workspace_) {
  workspace_.strings.keep_all();
}

std::span<const ir::Port> Executor::inputs() const {
  const std::span ports(executable().graph->inputs());
  return ports.first(ports.size() - state_.count());
}

std::span<const ir::Port> Executor::outputs() const {
  const std::span ports(executable().graph->outputs());
  return ports.first(ports.size() - state_.count());
}

void Executor::check_device(const Tensor& tensor, std::string_view role,
                            const std::string& name) const {
  if (tensor.device().kind == Device::Kind::cuda && executable().backend->device() == cpu_device) {
    fail("{} {} is on {}, but the session runs on the CPU", role, quote(name),
         name_of(tensor.device()));
  }
}

Backend::PointerInfo Executor::locate(const void* address) {
  Backend& backend = *executable().backend;
  const Backend::PointerInfo found = backend.locate(address);
  if (workspace_.capturing && found.device == cpu_device) {
    if (const auto room = queue().room_in_capture(address))
      return {Backend::Residence::local, backend.device(), room};
  }
  return found;
}

std::span<std::byte> Executor::examine_working_memory(std::span<std::byte> memory) {
  void* start = memory.data();
  std::size_t bytes = memory.size();
  if (start == nullptr || bytes == 0) return {};
  const Backend::PointerInfo found = locate(start);
  if (found.residence != Backend::Residence::local) return memory.first(0);
  require(
      found.device == cpu_device ? is_readable(start, bytes) : found.room.value_or(bytes) >= bytes,
      "the working memory is said to have {} bytes, but {} is not the address of that much; it "
      "may have been freed",
      bytes, start);
  if (std::align(arena_alignment, 0, start, bytes) == nullptr) return memory.first(0);
  return memory.last(bytes);
}

Operand Executor::examine(std::string_view role, const ir::Port& port, PortMemory memory,
                          const Dims& shape, std::size_t bytes) {
  const void* address = memory.address;
  if (address == nullptr) return {address, &shape, bytes};
  Backend& backend = *executable().backend;
  const Backend::PointerInfo found = locate(address);
  const DType dtype = executable().graph->dtype(port.value);
  const auto what = [&] {
    return fmt::format("{} {} is {}{}, which takes {} bytes", role, quote(port.name),
                       name_of(dtype), tenon::to_string(shape), bytes);
  };
  if (found.room && *found.room < bytes)
    fail("{}, but its GPU allocation has only {} from that address on", what(), *found.room);
  const bool on_host = found.device == cpu_device;
  if (on_host && !memory.is_own && !is_readable(address, bytes)) {
    fail("{}, but {} is not the address of that much memory{}; it may have been freed", what(),
         address, backend.device() == cpu_device ? " on the host" : "");
  }
  if (found.other_context != nullptr && !workspace_.capturing)
    queue().follow_default_stream_of(found.other_context);
  const std::size_t alignment = backend.device() == cpu_device ? size_of(dtype) : port_alignment;
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
  return {address, &shape,
          bytes,   is_aligned && found.residence == Backend::Residence::local,
          on_host, found.is_pinned};
}

Operand Executor::examine_output(const Executable& running, std::size_t index, PortMemory memory,
                                 const Dims& shape, std::size_t bytes) {
  const std::vector<ir::Port>& ports = executable().graph->outputs();
  if (memory.address == nullptr && bytes > 0)
    fail("output {} has a null address", quote(ports[index].name));
  Operand output = examine("output", ports[index], memory, shape, bytes);
  // A kernel writes it, so a later stage that reads it on the host must wait for the device.
  if (output.usable_in_place && output.is_pinned) output.on_host = false;
  if (memory.is_own) return output;
  for (std::size_t other = 0; other < outputs_.size(); ++other) {
    if (!overlap(output, outputs_[other].data, outputs_[other].bytes)) continue;
    fail("outputs {} and {} overlap in memory", quote(ports[other].name), quote(ports[index].name));
  }
  outputs_[index] = output;
  // It is then written elsewhere, and copied here when the run has read all that it needs.
  for (std::size_t i = 0; i < workspace_.inputs.size(); ++i) {
    const Tensor& input = workspace_.inputs[i];
    const bool is_updated =
        running.updated_inputs[index] == i && input.data() == output.data && input.shape() == shape;
    output.usable_in_place &= is_updated || !overlap(output, input.data(), input.bytes());
  }
  return output;
}

Operand Executor::own_operand(const void* address, const Dims& shape, std::size_t bytes) const {
  return {address, &shape, bytes, true, executable().backend->device() == cpu_device};
}

Runner& Executor::general_runner() {
  if (!general_runner_) {
    workspace_.refuse_capture();
    workspace_.strings.forget_run();
    general_runner_.emplace(executable().general(), workspace_);
    workspace_.strings.keep_all();
  }
  return *general_runner_;
}

template <class Work>
void Executor::with_inputs(std::span<const Tensor> inputs, Purpose purpose, const Work& work) {
  const std::string unequal_axes = executable().check_inputs(inputs);
  workspace_.inputs = inputs;
  workspace_.capturing = queue().is_capturing();
  const auto use = [&](Runner& runner) {
    bind_inputs(runner, inputs, purpose);
    work(runner);
  };
  if (unequal_axes.empty()) return use(runner_);
  // If the run fails, that is the likely cause.
  with_context([&] { return std::string_view(unequal_axes); }, [&] { use(general_runner()); });
}

void Executor::bind_inputs(Runner& runner, std::span<const Tensor> inputs, Purpose purpose) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Port& port = runner.graph().inputs()[i];
    const Tensor& input = inputs[i];
    check_device(input, "input", port.name);
    // A caller who asks about new shapes has not made buffers for them yet.
    const bool is_read =
        purpose == Purpose::run ||
        std::ranges::any_of(runner.executable().stages, [&](const Executable::Stage& stage) {
          return stage.reads_on_host(port.value);
        });
    if (i >= this->inputs().size()) {
      runner.bind_input(i, own_operand(input.data(), input.shape(), input.bytes()));
      continue;
    }
    runner.bind_input(i, examine("input", port, {is_read ? input.data() : nullptr}, input.shape(),
                                 input.bytes()));
  }
}

Tensor Executor::fetch_input(std::size_t index, const Tensor& input) {
  const std::span<const ir::Port> ports = inputs();
  require(index < ports.size(), "there is no input {}: the engine has {}", index, ports.size());
  Tensor copy(input.dtype(), input.shape());
  if (copy.size() == 0) return copy;
  if (input.data() == nullptr) fail("input {} has a null address", quote(ports[index].name));
  workspace_.capturing = queue().is_capturing();
  workspace_.read(examine("input", ports[index], {input.data()}, input.shape(), input.bytes()),
                  copy.data());
  return copy;
}

void Executor::enqueue(std::span<const Tensor> inputs, const OutputProvider& provide,
                       std::vector<Step>* profile, std::span<std::byte> working_memory) {
  workspace_.strings.forget_run();
  workspace_.next_report.reset();
  workspace_.capturing = state_.count() > 0 && queue().is_capturing();
  with_inputs(state_.after(inputs, true), Purpose::run, [&](Runner& runner) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].data() == nullptr && inputs[i].size() > 0)
        fail("input {} has a null address", quote(executable().graph->inputs()[i].name));
    }
    workspace_.lent_arena = examine_working_memory(working_memory);
    outputs_.assign(runner.graph().outputs().size(), {});
    const RunScope scope(workspace_, runner.executable());
    state_.prepare_run();
    const auto destination = [&](std::size_t index, const Dims& shape, std::size_t bytes) {
      if (index >= outputs().size())
        return own_operand(state_.provide(index - outputs().size(), shape, bytes), shape, bytes);
      const DType dtype = executable().graph->dtype(outputs()[index].value);
      return examine_output(runner.executable(), index, provide(index, dtype, shape), shape, bytes);
    };
    runner.run(std::cref(destination), profile);
  });
}

void Executor::anticipate() {
  if (executable().backend->device() == cpu_device) return;
  // Planning that has progress to report compiles or tunes, which a guess does not repay.
  Progress progress = [](auto&&...) { fail("this is left to the run"); };
  std::swap(progress, workspace_.progress);
  try {
    if (const std::vector<Tensor> next = forecast_.after(workspace_.inputs); !next.empty())
      with_inputs(next, Purpose::plan, [](Runner& runner) { runner.plan_stages(); });
  } catch (const std::exception&) {
    // If the guess is right, the run will meet the same.
  }
  std::swap(progress, workspace_.progress);
}

std::vector<Dims> Executor::output_shapes(std::span<const Tensor> inputs) {
  std::vector<Dims> shapes;
  with_inputs(state_.after(inputs, false), Purpose::plan, [&](Runner& runner) {
    const std::map<std::uint32_t, Dims>& inferred = runner.infer_shapes(nullptr);
    for (const ir::Port& port : runner.graph().outputs()) {
      const auto found = inferred.find(port.value.id);
      shapes.push_back(found != inferred.end() ? found->second
                                               : ir::known_dims(runner.graph().shape(port.value)));
    }
  });
  shapes.resize(outputs().size());
  return shapes;
}

PlanSummary Executor::plan(std::span<const Tensor> inputs) {
  PlanSummary summary;
  with_inputs(state_.after(inputs, false), Purpose::plan,
              [&](Runner& runner) { runner.infer_shapes(&summary); });
  return summary;
}

PlanSummary Executor::plan_shapes(const std::vector<Dims>& shapes, bool only_sizes) {
  const ir::Graph& graph = *executable().graph;
  std::vector<Tensor> inputs;
  for (const ir::Port& port : graph.inputs())
    inputs.emplace_back(graph.dtype(port.value), shapes[inputs.size()], nullptr);
  PlanSummary summary;
  with_inputs(inputs, Purpose::plan,
              [&](Runner& runner) { runner.infer_shapes(only_sizes ? nullptr : &summary); });
  return summary;
}

/// A model may refuse some shapes in its range, and the largest may not fit. Neither is a fault
/// until such a shape is run.
void Executor::tune_rung(const Rung& rung) {
  bool is_valid = false;
  try {
    plan_shapes(rung.shapes, true);
    is_valid = true;
    plan_shapes(rung.shapes, false);
  } catch (const Error& error) {
    if (is_valid && dynamic_cast<const Exhausted*>(&error) == nullptr) throw;
    log(Severity::debug, fmt::format("a part of the range is not tuned: {}", error.what()));
  }
}

void Executor::tune_range(const std::vector<ShapeRange>& ranges, const PlanSummary& usual) {
  // These keep a session's start to seconds. Beyond them, a larger shape would tune alike.
  constexpr std::size_t most_trials = 120;
  constexpr double most_bytes = 4e9;
  std::set<std::string> kinds;
  double bytes = static_cast<double>(usual.memory_bytes);
  for (const Step& step : usual.steps) {
    if (!step.on_host) kinds.insert(step.operations + step.result);
  }
  for (const ShapeRange& range : ranges)
    bytes += std::accumulate(range.opt.begin(), range.opt.end(), 4.0, std::multiplies<double>());
  for (const Rung& rung : ladder(ranges, static_cast<int>(most_trials / (kinds.size() + 1)))) {
    if (bytes * rung.growth <= most_bytes) tune_rung(rung);
  }
}

void Executor::prepare_for_hints() {
  std::vector<ShapeRange> ranges;
  std::vector<Dims> usual;
  for (const ir::Port& port : executable().graph->inputs()) {
    const auto hint = executable().hints.find(port.name);
    const ir::Type& type = executable().graph->type(port.value);
    if (hint == executable().hints.end() && !is_static(type.shape)) return;
    ranges.push_back(hint != executable().hints.end()
                         ? hint->second
                         : ShapeRange{type.dims(), type.dims(), type.dims()});
    usual.push_back(ranges.back().opt);
  }
  const Executable::Stage& first = executable().stages.front();
  for (std::size_t i = 0; i < first.inputs.size(); ++i) {
    if (first.reads_on_host(i)) return;
  }
  if (executable().hints.empty()) return;
  workspace_.is_tuning_range = true;
  with_context([] { return "with the shapes that the engine was built for"; },
               [&] {
                 const PlanSummary summary = plan_shapes(usual, false);
                 if (executable().backend->device() != cpu_device) tune_range(ranges, summary);
               });
  workspace_.is_tuning_range = false;
}

}  // namespace tenon::runtime
