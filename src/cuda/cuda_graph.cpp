#include "cuda/cuda_graph.h"

#include <algorithm>
#include <utility>

namespace tenon::cuda {
namespace {

/// So few kernels start sooner by themselves than as a graph.
constexpr std::size_t most_direct_kernels = 2;

bool calls_library(const Launch& launch) { return static_cast<bool>(launch.library_call); }

}  // namespace

CudaGraph::CudaGraph(const Gpu& gpu, std::span<const Launch> launches, Bindings bindings)
    : bindings_(std::move(bindings)) {
  const Driver& cuda = driver();
  CUgraph graph = nullptr;
  check(cuda.cuGraphCreate(&graph, 0), "create a CUDA graph");
  graph_ = gpu.own(graph, cuda.cuGraphDestroy);
  CUgraphNode last = nullptr;
  for (const Launch& launch : launches) {
    last = launch.add_node(gpu, graph, last, bindings_);
    nodes_.push_back({&launch, last, launch.slots()});
  }
  CUgraphExec executable = nullptr;
  check(cuda.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a CUDA graph");
  executable_ = gpu.own(executable, cuda.cuGraphExecDestroy);
}

void CudaGraph::rebind(const Bindings& bindings) {
  const bool updates_all = std::exchange(is_half_updated_, true);
  const auto has_moved = [&](std::size_t slot) { return bindings[slot] != bindings_[slot]; };
  for (const Node& node : nodes_) {
    if (updates_all || std::ranges::any_of(node.slots, has_moved))
      node.launch->update(executable_.get(), node.handle, bindings);
  }
  bindings_ = bindings;
  is_half_updated_ = false;
}

void CudaGraph::run(const Bindings& bindings, CUstream stream) {
  if (is_half_updated_ || bindings != bindings_) rebind(bindings);
  check(driver().cuGraphLaunch(executable_.get(), stream), "launch a CUDA graph");
}

LaunchSequence::LaunchSequence(const Gpu& gpu, std::span<const Launch> launches,
                               const Bindings& bindings)
    : gpu_(gpu) {
  while (!launches.empty()) {
    const std::size_t kernels = std::ranges::find_if(launches, calls_library) - launches.begin();
    Part& part = parts_.emplace_back(Part{launches.first(std::max<std::size_t>(kernels, 1))});
    if (kernels > most_direct_kernels) part.graph.emplace(gpu, part.launches, bindings);
    launches = launches.subspan(part.launches.size());
  }
}

void LaunchSequence::run(const Bindings& bindings, CUstream stream) {
  for (Part& part : parts_) {
    if (part.graph)
      part.graph->run(bindings, stream);
    else
      issue_all(gpu_, part.launches, bindings, stream);
  }
}

std::optional<std::size_t> room_in_capture(CUstream stream, const void* address) {
  constexpr std::string_view action = "find a tensor in the graph that is being captured";
  const Driver& cuda = driver();
  CUstreamCaptureStatus status{};
  CUgraph graph = nullptr;
  std::size_t count = 0;
  check(cuda.capture_info(stream, &status, nullptr, &graph, nullptr, nullptr), action);
  check(cuda.cuGraphGetNodes(graph, nullptr, &count), action);
  std::vector<CUgraphNode> nodes(count);
  if (count > 0) check(cuda.cuGraphGetNodes(graph, nodes.data(), &count), action);
  // An address that was freed is given out again, so the largest claim on it counts.
  std::optional<std::size_t> room;
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type{};
    check(cuda.cuGraphNodeGetType(node, &type), action);
    if (type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) continue;
    CUDA_MEM_ALLOC_NODE_PARAMS block{};
    check(cuda.cuGraphMemAllocNodeGetParams(node, &block), action);
    if (const std::size_t offset = device_pointer(address) - block.dptr; offset < block.bytesize)
      room = std::max(room.value_or(0), block.bytesize - offset);
  }
  return room;
}

std::vector<double> time_on_stream(const Gpu& gpu, CUstream stream,
                                   const std::function<void()>& work, int runs) {
  const Driver& cuda = driver();
  std::vector<Owned<CUevent>> events;
  for (int i = 0; i <= runs; ++i) events.push_back(gpu.create_event(CU_EVENT_DEFAULT));
  // The first call keeps the GPU busy while the host gets ahead of it.
  for (const Owned<CUevent>& event : events) {
    work();
    check(cuda.cuEventRecord(event.get(), stream), "record a CUDA event");
  }
  check(cuda.cuStreamSynchronize(stream), "finish the GPU's work");
  std::vector<double> times;
  for (int i = 0; i < runs; ++i) {
    float milliseconds = 0;
    check(cuda.elapsed_time(&milliseconds, events[i].get(), events[i + 1].get()),
          "read a CUDA event");
    times.push_back(milliseconds);
  }
  return times;
}

double time_launches(const Gpu& gpu, std::span<const Launch> launches, const Bindings& bindings,
                     CUstream stream) {
  constexpr double slow_milliseconds = 0.5;
  constexpr int repeats = 12;
  const auto directly = [&] { issue_all(gpu, launches, bindings, stream); };
  if (const double once = time_on_stream(gpu, stream, directly, 1).front();
      once > slow_milliseconds)
    return once;
  Launches repeated;
  for (int repeat = 0; repeat < repeats; ++repeat)
    repeated.insert(repeated.end(), launches.begin(), launches.end());
  LaunchSequence sequence(gpu, repeated, bindings);
  const auto run = [&] { sequence.run(bindings, stream); };
  return std::ranges::min(time_on_stream(gpu, stream, run, 3)) / repeats;
}

}  // namespace tenon::cuda
