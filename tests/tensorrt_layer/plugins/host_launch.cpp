// Takes the place of the example's CUDA kernels, so that its plugins can run without a GPU.
#include <numeric>

#include "../../../examples/tensorrt_plugin/center_rows.h"

int center_rows::launch(const float* x, float* y, float* means, int64_t rows, int64_t width,
                        float gain, cudaStream_t /*stream*/) {
  for (int64_t row = 0; row < rows; ++row)
    means[row] = std::accumulate(x + row * width, x + (row + 1) * width, 0.0F) / width;
  for (int64_t i = 0; i < rows * width; ++i) y[i] = gain * (x[i] - means[i / width]);
  return 0;
}
