#include <algorithm>
#include <tuple>

#include "api/state.h"
#include "base/checked.h"
#include "base/text.h"

namespace tenon {
namespace {

using runtime::Executor;
using runtime::PortMemory;

template <class Work>
decltype(auto) in_turn(Session::State& state, const Work& work) {
  require(!state.mutex.is_held_here(),
          "the session is in the middle of a call on this thread, so its own callback or a signal "
          "handler cannot use it");
  const std::lock_guard lock(state.mutex);
  return guarded({}, [&] { return work(state.executor()); });
}

/// Takes the session's turn, with its work going to `stream` or else to its own.
template <class Work>
decltype(auto) in_turn(Session::State& state, std::optional<void*> stream, const Work& work) {
  return in_turn(state, [&](Executor& executor) {
    executor.queue().use_stream(stream);
    return work(executor);
  });
}

std::vector<Tensor> in_order(const Executor& executor, const TensorMap& inputs) {
  const std::span<const ir::Port> ports = executor.inputs();
  const auto names = [&] {
    return join(ports, ", ", [](const ir::Port& port) { return quote(port.name); });
  };
  for (const auto& [name, tensor] : inputs) {
    if (std::ranges::count(ports, name, &ir::Port::name) > 0) continue;
    require(std::ranges::count(executor.executable().graph->inputs(), name, &ir::Port::name) == 0,
            "input {} is part of the state, which the session keeps; leave it out", quote(name));
    std::vector<std::string> missing;
    for (const ir::Port& port : ports) {
      if (!inputs.contains(port.name)) missing.push_back(port.name);
    }
    fail("there is no input {}; the inputs are {}{}", quote(name), names(),
         suggestion(name, missing));
  }
  std::vector<Tensor> tensors;
  for (const ir::Port& port : ports) {
    if (!inputs.contains(port.name))
      fail("input {} is missing; the inputs are {}", quote(port.name), names());
    tensors.push_back(inputs.at(port.name));
  }
  return tensors;
}

Tensor allocate_output(Executor& executor, DType dtype, const Dims& shape) {
  runtime::Backend& backend = *executor.executable().backend;
  const std::shared_ptr<void> memory =
      backend.allocate_output(Tensor(dtype, shape, nullptr).bytes(), executor.queue());
  return {dtype, shape, memory.get(), memory, backend.device()};
}

void finish(Executor& executor) { executor.queue().synchronize(); }

/// Gives the outputs that are `wanted`, or all if that is null.
TensorMap run_and_wait(Executor& executor, const TensorMap& inputs,
                       const std::vector<std::string>* wanted) {
  const bool on_gpu = std::ranges::any_of(
      inputs, [](const auto& entry) { return entry.second.device().kind == Device::Kind::cuda; });
  const bool runs_on_gpu = executor.executable().backend->device() != cpu_device;
  TensorMap outputs;
  TensorMap unwanted;
  const std::vector<Tensor> ordered = in_order(executor, inputs);
  executor.enqueue(ordered, [&](std::size_t index, DType dtype, const Dims& shape) {
    const std::string& name = executor.executable().graph->outputs()[index].name;
    const bool is_wanted = wanted == nullptr || std::ranges::count(*wanted, name) > 0;
    Tensor& output = (is_wanted ? outputs : unwanted)[name];
    output = (is_wanted ? on_gpu : runs_on_gpu) ? allocate_output(executor, dtype, shape)
                                                : Tensor(dtype, shape);
    return PortMemory{output.data(), true};
  });
  executor.anticipate();
  finish(executor);
  executor.state().advance();
  return outputs;
}

/// Inputs and outputs in the device's memory, so that timings leave out the transfers.
class BenchmarkBuffers {
 public:
  BenchmarkBuffers(Executor& executor, const TensorMap& inputs)
      : executor_(executor),
        backend_(*executor.executable().backend),
        inputs_(in_order(executor, inputs)),
        outputs_(executor.executable().graph->outputs().size()) {
    run();  // It checks the inputs, and plans.
    const ir::Graph& graph = *executor.executable().graph;
    const ir::Placement placement = ir::place(graph);
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (placement.needed[graph.inputs()[i].value.id]) continue;
      const std::shared_ptr<void> copy = backend_.allocate(inputs_[i].bytes());
      executor.queue().copy(copy.get(), inputs_[i].data(), inputs_[i].bytes());
      inputs_[i] = {inputs_[i].dtype(), inputs_[i].shape(), copy.get(), copy, backend_.device()};
    }
    finish(executor);
  }

  void run(std::vector<Step>* profile = nullptr) {
    executor_.enqueue(
        inputs_,
        [this](std::size_t index, DType dtype, const Dims& shape) {
          // A size that depends on random numbers differs from run to run.
          const std::size_t bytes = product(shape) * size_of(dtype);
          runtime::Buffer& buffer = outputs_[index];
          if (buffer.memory == nullptr || bytes > buffer.bytes)
            buffer = {backend_.allocate(bytes), bytes};
          return PortMemory{buffer.memory.get(), true};
        },
        profile);
  }

 private:
  Executor& executor_;
  runtime::Backend& backend_;
  std::vector<Tensor> inputs_;
  std::vector<runtime::Buffer> outputs_;
};

}  // namespace

Session::State::State(std::shared_ptr<const runtime::Executable> shared,
                      const SessionOptions& options)
    : executable(std::move(shared)), threads_(options.threads), progress_(options.progress) {}

Session::State::~State() { forget_if_abandoned(); }

void Session::State::forget_if_abandoned() {
  // It may be half changed, so it cannot even be destroyed.
  if (mutex.take_abandoned()) std::ignore = executor_.release();
}

Executor& Session::State::executor() {
  forget_if_abandoned();
  if (executor_ == nullptr) executor_ = std::make_unique<Executor>(executable, threads_, progress_);
  return *executor_;
}

Device Session::device() const { return state_->executable->backend->device(); }

std::string Session::device_name() const { return state_->executable->backend->name(); }

TensorMap Session::run(const TensorMap& inputs) {
  return in_turn(*state_, std::nullopt,
                 [&](Executor& executor) { return run_and_wait(executor, inputs, nullptr); });
}

TensorMap Session::run(const TensorMap& inputs, const std::vector<std::string>& outputs) {
  return in_turn(*state_, std::nullopt, [&](Executor& executor) {
    std::vector<std::string> known;
    for (const ir::Port& port : executor.outputs()) known.push_back(port.name);
    for (const std::string& name : outputs) {
      if (std::ranges::count(known, name) == 0)
        fail("there is no output {}{}", quote(name), suggestion(name, known));
    }
    return run_and_wait(executor, inputs, &outputs);
  });
}

void Session::enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                      void* stream) {
  in_turn(*state_, stream, [&](Executor& executor) {
    const std::span<const ir::Port> ports = executor.outputs();
    require(outputs.size() == ports.size(), "the engine has {} outputs, but {} were given",
            ports.size(), outputs.size());
    for (std::size_t i = 0; i < ports.size(); ++i)
      executor.check_device(outputs[i], "output", ports[i].name);
    const auto provide = [&](std::size_t index, DType dtype, const Dims& shape) {
      const Tensor& given = outputs[index];
      if (given.dtype() != dtype || given.size() < product(shape)) {
        fail("output {} is {}{}, which does not fit into {}{}", quote(ports[index].name),
             name_of(dtype), to_string(shape), name_of(given.dtype()), to_string(given.shape()));
      }
      return PortMemory{given.data()};
    };
    executor.enqueue(inputs, std::cref(provide));
    executor.state().advance();
  });
}

void Session::enqueue(std::span<const Tensor> inputs, const OutputAllocator& allocate, void* stream,
                      std::span<std::byte> working_memory) {
  require(static_cast<bool>(allocate), "the output allocator is empty");
  in_turn(*state_, stream, [&](Executor& executor) {
    const auto provide = [&](std::size_t index, DType dtype, const Dims& shape) {
      return PortMemory{allocate(index, shape, product(shape) * size_of(dtype))};
    };
    executor.enqueue(inputs, std::cref(provide), nullptr, working_memory);
    executor.state().advance();
  });
}

void Session::synchronize(void* stream) { in_turn(*state_, stream, finish); }

void Session::reset_state() {
  in_turn(*state_, [](Executor& executor) { executor.state().reset(); });
}

std::vector<Dims> Session::output_shapes(std::span<const Tensor> inputs) {
  // The session's stream follows the default one, on which an input that decides shapes is most
  // likely uploaded. Unlike that one, it can be used while other streams are being captured.
  return in_turn(*state_, std::nullopt,
                 [&](Executor& executor) { return executor.output_shapes(inputs); });
}

PlanSummary Session::plan(std::span<const Tensor> inputs) {
  return in_turn(*state_, std::nullopt, [&](Executor& executor) { return executor.plan(inputs); });
}

Tuning Session::tuning() const {
  return in_turn(*state_, [](Executor& executor) { return executor.tuning(); });
}

bool Session::was_captured() const {
  return in_turn(*state_, [](Executor& executor) { return executor.was_captured(); });
}

bool Session::is_capturing(void* stream) const {
  return in_turn(*state_, stream,
                 [](Executor& executor) { return executor.queue().is_capturing(); });
}

Tensor Session::allocate(DType dtype, const Dims& shape) const {
  runtime::Backend& backend = *state_->executable->backend;
  const std::shared_ptr<void> memory =
      guarded({}, [&] { return backend.allocate(Tensor(dtype, shape, nullptr).bytes()); });
  return {dtype, shape, memory.get(), memory, backend.device()};
}

Device Session::locate(const void* address) const {
  return state_->executable->backend->locate(address).device;
}

Tensor Session::fetch_input(std::size_t index, const Tensor& input, void* stream) {
  return in_turn(*state_, stream,
                 [&](Executor& executor) { return executor.fetch_input(index, input); });
}

std::vector<double> Session::benchmark(const TensorMap& inputs, int runs) {
  constexpr int most_runs = 1'000'000;
  require(runs >= 1 && runs <= most_runs, "runs must be from 1 to {}, not {}", most_runs, runs);
  return in_turn(*state_, std::nullopt, [&](Executor& executor) {
    BenchmarkBuffers buffers(executor, inputs);
    for (int run = 0; run < runs / 4; ++run) buffers.run();
    std::vector<double> times = executor.queue().time([&] { buffers.run(); }, runs);
    finish(executor);
    return times;
  });
}

std::vector<Step> Session::profile(const TensorMap& inputs) {
  return in_turn(*state_, std::nullopt, [&](Executor& executor) {
    BenchmarkBuffers buffers(executor, inputs);
    std::vector<Step> steps;
    buffers.run(&steps);
    finish(executor);
    return steps;
  });
}

}  // namespace tenon
