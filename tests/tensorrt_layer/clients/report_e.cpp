// Runs a plan of one Pad. The amounts are in GPU memory, and nothing waits for the last copy.
#include <thread>

#include "client.h"

using namespace nvinfer1;

namespace {

/// Holds the stream up, so that the upload of the amounts is surely not done at the enqueue.
void upload_late(void* to, std::string const& from, cudaStream_t stream) {
#ifdef WITH_CUDA
  void* pinned = nullptr;
  CHECK(cudaMallocHost(&pinned, from.size()) == cudaSuccess);
  CHECK(cudaMemset(to, 0, from.size()) == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess);
  from.copy(static_cast<char*>(pinned), from.size());
  cudaLaunchHostFunc(
      stream, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); }, nullptr);
  copy_async(to, pinned, from.size(), stream);
#else
  copy_async(to, from.data(), from.size(), stream);
#endif
}

}  // namespace

int main(int /*argc*/, char** argv) {
  Logger logger;
  const std::string plan = read_file(argv[1]);
  auto runtime = own(createInferRuntime(logger));
  auto engine = own(runtime->deserializeCudaEngine(plan.data(), plan.size()));
  auto context = own(engine->createExecutionContext());
  cudaStream_t stream = create_stream();

  const Buffer image(read_input(argv[2], 0), stream);
  const Buffer pads(8 * sizeof(int64_t));
  context->setInputShape("input_image", read_shape(argv[2], 0));
  context->setTensorAddress("input_image", image.data());
  context->setTensorAddress("pad_sizes", pads.data());
  const Buffer padded(context->getMaxOutputSize("paded_image"));
  context->setTensorAddress("paded_image", padded.data());
  const std::string amounts = read_input(argv[2], 1);
  upload_late(pads.data(), amounts, stream);
  if (!context->enqueueV3(stream)) return 1;

  const Dims shape = context->getTensorShape("paded_image");
  std::string result(volume(shape) * sizeof(float), '\0');
  copy_async(&result[0], padded.data(), result.size(), stream);
  write_output(argv[2], 0, result);
  std::cout << shape.d[0] << "x" << shape.d[1] << "x" << shape.d[2] << "x" << shape.d[3]
            << std::endl;
}
