// What an engine costs besides its kernels. usage: host_costs ENGINE
// The engine must have been built for a shape of each input. It prints JSON.
#include <cuda_runtime_api.h>
#include <tenon/tenon.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

std::atomic<std::size_t> allocations = 0;

using Clock = std::chrono::steady_clock;
using tenon::Dims;
using tenon::Tensor;

template <class Work>
double microseconds_of(const Work& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

Tensor zeros_on_gpu(tenon::DType dtype, const Dims& shape) {
  const std::size_t bytes = Tensor(dtype, shape, nullptr).bytes();
  void* memory = nullptr;
  if (cudaMalloc(&memory, bytes) != cudaSuccess || cudaMemset(memory, 0, bytes) != cudaSuccess)
    throw tenon::Error("cannot allocate a buffer on the GPU");
  return {dtype, shape, memory, std::shared_ptr<void>(memory, cudaFree)};
}

struct Buffers {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

Buffers make_buffers(const tenon::Engine& engine, tenon::Session& session) {
  Buffers buffers;
  for (const tenon::TensorInfo& input : engine.inputs())
    buffers.inputs.push_back(zeros_on_gpu(input.dtype, engine.shapes().at(input.name).opt));
  for (const Dims& shape : session.output_shapes(buffers.inputs))
    buffers.outputs.push_back(zeros_on_gpu(engine.outputs()[buffers.outputs.size()].dtype, shape));
  cudaDeviceSynchronize();
  return buffers;
}

/// Prints the median time of an enqueue that takes the sets of buffers in turn.
void time_enqueues(const char* name, tenon::Session& session, std::span<const Buffers> sets,
                   cudaStream_t stream) {
  constexpr std::size_t warm_runs = 8;
  std::vector<double> times(100);
  std::size_t allocated = 0;
  for (std::size_t run = 0; run < warm_runs + times.size(); ++run) {
    const Buffers& set = sets[run % sets.size()];
    const std::size_t before = allocations;
    times[run % times.size()] =
        microseconds_of([&] { session.enqueue(set.inputs, set.outputs, stream); });
    if (run >= warm_runs) allocated += allocations - before;
    if (run % 4 == 3) session.synchronize(stream);
  }
  std::sort(times.begin(), times.end());
  std::printf(R"("%s_us": %.1f, "%s_allocations": %zu, )", name, times[times.size() / 2], name,
              allocated);
}

void measure(const char* path) {
  double arena_ratio = 0;
  tenon::set_log_handler([&](tenon::Severity, std::string_view message) {
    double arena = 0;
    double peak = 0;
    if (arena_ratio == 0 &&
        // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the count is checked.
        std::sscanf(std::string(message).c_str(), "the arena takes %lf bytes, for a peak of %lf",
                    &arena, &peak) == 2)
      arena_ratio = arena / peak;
  });
  const tenon::Engine engine = tenon::load(path);
  tenon::Session session = engine.session({{tenon::Device::Kind::cuda}});
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  std::vector<Buffers> sets;
  while (sets.size() < 5) sets.push_back(make_buffers(engine, session));
  std::printf("{");
  time_enqueues("enqueue", session, std::span(sets).first(1), stream);
  time_enqueues("rotating", session, sets, stream);
  std::printf("\"arena_ratio\": %.3f}\n", arena_ratio);
  tenon::set_log_handler({});
}

}  // namespace

// Tenon's own allocations all come through here.
void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(std::max<std::size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw tenon::Error("usage: host_costs ENGINE");
    measure(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
