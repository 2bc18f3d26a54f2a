// A libcuda.so.1 that interprets PTX. Its memory is the host's, and each call does its work at
// once. EMULATED_ARCHITECTURE, EMULATED_MULTIPROCESSORS and EMULATED_INTEGRATED say which GPU it
// is, and EMULATED_DRIVER which release of CUDA.
#include <cuda.h>

#include <algorithm>
#include <cstdlib>
#include <list>
#include <memory>
#include <mutex>

#include "cuda/driver/architecture.h"
#include "kernel.h"
#include "tensor_map.h"

using namespace emulator;

struct CUfunc_st {
  explicit CUfunc_st(std::string_view text) : kernel(text) {}

  Kernel kernel;
  unsigned most_shared_bytes = 48 << 10;
};

struct CUmod_st {
  std::string text;
  std::list<CUfunc_st> functions = {};
};

struct CUevent_st {
  Word instructions = 0;
};

/// A launch with its arguments.
struct CUgraphNode_st {
  CUfunction function;
  Grid grid;
  std::vector<std::vector<char>> arguments = {};
  std::size_t index = 0;

  void take(void** values) {
    for (const Ptx::Parameter& parameter : function->kernel.ptx().parameters) {
      const char* value = static_cast<const char*>(*values++);
      arguments.emplace_back(value, value + parameter.bytes);
    }
  }
};

/// Nodes run in the order in which they were added.
struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

struct Device {
  std::recursive_mutex mutex;
  Allocations allocations;
  Word instructions = 0;
  std::size_t copied_bytes = 0;
  /// The next wait for a stream reports it.
  CUresult fault = CUDA_SUCCESS;
};

Device& device() {
  static Device& one = *new Device;  // It outlives static sessions.
  return one;
}

char the_handle;

int setting(const char* name, int usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : usual;
}

int architecture() { return setting("EMULATED_ARCHITECTURE", 90); }
int multiprocessors() { return setting("EMULATED_MULTIPROCESSORS", 132); }
int shared_bytes() { return tenon::cuda::architecture_of(architecture()).shared_bytes_per_block; }

template <class T, class Value>
CUresult set(T* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

template <class Handle>
CUresult give(Handle* handle) {
  return set(handle, reinterpret_cast<Handle>(&the_handle));
}

template <class Object>
CUresult destroy(Object* object) {
  delete object;
  return CUDA_SUCCESS;
}

template <class Work>
CUresult guarded(CUresult on_failure, const Work& work) {
  const std::lock_guard lock(device().mutex);
  try {
    work();
    return CUDA_SUCCESS;
  } catch (const std::exception& error) {
    fmt::print(stderr, "emulator: {}\n", error.what());
    return on_failure;
  }
}

/// New memory holds NaN, as far as that is cheap.
CUresult allocate(Word* address, std::size_t bytes, bool is_pinned) {
  void* block = std::aligned_alloc(512, bytes / 512 * 512 + 1024);
  if (block == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  std::memset(block, 0xFF, std::min<std::size_t>(bytes, 16 << 20));
  *address = reinterpret_cast<Word>(block);
  return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] {
    device().allocations.add({*address, bytes, is_pinned});
  });
}

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void* host(Word address) { return reinterpret_cast<void*>(address); }

CUresult release(Word address) {
  return guarded(CUDA_ERROR_INVALID_VALUE, [&] {
    device().allocations.remove(address);
    std::free(host(address));
  });
}

/// Checks an address if it is the device's.
void* checked(Word address, std::size_t bytes) {
  return device().allocations.find(address) ? device().allocations.at(address, bytes)
                                            : host(address);
}

void check_limits(const CUgraphNode_st& launch) {
  const Grid& grid = launch.grid;
  const Word threads = Word{grid.threads[0]} * grid.threads[1] * grid.threads[2];
  if (threads == 0 || threads > launch.function->kernel.ptx().most_threads)
    fail("a block has {} threads", threads);
  if (grid.shared_bytes > launch.function->most_shared_bytes)
    fail("a block asks for {} bytes", grid.shared_bytes);
  for (int axis = 0; axis < 3; ++axis) {
    const unsigned blocks = grid.blocks[axis];
    if (blocks == 0 || blocks > (axis == 0 ? INT32_MAX : 65535) || blocks % grid.cluster[axis] != 0)
      fail("axis {} of a grid has {} blocks", axis, blocks);
  }
}

CUresult run(const CUgraphNode_st& launch) {
  const std::lock_guard lock(device().mutex);
  if (guarded(CUDA_ERROR_INVALID_VALUE, [&] { check_limits(launch); }) != CUDA_SUCCESS)
    return CUDA_ERROR_INVALID_VALUE;
  const Kernel& kernel = launch.function->kernel;
  for (std::size_t i = 0; i < launch.arguments.size(); ++i)
    std::ranges::copy(launch.arguments[i], kernel.ptx().parameters[i].place);
  if (device().fault != CUDA_SUCCESS) return CUDA_SUCCESS;
  device().fault = guarded(CUDA_ERROR_LAUNCH_FAILED, [&] {
    device().instructions += kernel.run(launch.grid, multiprocessors(), device().allocations);
  });
  return CUDA_SUCCESS;
}

template <class Description>
CUgraphNode_st describe(CUfunction function, const Description& from, void** arguments) {
  CUgraphNode_st launch{function,
                        {{from.gridDimX, from.gridDimY, from.gridDimZ},
                         {from.blockDimX, from.blockDimY, from.blockDimZ},
                         {1, 1, 1},
                         from.sharedMemBytes}};
  launch.take(arguments);
  return launch;
}

CUresult set_attribute(CUgraphNode_st& launch, CUlaunchAttributeID id,
                       const CUlaunchAttributeValue& value) {
  if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
    launch.grid.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
  return CUDA_SUCCESS;
}

CUresult take_fault() {
  const std::lock_guard lock(device().mutex);
  return std::exchange(device().fault, CUDA_SUCCESS);
}

TensorMap describe_tensor(CUtensorMapDataType type, unsigned rank, void* base,
                          const cuuint64_t* sizes, const cuuint64_t* strides,
                          const cuuint32_t* steps, CUtensorMapSwizzle swizzle) {
  constexpr std::array<Word, 13> element_bytes{1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  TensorMap map{};
  map.base = reinterpret_cast<Word>(base);
  map.rank = rank;
  map.swizzle_bytes = swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : 16 << swizzle;
  map.rounds_to_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  for (unsigned axis = 0; axis < rank; ++axis) {
    map.sizes.at(axis) = sizes[axis];
    map.steps[axis] = steps[axis];
    map.byte_strides[axis] = axis == 0 ? element_bytes.at(type) : strides[axis - 1];
    if (sizes[axis] == 0 || (axis == 0 ? map.base : strides[axis - 1]) % 16 != 0)
      fail("TMA cannot take axis {}", axis);
  }
  return map;
}

void finish(CUtensorMap* result, const TensorMap& map) {
  const Word row_bytes = map.box[0] * map.byte_strides[0];
  if (row_bytes % 16 != 0 || (map.swizzle_bytes != 0 && row_bytes > map.swizzle_bytes))
    fail("TMA cannot take rows of {} bytes", row_bytes);
  std::memcpy(result, &map, sizeof map);
}

}  // namespace

// NOLINTBEGIN(readability-*)
extern "C" {

CUresult cuDriverGetVersion(int* version) {
  return set(version, setting("EMULATED_DRIVER", CUDA_VERSION));
}
CUresult cuDeviceGet(CUdevice* found, int ordinal) { return set(found, ordinal); }
CUresult cuDeviceGetCount(int* count) { return set(count, 1); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give(context); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context); }
CUresult cuCtxGetDevice(CUdevice* found) { return set(found, 0); }
CUresult cuCtxGetId(CUcontext, unsigned long long* id) { return set(id, 1); }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream); }
CUresult cuStreamSynchronize(CUstream) { return take_fault(); }
CUresult cuEventSynchronize(CUevent) { return take_fault(); }
CUresult cuGetErrorName(CUresult, const char** name) { return set(name, "EMULATED_ERROR"); }
CUresult cuGetErrorString(CUresult, const char** text) {
  return set(text, "see the standard error");
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::strncpy(name, architecture() == 90 ? "emulated H100" : "emulated GPU", length);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  const std::map<CUdevice_attribute, int> values{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, architecture() / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, architecture() % 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, shared_bytes()},
      {CU_DEVICE_ATTRIBUTE_INTEGRATED, setting("EMULATED_INTEGRATED", 0)},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1980000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2619000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, multiprocessors()}};
  return set(value, values.contains(which) ? values.at(which) : 0);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return allocate(reinterpret_cast<Word*>(address), bytes, false);
}
CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  return allocate(reinterpret_cast<Word*>(address), bytes, true);
}
CUresult cuMemFree(CUdeviceptr address) { return release(address); }
CUresult cuMemFreeHost(void* address) { return release(reinterpret_cast<Word>(address)); }

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  return guarded(CUDA_ERROR_INVALID_VALUE, [&] {
    std::memmove(checked(to, bytes), checked(from, bytes), bytes);
    device().copied_bytes += bytes;
  });
}

/// For tests.
size_t emulated_copied_bytes() { return device().copied_bytes; }

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream) {
  return guarded(CUDA_ERROR_INVALID_VALUE, [&] { std::memset(checked(to, bytes), byte, bytes); });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* which, void** values,
                                CUdeviceptr address) {
  const std::lock_guard lock(device().mutex);
  const std::optional<Allocations::Range> range = device().allocations.find(address);
  for (unsigned i = 0; range && i < count; ++i) {
    if (which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      set(static_cast<unsigned*>(values[i]),
          range->is_pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    if (which[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
      set(static_cast<Word*>(values[i]), range->start);
    if (which[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
      set(static_cast<Word*>(values[i]), range->bytes);
    if (which[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
      set(static_cast<Word*>(values[i]), address);
    if (which[i] == CU_POINTER_ATTRIBUTE_CONTEXT) give(static_cast<CUcontext*>(values[i]));
  }
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) { return set(event, new CUevent_st); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventRecord(CUevent event, CUstream) {
  return set(&event->instructions, device().instructions);
}

/// Long enough for the tuner not to repeat a kernel.
CUresult elapsed_time(float*, CUevent, CUevent) __asm__("cuEventElapsedTime");
CUresult elapsed_time(float* milliseconds, CUevent start, CUevent end) {
  return set(milliseconds, 1 + 1e-6F * static_cast<float>(end->instructions - start->instructions));
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return set(module, new CUmod_st{static_cast<const char*>(image)});
}

CUresult cuModuleUnload(CUmodule module) {
  const std::unique_ptr<CUmod_st> owned(module);
  return guarded(CUDA_ERROR_INVALID_VALUE, [&] {
    for (const CUfunc_st& function : module->functions) {
      for (const std::vector<char>& block : function.kernel.ptx().memory)
        device().allocations.remove(reinterpret_cast<Word>(block.data()));
    }
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return guarded(CUDA_ERROR_INVALID_PTX, [&] {
    *function = &module->functions.emplace_back(with_one_kernel(module->text, name));
    for (const std::vector<char>& block : (*function)->kernel.ptx().memory)
      device().allocations.add({reinterpret_cast<Word>(block.data()), block.size()});
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction function) {
  const Word bytes = function->kernel.ptx().dynamic_shared_address - first_shared_address;
  return set(value, which == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? bytes
                    : which == CU_FUNC_ATTRIBUTE_NUM_REGS        ? 64
                                                                 : 0);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  const Word fixed = function->kernel.ptx().dynamic_shared_address - first_shared_address;
  return value + fixed > Word(shared_bytes()) ? CUDA_ERROR_INVALID_VALUE
                                              : set(&function->most_shared_bytes, value);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void**) {
  CUgraphNode_st launch = describe(function, *config, arguments);
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs))
    set_attribute(launch, attribute.id, attribute.value);
  return run(launch);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned x, unsigned y, unsigned z, unsigned shared, CUstream stream,
                        void** arguments, void**) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, x, y, z, shared, stream, nullptr, 0};
  return run(describe(function, config, arguments));
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned x, unsigned y, unsigned z,
                                   unsigned shared, CUstream stream, void** arguments) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, x, y, z, shared, stream, nullptr, 0};
  return run(describe(function, config, arguments));
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) { return set(graph, new CUgraph_st); }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return destroy(graph); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec* result, CUgraph graph, unsigned long long) {
  return set(result, new CUgraphExec_st{*graph});
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* launch) {
  *node = &graph->nodes.emplace_back(describe(launch->func, *launch, launch->kernelParams));
  return set(&(*node)->index, graph->nodes.size() - 1);
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUlaunchAttributeID id,
                                       const CUlaunchAttributeValue* value) {
  return set_attribute(*node, id, *value);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  CUgraphNode_st& own = graph->nodes.at(node->index) =
      describe(launch->func, *launch, launch->kernelParams);
  return set(&own.grid.cluster, node->grid.cluster);
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream) {
  for (const CUgraphNode_st& node : graph->nodes) {
    if (const CUresult result = run(node); result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank,
                                void* base, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return guarded(CUDA_ERROR_INVALID_VALUE, [&] {
    TensorMap map = describe_tensor(type, rank, base, sizes, strides, steps, swizzle);
    if (*std::max_element(box, box + rank) > 256) fail("a box is longer than 256");
    std::copy_n(box, rank, map.box.begin());
    finish(result, map);
  });
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank,
                                 void* base, const cuuint64_t* sizes, const cuuint64_t* strides,
                                 const int* lower, const int* upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t* steps, CUtensorMapInterleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
  return guarded(CUDA_ERROR_INVALID_VALUE, [&] {
    TensorMap map = describe_tensor(type, rank, base, sizes, strides, steps, swizzle);
    std::copy_n(lower, rank - 2, map.lower.begin());
    std::copy_n(upper, rank - 2, map.upper.begin());
    map.box = {std::uint16_t(channels), std::uint16_t(pixels)};
    finish(result, map);
  });
}

#define EMULATED_TEXT(name) #name
#define IDLE_AS(function, symbol)      \
  CUresult function() __asm__(symbol); \
  CUresult function() { return CUDA_SUCCESS; }
#define EMULATED_NAME(name) EMULATED_TEXT(name)
#define IDLE(name) IDLE_AS(idle_##name, EMULATED_NAME(name))

// clang-format off
IDLE(cuInit) IDLE(cuDevicePrimaryCtxGetState) IDLE(cuThreadExchangeStreamCaptureMode)
IDLE(cuCtxSynchronize) IDLE(cuCtxPushCurrent) IDLE(cuCtxPopCurrent) IDLE(cuMemPoolCreate)
IDLE(cuMemPoolDestroy) IDLE(cuMemPoolSetAttribute) IDLE(cuMemPoolTrimTo)
IDLE(cuMemAllocFromPoolAsync) IDLE(cuStreamDestroy) IDLE(cuStreamIsCapturing) IDLE(cuStreamGetId)
IDLE(cuStreamWaitEvent) IDLE(cuEventQuery) IDLE(cuGraphGetNodes) IDLE(cuGraphNodeGetType)
IDLE(cuGraphMemAllocNodeGetParams) IDLE(cuCtxGetApiVersion)
IDLE_AS(capture_info, "cuStreamGetCaptureInfo_v2")
IDLE_AS(add_edges, "cuGraphAddDependencies_v2")
// clang-format on
}
// NOLINTEND(readability-*)
