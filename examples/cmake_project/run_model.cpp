// Runs an ONNX model on inputs of ones, and prints the sum of each output.
#include <tenon/tenon.h>

#include <algorithm>
#include <iostream>
#include <numeric>

namespace {

tenon::Tensor ones(const tenon::TensorInfo& input) {
  tenon::Dims shape = input.shape;
  std::ranges::replace(shape, -1, 1);
  const tenon::Tensor tensor(tenon::DType::float32, shape);
  std::fill_n(tensor.data<float>(), tensor.size(), 1.0F);
  return tensor.cast(input.dtype);
}

double sum(const tenon::Tensor& tensor) {
  const tenon::Tensor wide = tensor.cast(tenon::DType::float64);
  return std::accumulate(wide.data<double>(), wide.data<double>() + wide.size(), 0.0);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: run_model MODEL.onnx\n";
    return 2;
  }
  try {
    const tenon::Engine engine = tenon::build(argv[1]);
    tenon::Session session = engine.session();  // On the GPU if there is one.
    tenon::TensorMap inputs;
    for (const tenon::TensorInfo& input : engine.inputs()) inputs[input.name] = ones(input);
    for (const auto& [name, output] : session.run(inputs))
      std::cout << name << " " << sum(output) << "\n";
  } catch (const tenon::Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
