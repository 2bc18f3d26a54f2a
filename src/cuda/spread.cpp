#include "cuda/spread.h"

#include "base/checked.h"

namespace tenon::cuda {
namespace {

std::int64_t block_count(const Launch& launch) {
  return launch.shape.grid[0] * launch.shape.grid[1];
}

/// In the fullest of an SM's four register files.
std::int64_t registers_of(const Launch& launch) {
  const std::int64_t warps =
      ceil_divide(std::int64_t{launch.shape.block[0]} * launch.shape.block[1], 32);
  return ceil_divide(warps, 4) * 32 * 8 * ceil_divide(launch.module->registers, 8);
}

/// The shared memory that two blocks on an SM may ask for between them.
int room_for_two(const Gpu& gpu) {
  const Architecture& limits = gpu.architecture;
  return gpu.shared_bytes_per_block - (limits.shared_bytes_per_sm - limits.shared_bytes_per_block);
}

bool fit_together(const Launch& first, const Launch& second, const Gpu& gpu) {
  return first.shape.shared_bytes + second.shape.shared_bytes <= room_for_two(gpu) &&
         registers_of(first) + registers_of(second) <= gpu.architecture.registers_per_sm / 4;
}

}  // namespace

void spread_blocks(Launch& launch, const Launch& before, const Gpu& gpu) {
  // Only the kernels that feed on TMA are heavy enough to matter.
  if (!gpu.overlaps_kernels() || launch.descriptors.empty() || block_count(launch) > gpu.sm_count ||
      !fit_together(launch, launch, gpu))
    return;
  if (before.module == nullptr) return;  // After a library, all of the GPU is free at once.
  if (block_count(before) > gpu.sm_count || !fit_together(before, launch, gpu))
    launch.shape.shared_bytes = room_for_two(gpu) / 2 + 128;
}

}  // namespace tenon::cuda
