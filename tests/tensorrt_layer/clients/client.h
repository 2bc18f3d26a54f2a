// What the clients share. Without WITH_CUDA, "device" memory is the host's.
//
// A client takes a model and a folder. Input i is in input_i.bin, with its shape in input_i.txt,
// and output i goes to output_i.bin.
#pragma once

#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#define CHECK(condition)                                                        \
  do {                                                                          \
    if (!(condition)) {                                                         \
      std::cerr << __FILE__ << ":" << __LINE__ << ": " #condition << std::endl; \
      std::exit(3);                                                             \
    }                                                                           \
  } while (false)

#ifdef WITH_CUDA
inline void* device_allocate(size_t bytes) {
  void* memory = nullptr;
  CHECK(cudaMalloc(&memory, bytes) == cudaSuccess);
  return memory;
}
inline void device_free(void* memory) { cudaFree(memory); }
inline void copy_async(void* to, void const* from, size_t bytes, cudaStream_t stream) {
  CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream) == cudaSuccess);
}
inline cudaStream_t create_stream() {
  cudaStream_t stream = nullptr;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  return stream;
}
inline void synchronize(cudaStream_t stream) {
  CHECK(cudaStreamSynchronize(stream) == cudaSuccess);
}
#else
inline void* device_allocate(size_t bytes) { return std::malloc(bytes); }
inline void device_free(void* memory) { std::free(memory); }
inline void copy_async(void* to, void const* from, size_t bytes, cudaStream_t /*stream*/) {
  std::memcpy(to, from, bytes);
}
inline cudaStream_t create_stream() { return nullptr; }
inline void synchronize(cudaStream_t /*stream*/) {}
#endif

class Buffer {
 public:
  explicit Buffer(size_t bytes) : bytes_(bytes), memory_(device_allocate(bytes), device_free) {}
  explicit Buffer(std::string const& contents, cudaStream_t stream = nullptr)
      : Buffer(contents.size()) {
    copy_async(data(), contents.data(), bytes_, stream);
    synchronize(stream);
  }

  void* data() const { return memory_.get(); }
  std::string read(cudaStream_t stream = nullptr) const {
    std::string contents(bytes_, '\0');
    copy_async(&contents[0], data(), bytes_, stream);
    synchronize(stream);
    return contents;
  }

 private:
  size_t bytes_;
  std::shared_ptr<void> memory_;
};

class Logger : public nvinfer1::ILogger {
 public:
  void log(Severity severity, char const* message) noexcept override {
    if (severity <= Severity::kWARNING)
      std::cout << (severity == Severity::kWARNING ? "WARNING: " : "ERROR: ") << message
                << std::endl;
    last = message;
  }

  bool said(char const* text) const { return last.find(text) != std::string::npos; }

  std::string last;
};

inline std::string read_file(std::string const& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

inline void write_file(std::string const& path, std::string const& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

inline std::string read_input(std::string const& folder, int index) {
  return read_file(folder + "/input_" + std::to_string(index) + ".bin");
}

inline nvinfer1::Dims read_shape(std::string const& folder, int index) {
  std::ifstream file(folder + "/input_" + std::to_string(index) + ".txt");
  nvinfer1::Dims dims{};
  while (file >> dims.d[dims.nbDims]) ++dims.nbDims;
  return dims;
}

inline void write_output(std::string const& folder, int index, std::string const& contents) {
  write_file(folder + "/output_" + std::to_string(index) + ".bin", contents);
}

inline size_t volume(nvinfer1::Dims const& dims) {
  size_t count = 1;
  for (int axis = 0; axis < dims.nbDims; ++axis) count *= dims.d[axis];
  return count;
}

template <class T>
std::unique_ptr<T> own(T* object) {
  CHECK(object != nullptr);
  return std::unique_ptr<T>(object);
}

/// For a model with static shapes.
inline std::unique_ptr<nvinfer1::ICudaEngine> build_engine(Logger& logger, char const* model) {
  auto builder = own(nvinfer1::createInferBuilder(logger));
  auto network = own(builder->createNetworkV2(0));
  CHECK(own(nvonnxparser::createParser(*network, logger))->parseFromFile(model, 0));
  return own(builder->buildEngineWithConfig(*network, *own(builder->createBuilderConfig())));
}

/// For an engine with static shapes, one input and one float32 output.
inline std::string run_on_input(nvinfer1::IExecutionContext& context, std::string const& folder) {
  const Buffer input(read_input(folder, 0));
  const Buffer output(4 * volume(context.getTensorShape(context.getEngine().getIOTensorName(1))));
  std::vector<void*> bindings{input.data(), output.data()};
  CHECK(context.executeV2(bindings.data()));
  return output.read();
}
