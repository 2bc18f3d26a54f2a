#include <algorithm>

#include "center_rows.h"

namespace center_rows {
namespace {

constexpr int warp = 32;
constexpr int threads = 256;
constexpr int64_t most_blocks = 4096;

/// A block is one warp.
__global__ void find_means(const float* x, float* means, int64_t rows, int64_t width) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    float sum = 0;
    for (int64_t i = threadIdx.x; i < width; i += warp) sum += x[row * width + i];
    for (int step = warp / 2; step > 0; step /= 2) sum += __shfl_down_sync(~0U, sum, step);
    if (threadIdx.x == 0) means[row] = sum / width;
  }
}

__global__ void subtract(const float* x, const float* means, float* y, int64_t count, int64_t width,
                         float gain) {
  for (int64_t i = blockIdx.x * threads + threadIdx.x; i < count; i += gridDim.x * threads)
    y[i] = gain * (x[i] - means[i / width]);
}

}  // namespace

int launch(const float* x, float* y, float* means, int64_t rows, int64_t width, float gain,
           cudaStream_t stream) {
  const int64_t count = rows * width;
  if (count == 0) return 0;
  const int64_t blocks = std::min((count + threads - 1) / threads, most_blocks);
  find_means<<<std::min(rows, most_blocks), warp, 0, stream>>>(x, means, rows, width);
  subtract<<<blocks, threads, 0, stream>>>(x, means, y, count, width, gain);
  return cudaGetLastError();
}

}  // namespace center_rows
