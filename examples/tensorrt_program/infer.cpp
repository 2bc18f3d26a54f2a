// A program for TensorRT 10. It builds a plan from an ONNX model whose inputs and outputs are
// float32 with fixed shapes, runs it on ones, and prints the sum of each output.
//
//   eval "$(tenon env)"
//   c++ infer.cpp -lnvinfer -lnvonnxparser -o infer && ./infer model.onnx
//
// To keep its buffers on the GPU, as TensorRT itself requires, add
//   -DWITH_CUDA -I/usr/local/cuda/include -L/usr/local/cuda/lib64 -lcudart
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <cstdlib>
#include <cstring>
#include <iostream>
#include <memory>
#include <numeric>
#include <vector>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

using namespace nvinfer1;

namespace {

class Logger : public ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << message << "\n";
  }
};

/// TensorRT's calls log why they fail.
void check(bool succeeded) {
  if (!succeeded) std::exit(EXIT_FAILURE);
}

template <class T>
std::unique_ptr<T> own(T* object) {
  check(object != nullptr);
  return std::unique_ptr<T>(object);
}

#ifdef WITH_CUDA
void check(cudaError_t status) {
  if (status != cudaSuccess) std::cerr << cudaGetErrorString(status) << "\n";
  check(status == cudaSuccess);
}
std::shared_ptr<void> allocate(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}
void copy(void* to, const void* from, size_t bytes) {
  check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}
#else
std::shared_ptr<void> allocate(size_t bytes) { return {std::malloc(bytes), std::free}; }
void copy(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }
#endif

std::unique_ptr<IHostMemory> build_plan(const char* model, Logger& logger) {
  const auto builder = own(createInferBuilder(logger));
  const auto network = own(builder->createNetworkV2(0));
  const auto parser = own(nvonnxparser::createParser(*network, logger));
  check(parser->parseFromFile(model, static_cast<int>(ILogger::Severity::kWARNING)));
  const auto config = own(builder->createBuilderConfig());
  return own(builder->buildSerializedNetwork(*network, *config));
}

std::vector<float> ones(const Dims& shape) {
  size_t count = 1;
  for (int axis = 0; axis < shape.nbDims; ++axis) count *= shape.d[axis];
  return std::vector<float>(count, 1);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: infer MODEL.onnx\n";
    return 2;
  }
  Logger logger;
  const auto plan = build_plan(argv[1], logger);
  const auto runtime = own(createInferRuntime(logger));
  const auto engine = own(runtime->deserializeCudaEngine(plan->data(), plan->size()));
  const auto context = own(engine->createExecutionContext());

  std::vector<std::shared_ptr<void>> buffers;
  for (int index = 0; index < engine->getNbIOTensors(); ++index) {
    const char* name = engine->getIOTensorName(index);
    const std::vector<float> values = ones(engine->getTensorShape(name));
    buffers.push_back(allocate(values.size() * sizeof(float)));
    copy(buffers.back().get(), values.data(), values.size() * sizeof(float));
    check(context->setTensorAddress(name, buffers.back().get()));
  }
  check(context->enqueueV3(nullptr));  // The default stream, which the copies below wait for.

  for (int index = 0; index < engine->getNbIOTensors(); ++index) {
    const char* name = engine->getIOTensorName(index);
    if (engine->getTensorIOMode(name) != TensorIOMode::kOUTPUT) continue;
    std::vector<float> values = ones(engine->getTensorShape(name));
    copy(values.data(), buffers[index].get(), values.size() * sizeof(float));
    std::cout << name << " " << std::accumulate(values.begin(), values.end(), 0.0) << "\n";
  }
}
