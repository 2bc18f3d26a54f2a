// A small YOLO-style detector, built layer by layer. With TensorRT 8 its batch is implicit, and it
// uses the older forms of the calls. Its argument is a folder with weights.bin and the input.
#include <cmath>
#include <deque>

#include "client.h"

using namespace nvinfer1;

namespace {

constexpr int kBatch = 3;
constexpr int kLead = NV_TENSORRT_MAJOR == 8 ? 0 : 1;
constexpr Weights kNone{DataType::kFLOAT, nullptr, 0};

/// With `batch` in front, unless that is implicit.
Dims batched(int batch, std::initializer_list<int> sizes) {
  Dims dims{kLead, {batch}};
  for (const int size : sizes) dims.d[dims.nbDims++] = size;
  return dims;
}

class Detector {
 public:
  Detector(INetworkDefinition& network, std::string const& bytes)
      : network_(network), stream_(bytes.size() / sizeof(float)) {
    std::memcpy(stream_.data(), bytes.data(), bytes.size());
    ITensor* image = network.addInput("image", DataType::kFLOAT, batched(kBatch, {3, 32, 32}));
    std::vector<ITensor*> parts;
    for (int i = 0; i < 4; ++i) {
      parts.push_back(network
                          .addSlice(*image, batched(0, {0, i % 2, i / 2}),
                                    batched(kBatch, {3, 16, 16}), batched(1, {1, 2, 2}))
                          ->getOutput(0));
    }
    ITensor* fine = block(block(join(parts), 8, 3), 16, 3, 2);
    fine = combine(fine, block(block(fine, 8, 1), 16, 3), ElementWiseOperation::kSUM);
    parts = {block(fine, 16, 3, 2)};
    for (int i = 0; i < 2; ++i) {
      IPoolingLayer* pooling = network.addPoolingNd(*parts.back(), PoolingType::kMAX, DimsHW{3, 3});
      pooling->setPaddingNd(DimsHW{1, 1});
      parts.push_back(pooling->getOutput(0));
    }
    ITensor* coarse = block(join(parts), 16, 1);
    IResizeLayer* resize = network.addResize(*coarse);
    resize->setResizeMode(ResizeMode::kNEAREST);
    resize->setOutputDimensions(fine->getDimensions());
    fine = block(join({resize->getOutput(0), fine}), 16, 3);
    finish(join({head(fine), head(coarse)}));
  }

 private:
  Weights take(int64_t count) {
    used_ += count;
    CHECK(used_ <= stream_.size());
    return {DataType::kFLOAT, &stream_[used_ - count], count};
  }

  Weights keep(std::vector<float> const& values) {
    kept_.push_back(values);
    return {DataType::kFLOAT, kept_.back().data(), static_cast<int64_t>(values.size())};
  }

  ITensor* combine(ITensor* a, ITensor* b, ElementWiseOperation operation) {
    return network_.addElementWise(*a, *b, operation)->getOutput(0);
  }

  ITensor* sigmoid(ITensor* x) {
    return network_.addActivation(*x, ActivationType::kSIGMOID)->getOutput(0);
  }

  ITensor* join(std::vector<ITensor*> const& parts, int axis = 0) {
    IConcatenationLayer* layer =
        network_.addConcatenation(parts.data(), static_cast<int32_t>(parts.size()));
    layer->setAxis(kLead + axis);
    return layer->getOutput(0);
  }

  ITensor* columns(ITensor* x, int first, int count) {
    Dims size = x->getDimensions();
    Dims start{size.nbDims, {}};
    start.d[size.nbDims - 1] = first;
    size.d[size.nbDims - 1] = count;
    return network_.addSlice(*x, start, size, Dims{size.nbDims, {1, 1, 1, 1}})->getOutput(0);
  }

  ITensor* block(ITensor* x, int outputs, int size, int stride = 1) {
    const Weights kernel = take(outputs * x->getDimensions().d[kLead] * size * size);
#if NV_TENSORRT_MAJOR == 8
    auto* convolution = network_.addConvolution(*x, outputs, DimsHW{size, size}, kernel, kNone);
    convolution->setStride(DimsHW{stride, stride});
    convolution->setPadding(DimsHW{size / 2, size / 2});
#else
    auto* convolution = network_.addConvolutionNd(*x, outputs, DimsHW{size, size}, kernel, kNone);
    convolution->setStrideNd(DimsHW{stride, stride});
    convolution->setPaddingNd(DimsHW{size / 2, size / 2});
#endif
    // The gains, offsets, means and variances of a batch normalization.
    auto const* given = static_cast<float const*>(take(4 * outputs).values);
    std::vector<float> scale;
    std::vector<float> shift;
    for (int i = 0; i < outputs; ++i) {
      scale.push_back(given[i] / std::sqrt(given[3 * outputs + i] + 1e-5F));
      shift.push_back(given[outputs + i] - given[2 * outputs + i] * scale.back());
    }
    ITensor* y = network_
                     .addScale(*convolution->getOutput(0), ScaleMode::kCHANNEL, keep(shift),
                               keep(scale), keep(std::vector<float>(outputs, 1)))
                     ->getOutput(0);
    return combine(y, sigmoid(y), ElementWiseOperation::kPROD);
  }

  ITensor* head(ITensor* x) {
    const auto side = static_cast<int>(x->getDimensions().d[kLead + 1]);
    const Weights kernel = take(14 * x->getDimensions().d[kLead]);
    ILayer* raw = network_.addConvolutionNd(*x, 14, DimsHW{1, 1}, kernel, take(14));
    IShuffleLayer* shuffle = network_.addShuffle(*raw->getOutput(0));
    shuffle->setReshapeDimensions(batched(0, {2, 7, -1}));
    shuffle->setSecondTranspose(kLead == 1 ? Permutation{{0, 1, 3, 2}} : Permutation{{0, 2, 1}});
    ITensor* y = sigmoid(shuffle->getOutput(0));
    std::vector<float> cells;
    for (int row = 0; row < side; ++row) {
      for (int column = 0; column < side; ++column)
        cells.insert(cells.end(), {static_cast<float>(column), static_cast<float>(row)});
    }
    ILayer* grid = network_.addConstant(batched(1, {1, side * side, 2}), keep(cells));
    ITensor* centers = combine(columns(y, 0, 2), grid->getOutput(0), ElementWiseOperation::kSUM);
    ILayer* pixels =
        network_.addScale(*centers, ScaleMode::kUNIFORM, kNone, keep({32.0F / side}), kNone);
    shuffle = network_.addShuffle(*join({pixels->getOutput(0), columns(y, 2, 5)}, 2));
    shuffle->setReshapeDimensions(batched(0, {-1, 7}));
    return shuffle->getOutput(0);
  }

  void finish(ITensor* boxes) {
    CHECK(used_ == stream_.size() && boxes->getDimensions().d[kLead] == 160);
    ILayer* scores =
        network_.addReduce(*columns(boxes, 4, 3), ReduceOperation::kMAX, 2U << kLead, false);
    ILayer* best = network_.addTopK(*scores->getOutput(0), TopKOperation::kMAX, 10, 1U << kLead);
    boxes->setName("boxes");
    network_.markOutput(*boxes);
    network_.markOutput(*best->getOutput(0));
  }

  INetworkDefinition& network_;
  std::vector<float> stream_;
  size_t used_ = 0;
  std::deque<std::vector<float>> kept_;
};

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string folder = argv[1];
  Logger logger;
  auto builder = own(createInferBuilder(logger));
  auto network = own(builder->createNetworkV2(0));
  auto config = own(builder->createBuilderConfig());
  config->clearFlag(BuilderFlag::kTF32);
  if (kLead == 0) builder->setMaxBatchSize(4);
  auto detector = std::make_unique<Detector>(*network, read_file(folder + "/weights.bin"));
  auto engine = own(builder->buildEngineWithConfig(*network, *config));
  detector.reset();  // Nothing may need the weights any more.
  CHECK(network->getOutput(1)->getDimensions().d[kLead] == 10);
  CHECK(!network->getInput(0)->isShapeTensor());

  const Buffer image(read_input(folder, 0));
  const Buffer boxes(sizeof(float) * kBatch * 160 * 7);
  const Buffer best(sizeof(float) * kBatch * 10);
  void* bindings[] = {image.data(), boxes.data(), best.data()};
  auto context = own(engine->createExecutionContext());
  CHECK(kLead == 0 ? context->execute(kBatch, bindings) : context->executeV2(bindings));
  write_output(folder, 0, boxes.read());
  write_output(folder, 1, best.read());
}
