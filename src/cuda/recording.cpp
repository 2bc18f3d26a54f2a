#include "cuda/recording.h"

#include <algorithm>

#include "base/checked.h"
#include "cuda/queue.h"
#include "cuda/tuning/timing.h"

namespace tenon::cuda {
namespace {

constexpr int copy_threads = 256, copied_by_thread = 16;

constexpr std::string_view copy_source = R"(typedef long long Index;
#include "common.cuh"
using namespace tenon;
struct Params { LaunchOrder order; uint64 to, from, bytes; };
extern "C" __global__ void tenon_copy_bytes(const __grid_constant__ Params p) {
  wait_for_earlier_kernels();
  const uint64 at = 16 * thread_number();
  if ((p.to | p.from) % 16 == 0 && at + 16 <= p.bytes) {
    store(global<uint32>(p.to + at), load<4>(global<uint32>(p.from + at)));
    return;
  }
  for (uint64 i = at; i < least(at + 16, p.bytes); ++i)
    *global<uint8>(p.to + i) = *global<uint8>(p.from + i);
}
)";

}  // namespace

void CudaRecording::add(std::span<const Launch> launches, const Bindings& bindings) {
  constexpr std::size_t most_launches = 1 << 13;
  require(launches_.size() + launches.size() <= most_launches, "it has too many kernels");
  for (const Launch& given : launches) {
    Launch& launch = launches_.emplace_back(given);
    for (Word& word : launch.words) word = {word.bits(bindings)};
    for (TmaDescriptor& descriptor : launch.descriptors)
      descriptor.base = {descriptor.base.bits(bindings)};
    if (!given.library_call) continue;
    launch.library_call = [call = given.library_call, bindings](const Bindings&, CUstream stream) {
      call(bindings, stream);
    };
  }
}

void CudaRecording::add_copy(std::shared_ptr<Module>& module, void* to, const void* from,
                             std::size_t bytes) {
  require(!is_pageable(to) && !is_pageable(from), "it copies to or from the host");
  if (module == nullptr)
    module = std::make_shared<Module>(Module{{"", std::string(copy_source)}, "tenon_copy_bytes"});
  context_->load({&module, 1}, {});
  const auto count = static_cast<std::int64_t>(bytes);
  const Launch launch{
      module,
      {{ceil_divide(count, std::int64_t{copy_threads} * copied_by_thread), 1}, {copy_threads, 1}},
      {Word::address(to), Word::address(from), Word::number(count)}};
  add({&launch, 1}, {});
}

void CudaRecording::replay() {
  const Gpu& gpu = context_->gpu;
  const Gpu::Scope scope(gpu);
  scope.require_current();
  const GpuActivity::Use use(gpu.index);
  if (!sequence_) sequence_.emplace(gpu, launches_, Bindings());
  sequence_->run({}, queue_.stream());
}

}  // namespace tenon::cuda
