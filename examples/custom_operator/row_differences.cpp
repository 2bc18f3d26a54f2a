// A custom operator with a host kernel: y[..., i] = x[..., i + lag] - x[..., i].
//
//   tenon=$(python -c 'import tenon; print(tenon.__path__[0])')
//   c++ -std=c++20 -shared -fPIC row_differences.cpp -I$tenon/include -L$tenon/lib -ltenon -o rd.so
//   tenon run model.onnx --plugin rd.so
#include <tenon/custom.h>

namespace {

std::int64_t lag_of(const tenon::NodeAttributes& attributes) {
  return attributes.contains("lag") ? std::get<std::int64_t>(attributes.at("lag")) : 1;
}

tenon::CustomSignature define(const tenon::CustomNode& node) {
  if (node.inputs.size() != 1 || node.inputs[0].shape.empty() || lag_of(node.attributes) < 1)
    throw tenon::Error("it takes one tensor of rows, and a positive lag");
  tenon::Extents shape = node.inputs[0].shape;
  shape.back() = shape.back() - lag_of(node.attributes);
  return {.outputs = {{tenon::DType::float32, shape}}, .input_types = {tenon::DType::float32}};
}

class Kernel final : public tenon::CustomKernel {
 public:
  explicit Kernel(const tenon::KernelSetup& setup) : lag_(lag_of(setup.state)) {}

  void run(std::span<const tenon::Tensor> inputs, std::span<const tenon::Tensor> outputs,
           void* /*workspace*/, void* /*stream*/) override {
    const std::int64_t width = outputs[0].shape().back();
    for (std::int64_t i = 0; i < outputs[0].size(); ++i) {
      const float* x = inputs[0].data<float>() + i / width * (width + lag_) + i % width;
      outputs[0].data<float>()[i] = x[lag_] - x[0];
    }
  }

 private:
  std::int64_t lag_;
};

const bool is_registered = tenon::register_operator({
    .id = {"RowDifferences"},
    .define = define,
    .host = [](const tenon::KernelSetup& setup) { return std::make_unique<Kernel>(setup); },
});

}  // namespace
