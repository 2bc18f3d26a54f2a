// Four threads, each with a context on one engine and with its own input. The model has static
// shapes, one input and one output.
#include <algorithm>
#include <thread>

#include "client.h"

using namespace nvinfer1;

namespace {

std::string run(ICudaEngine& engine, std::string const& contents, int times) {
  auto context = own(engine.createExecutionContext());
  cudaStream_t stream = create_stream();
  const Buffer input(contents, stream);
  const Buffer output(4 * volume(engine.getTensorShape(engine.getIOTensorName(1))));
  CHECK(context->setTensorAddress(engine.getIOTensorName(0), input.data()));
  CHECK(context->setTensorAddress(engine.getIOTensorName(1), output.data()));
  std::string first;
  for (int time = 0; time < times; ++time) {
    CHECK(context->enqueueV3(stream));
    if (time == 0) first = output.read(stream);
    CHECK(output.read(stream) == first);
  }
  return first;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  struct : Logger {
    void log(Severity severity, char const* /*message*/) noexcept override {
      CHECK(severity > Severity::kWARNING);
    }
  } logger;
  auto engine = build_engine(logger, argv[1]);
  std::vector<std::string> inputs(4, read_input(argv[2], 0));
  std::vector<std::string> results(4);
  std::vector<std::thread> threads;
  for (int index = 0; index < 4; ++index) {
    std::rotate(inputs[index].begin(), inputs[index].begin() + 4 * index, inputs[index].end());
    threads.emplace_back([&, index] { results[index] = run(*engine, inputs[index], 20); });
  }
  for (std::thread& thread : threads) thread.join();
  for (int index = 0; index < 4; ++index) CHECK(results[index] == run(*engine, inputs[index], 1));
  CHECK(results[0] != results[1]);
  write_output(argv[2], 0, results[0]);
}
