// What each generation of NVIDIA's GPUs can do. No other host code compares their numbers.
#pragma once

#include <array>

namespace tenon::cuda {

struct Architecture {
  enum Feature : unsigned {
    /// Operands of mma.sync, with ldmatrix. Volta's tensor cores take another layout.
    float16_mma = 1U << 0,
    int8_mma = 1U << 1,
    bfloat16_mma = 1U << 2,
    tf32_mma = 1U << 3,
    float8_mma = 1U << 4,
    /// cp.async, from global to shared memory.
    async_copies = 1U << 5,
    tma = 1U << 6,
    clusters = 1U << 7,
    /// A kernel can start while the one before it still runs.
    dependent_launch = 1U << 8,
    /// Only in code for exactly this architecture (sm_90a); its successors lack it.
    wgmma = 1U << 9,
    /// CUDA 13 compiles for it.
    cuda_13 = 1U << 10,
    /// mma.m8n8k4 on float16.
    volta_mma = 1U << 16,
    /// Some of its cards, such as the GTX 16, run mma.sync without tensor cores.
    emulated_mma = 1U << 17,
    /// It is a Jetson's, and has a CUDA of its own.
    tegra = 1U << 18,

    turing = float16_mma | int8_mma | cuda_13,
    ampere = turing | bfloat16_mma | tf32_mma | async_copies,
    ada = ampere | float8_mma,
    blackwell = ada | tma | clusters | dependent_launch,
    hopper = blackwell | wgmma,
  };

  /// 90 for sm_90.
  int number;
  int shared_bytes_per_sm;
  /// The most that a block may ask for. The driver keeps the difference for each block.
  int shared_bytes_per_block;
  unsigned features;
  /// An SM's operations in each cycle on the tensor cores, for dense float16; and its float32
  /// units.
  int float16_rate;
  int float32_lanes;
  int registers_per_sm = 64 << 10;

  /// Whether it has all of them.
  constexpr bool has(unsigned wanted) const { return (features & wanted) == wanted; }
};

/// The sizes of memory are those of cuda::arch_traits in NVIDIA's CCCL.
inline constexpr std::array architectures = std::to_array<Architecture>({
    {70, 96 << 10, 96 << 10, Architecture::volta_mma, 1024, 64},
    {72, 96 << 10, 96 << 10, Architecture::volta_mma | Architecture::tegra, 1024, 64},
    {75, 64 << 10, 64 << 10, Architecture::turing | Architecture::emulated_mma, 1024, 64},
    {80, 164 << 10, 163 << 10, Architecture::ampere, 2048, 64},
    {86, 100 << 10, 99 << 10, Architecture::ampere, 1024, 128},
    {87, 164 << 10, 163 << 10, Architecture::ampere | Architecture::tegra, 2048, 128},
    {88, 100 << 10, 99 << 10, Architecture::ampere, 1024, 128},
    {89, 100 << 10, 99 << 10, Architecture::ada, 1024, 128},
    {90, 228 << 10, 227 << 10, Architecture::hopper, 4096, 128},
    {100, 228 << 10, 227 << 10, Architecture::blackwell, 8192, 128},
    {120, 100 << 10, 99 << 10, Architecture::blackwell, 1024, 128},
});

inline constexpr int oldest_architecture = architectures.front().number;

/// One that the table lacks, such as sm_103, is taken to be like the last before it.
constexpr Architecture architecture_of(int number) {
  Architecture found = architectures.front();
  for (const Architecture& row : architectures) {
    if (row.number <= number) found = row;
  }
  if (found.number != number) found.features &= ~Architecture::wgmma;
  found.number = number;
  return found;
}

}  // namespace tenon::cuda
