#include "cuda/launch.h"

#include <algorithm>
#include <bit>
#include <set>

namespace tenon::cuda {
namespace {

/// A launch's arguments, on the stack, so that rebinding allocates nothing.
class Arguments {
 public:
  Arguments(const Launch& launch,
            const Bindings& bindings) {  // NOLINT(cppcoreguidelines-pro-type-member-init)
    words_[0] = std::bit_cast<std::uint32_t>(launch.order);
    std::ranges::transform(launch.words, words_.begin() + 1,
                           [&](const Word& word) { return word.bits(bindings); });
    pointers_[0] = words_.data();
    for (std::size_t i = 0; i < launch.descriptors.size(); ++i) {
      launch.descriptors[i].encode(maps_.at(i), launch.descriptors[i].base.pointer(bindings));
      pointers_.at(i + 1) = &maps_.at(i);
    }
  }

  void** pointers() { return pointers_.data(); }

 private:
  std::array<CUtensorMap, 4> maps_;
  std::array<std::uint64_t, 1 + most_words> words_;
  std::array<void*, 5> pointers_{};
};

/// The driver's two ways to describe a launch name these fields alike.
template <class Description>
Description describe(const LaunchShape& shape) {
  Description description{};
  description.gridDimX = shape.grid[0];
  description.gridDimY = shape.grid[1];
  description.blockDimX = shape.block[0];
  description.blockDimY = shape.block[1];
  description.gridDimZ = description.blockDimZ = 1;
  description.sharedMemBytes = shape.shared_bytes;
  return description;
}

CUDA_KERNEL_NODE_PARAMS node_parameters(const Launch& launch, Arguments& arguments) {
  auto parameters = describe<CUDA_KERNEL_NODE_PARAMS>(launch.shape);
  parameters.func = launch.module->function;
  parameters.kernelParams = arguments.pointers();
  return parameters;
}

CUlaunchAttribute cluster_attribute(const LaunchShape& shape) {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attribute.value.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  return attribute;
}

CUlaunchAttribute cooperative_attribute() {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  attribute.value.cooperative = 1;
  return attribute;
}

}  // namespace

std::vector<std::size_t> Launch::slots() const {
  std::set<std::size_t> used;
  for (const Word& word : words) used.insert(word.slot);
  for (const TmaDescriptor& descriptor : descriptors) used.insert(descriptor.base.slot);
  used.erase(Word::no_slot);
  return {used.begin(), used.end()};
}

void Launch::issue(const Gpu& gpu, const Bindings& bindings, CUstream stream) const {
  if (library_call) return library_call(bindings, stream);
  auto config = describe<CUlaunchConfig>(shape);
  std::array<CUlaunchAttribute, 3> attributes{};
  if (gpu.overlaps_kernels()) {
    CUlaunchAttribute& overlap = attributes.at(config.numAttrs++);
    overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    overlap.value.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) attributes.at(config.numAttrs++) = cluster_attribute(shape);
  if (shape.cooperative) attributes.at(config.numAttrs++) = cooperative_attribute();
  config.hStream = stream;
  config.attrs = attributes.data();
  Arguments arguments(*this, bindings);
  check(driver().cuLaunchKernelEx(&config, module->function, arguments.pointers(), nullptr),
        "launch a kernel");
}

CUgraphNode Launch::add_node(const Gpu& gpu, CUgraph graph, CUgraphNode before,
                             const Bindings& bindings) const {
  constexpr std::string_view action = "add a kernel to a CUDA graph";
  const Driver& cuda = driver();
  const bool overlaps = before != nullptr && gpu.overlaps_kernels();
  const std::size_t plain_edges = before != nullptr && !overlaps ? 1 : 0;
  Arguments arguments(*this, bindings);
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(*this, arguments);
  CUgraphNode node = nullptr;
  check(cuda.cuGraphAddKernelNode(&node, graph, &before, plain_edges, &parameters), action);
  if (shape.cluster > 1) {
    const CUlaunchAttribute cluster = cluster_attribute(shape);
    check(cuda.cuGraphKernelNodeSetAttribute(node, cluster.id, &cluster.value), action);
  }
  if (shape.cooperative) {
    const CUlaunchAttribute together = cooperative_attribute();
    check(cuda.cuGraphKernelNodeSetAttribute(node, together.id, &together.value), action);
  }
  constexpr ProgrammaticEdge edge;
  if (overlaps) check(cuda.add_edges(graph, &before, &node, &edge, 1), action);
  return node;
}

void Launch::update(CUgraphExec graph, CUgraphNode node, const Bindings& bindings) const {
  Arguments arguments(*this, bindings);
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(*this, arguments);
  check(driver().cuGraphExecKernelNodeSetParams(graph, node, &parameters),
        "give a CUDA graph new addresses");
}

void issue_all(const Gpu& gpu, std::span<const Launch> launches, const Bindings& bindings,
               CUstream stream) {
  for (const Launch& launch : launches) launch.issue(gpu, bindings, stream);
}

}  // namespace tenon::cuda
