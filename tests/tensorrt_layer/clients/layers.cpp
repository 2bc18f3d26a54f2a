// Adds each type of layer, and passes each setting out and back in. Only a wrong call may log.
#include "client.h"

using namespace nvinfer1;

#define ROUND_TRIP(layer, Name) (layer)->set##Name((layer)->get##Name())

namespace {

const float kValues[16] = {1, 2, 3, 4};
constexpr Weights kNone{DataType::kFLOAT, nullptr, 0};

Weights floats(int64_t count) { return {DataType::kFLOAT, kValues, count}; }

bool gives(ILayer* layer, LayerType type, std::vector<int64_t> const& shape) {
  const Dims dims = layer->getOutput(0)->getDimensions();
  return layer->getType() == type && dims.nbDims >= 0 &&
         std::vector<int64_t>(dims.d, dims.d + dims.nbDims) == shape;
}

template <class Layer>
void pass_window(Layer* layer) {
  layer->setStride(DimsHW{2, 1});
  layer->setPostPadding(Dims2{1, 0});
  CHECK(layer->getStrideNd().d[0] == 2 && layer->getPadding().h() == 0);
  ROUND_TRIP(layer, PrePadding), ROUND_TRIP(layer, PaddingMode);
}

template <class Layer>
void pass_filter(Layer* layer) {
  pass_window(layer);
  CHECK(layer->getKernelWeights().values == kValues && layer->getBiasWeights().count == 0);
  ROUND_TRIP(layer, NbOutputMaps), ROUND_TRIP(layer, NbGroups), ROUND_TRIP(layer, KernelSizeNd);
  ROUND_TRIP(layer, KernelSize), ROUND_TRIP(layer, DilationNd), ROUND_TRIP(layer, Dilation);
}

/// `x` is 1x2x4x4.
void add_image_layers(INetworkDefinition& network, ITensor& x) {
  auto* convolution = network.addConvolutionNd(x, 2, DimsHW{2, 2}, floats(16), kNone);
  pass_filter(convolution);
  CHECK(gives(convolution, LayerType::kCONVOLUTION, {1, 2, 2, 3}));
  auto* deconvolution = network.addDeconvolution(x, 2, DimsHW{2, 2}, floats(16), kNone);
  pass_filter(deconvolution);
  CHECK(gives(deconvolution, LayerType::kDECONVOLUTION, {1, 2, 7, 5}));
  auto* pooling = network.addPooling(x, PoolingType::kAVERAGE, DimsHW{3, 3});
  pass_window(pooling);
  ROUND_TRIP(pooling, PoolingType), ROUND_TRIP(pooling, BlendFactor);
  ROUND_TRIP(pooling, AverageCountExcludesPadding), ROUND_TRIP(pooling, WindowSizeNd);
  CHECK(gives(pooling, LayerType::kPOOLING, {1, 2, 2, 2}));
  auto* response = network.addLRN(x, 3, 0.5F, 0.25F, 2);
  CHECK(response->getWindowSize() == 3 && response->getAlpha() == 0.5F &&
        response->getBeta() == 0.25F && response->getK() == 2);
  auto* padding = network.addPaddingNd(x, Dims2{1, 0}, Dims2{0, 2});
  ROUND_TRIP(padding, PrePaddingNd), ROUND_TRIP(padding, PostPadding);
  CHECK(gives(padding, LayerType::kPADDING, {1, 2, 5, 6}));
  auto* resize = network.addResize(x);
  resize->setScales(kValues, 4);
  float scales[4];
  CHECK(resize->getScales(4, scales) == 4 && scales[3] == 4 && resize->getScales(3, scales) == -1);
  CHECK(resize->getOutputDimensions().nbDims == -1 && !resize->getAlignCorners());
  ROUND_TRIP(resize, ResizeMode), ROUND_TRIP(resize, SelectorForSinglePixel);
  ROUND_TRIP(resize, NearestRounding), ROUND_TRIP(resize, CubicCoeff);
  ROUND_TRIP(resize, ExcludeOutside);
  CHECK(gives(resize, LayerType::kRESIZE, {1, 4, 12, 16}));
  ITensor& grid = *network.addConstant(Dims4{1, 1, 3, 2}, floats(6))->getOutput(0);
  auto* sample = network.addGridSample(x, grid);
  ROUND_TRIP(sample, InterpolationMode), ROUND_TRIP(sample, AlignCorners);
  CHECK(ROUND_TRIP(sample, SampleMode) && gives(sample, LayerType::kGRID_SAMPLE, {1, 2, 1, 3}));
}

/// `x` is 2x3, and `one` is a list with a 1.
void add_arithmetic(INetworkDefinition& network, ITensor& x, ITensor& one) {
  auto* activation = network.addActivation(x, ActivationType::kLEAKY_RELU);
  activation->setAlpha(0.5F);
  ROUND_TRIP(activation, ActivationType), ROUND_TRIP(activation, Beta);
  CHECK(activation->getAlpha() == 0.5F);
  auto* less = network.addElementWise(x, x, ElementWiseOperation::kLESS);
  CHECK(less->getOperation() == ElementWiseOperation::kLESS);
  CHECK(gives(network.addSelect(*less->getOutput(0), x, x), LayerType::kSELECT, {2, 3}));
  CHECK(network.addUnary(x, UnaryOperation::kERF)->getOperation() == UnaryOperation::kERF);
  CHECK(gives(network.addParametricReLU(x, x), LayerType::kPARAMETRIC_RELU, {2, 3}));
  auto* scale = network.addScaleNd(x, ScaleMode::kCHANNEL, floats(2), kNone, kNone, 0);
  ROUND_TRIP(scale, Mode), ROUND_TRIP(scale, Shift), ROUND_TRIP(scale, Scale);
  ROUND_TRIP(scale, Power), ROUND_TRIP(scale, ChannelAxis);
  CHECK(gives(scale, LayerType::kSCALE, {2, 3}));
  auto* product = network.addMatrixMultiply(x, MatrixOperation::kNONE, x, MatrixOperation::kNONE);
  product->setOperation(1, MatrixOperation::kTRANSPOSE);
  CHECK(product->getOperation(0) == MatrixOperation::kNONE);
  CHECK(gives(product, LayerType::kMATRIX_MULTIPLY, {2, 2}));
  ITensor* inputs[] = {&x};
  auto* einsum = network.addEinsum(inputs, 1, "ij->j");
  CHECK(ROUND_TRIP(einsum, Equation) && gives(einsum, LayerType::kEINSUM, {3}));
  auto* reduce = network.addReduce(x, ReduceOperation::kAVG, 1, true);
  ROUND_TRIP(reduce, Operation), ROUND_TRIP(reduce, ReduceAxes), ROUND_TRIP(reduce, KeepDimensions);
  CHECK(gives(reduce, LayerType::kREDUCE, {1, 3}));
  auto* sums = network.addCumulative(x, one, CumulativeOperation::kSUM, true, false);
  CHECK(sums->getExclusive() && !sums->getReverse() && ROUND_TRIP(sums, Operation));
  CHECK(gives(network.addRaggedSoftMax(x, one), LayerType::kRAGGED_SOFTMAX, {2, 3}));
  auto* normalization = network.addNormalization(x, x, x, 2);
  ROUND_TRIP(normalization, Epsilon), ROUND_TRIP(normalization, Axes);
  ROUND_TRIP(normalization, NbGroups), ROUND_TRIP(normalization, ComputePrecision);
  CHECK(gives(normalization, LayerType::kNORMALIZATION, {2, 3}));
  ITensor& steps = *network.addConstant(Dims{1, {2}}, floats(2))->getOutput(0);
  auto* quantize = network.addQuantize(x, steps, DataType::kFP8);
  quantize->setAxis(0);
  CHECK(quantize->getOutput(0)->getType() == quantize->getToType());
  CHECK(network.addDequantize(*quantize->getOutput(0), steps)->getAxis() == -1);
  CHECK(network.addCast(x, DataType::kHALF)->getToType() == DataType::kHALF);
  CHECK(network.addShape(x)->getOutput(0)->getType() ==
        (NV_TENSORRT_MAJOR == 8 ? DataType::kINT32 : DataType::kINT64));
}

void add_movements(INetworkDefinition& network, ITensor& x, ITensor& one) {
  auto* shuffle = network.addShuffle(x);
  shuffle->setFirstTranspose(Permutation{{1, 0}});
  ROUND_TRIP(shuffle, SecondTranspose), ROUND_TRIP(shuffle, ZeroIsPlaceholder);
  CHECK(shuffle->getReshapeDimensions().nbDims == -1);
  CHECK(gives(shuffle, LayerType::kSHUFFLE, {3, 2}));
  ITensor& deep = *network.addUnsqueeze(x, one)->getOutput(0);
  CHECK(gives(network.addSqueeze(deep, one), LayerType::kSQUEEZE, {2, 3}));
  auto* dense = network.addFullyConnected(deep, 2, floats(12), floats(2));
  ROUND_TRIP(dense, NbOutputChannels), ROUND_TRIP(dense, KernelWeights);
  CHECK(dense->getBiasWeights().count == 2 && gives(dense, LayerType::kFULLY_CONNECTED, {2, 1, 1}));
  auto* slice = network.addSlice(x, Dims2{0, 1}, Dims2{2, 5}, Dims2{1, 1});
  slice->setMode(SliceMode::kWRAP);
  slice->setAxes(Dims2{1, 0});
  ROUND_TRIP(slice, Start), ROUND_TRIP(slice, Size), ROUND_TRIP(slice, Stride);
  CHECK(gives(slice, LayerType::kSLICE, {5, 2}));
  auto* reverse = network.addReverseSequence(deep, one);
  CHECK(reverse->getBatchAxis() == 1 && reverse->getSequenceAxis() == 0);
  auto* gather = network.addGather(x, one, 1);
  ROUND_TRIP(gather, GatherAxis), ROUND_TRIP(gather, NbElementWiseDims), ROUND_TRIP(gather, Mode);
  CHECK(gives(gather, LayerType::kGATHER, {2, 1}));
  CHECK(gives(network.addGatherV2(x, one, GatherMode::kND), LayerType::kGATHER, {3}));
  auto* scatter = network.addScatter(one, one, one, ScatterMode::kELEMENT);
  ROUND_TRIP(scatter, Mode), ROUND_TRIP(scatter, Axis);
  CHECK(network.addOneHot(one, x, one, -1)->getAxis() == -1);
  auto* best = network.addTopK(x, TopKOperation::kMIN, 2, 2);
  ROUND_TRIP(best, Operation), ROUND_TRIP(best, K), ROUND_TRIP(best, ReduceAxes);
  CHECK(ROUND_TRIP(best, IndicesType) && gives(best, LayerType::kTOPK, {2, 2}));
  CHECK(gives(network.addNonZero(x), LayerType::kNON_ZERO, {2, -1}));
  auto* suppression = network.addNMS(deep, deep, one);
  ROUND_TRIP(suppression, BoundingBoxFormat), ROUND_TRIP(suppression, TopKBoxLimit);
  auto* fill = network.addFill(Dims{1, {4}}, FillOperation::kLINSPACE, DataType::kINT32);
  fill->setAlphaInt64(7);
  ROUND_TRIP(fill, Dimensions), ROUND_TRIP(fill, Operation), ROUND_TRIP(fill, Beta);
  CHECK(fill->isAlphaBetaInt64() && fill->getAlpha() == 7 && gives(fill, LayerType::kFILL, {4}));
}

/// Its output is the sum of the rows of `x` or, if `flag` is false, `x`'s negated sum.
void add_control_flow(INetworkDefinition& network, ITensor& x, ITensor& flag) {
  static const int32_t rows = 2;
  static const float zeros[3] = {};
  ILoop* loop = network.addLoop();
  loop->setName("rows");
  ILayer* count = network.addConstant(Dims{0, {}}, {DataType::kINT32, &rows, 1});
  CHECK(loop->addTripLimit(*count->getOutput(0), TripLimit::kCOUNT)->getLoop() == loop);
  ILayer* initial = network.addConstant(Dims{1, {3}}, {DataType::kFLOAT, zeros, 3});
  IRecurrenceLayer* total = loop->addRecurrence(*initial->getOutput(0));
  IIteratorLayer* row = loop->addIterator(x);
  ROUND_TRIP(row, Axis), ROUND_TRIP(row, Reverse);
  ILayer* sum =
      network.addElementWise(*total->getOutput(0), *row->getOutput(0), ElementWiseOperation::kSUM);
  total->setInput(1, *sum->getOutput(0));
  ILoopOutputLayer* last = loop->addLoopOutput(*total->getOutput(0), LoopOutput::kLAST_VALUE);
  CHECK(last->getLoopOutput() == LoopOutput::kLAST_VALUE && loop->getName() == std::string("rows"));
  IIfConditional* conditional = network.addIfConditional();
  CHECK(conditional->setCondition(flag)->getConditional() == conditional);
  ITensor& inside = *conditional->addInput(*last->getOutput(0))->getOutput(0);
  ILayer* negated = network.addUnary(inside, UnaryOperation::kNEG);
  network.markOutput(*conditional->addOutput(inside, *negated->getOutput(0))->getOutput(0));
}

void make_mistakes(INetworkDefinition& network, ITensor& x, Logger& logger) {
  const int32_t count = network.getNbLayers();
  CHECK(!network.addConcatenation(nullptr, 2) && logger.said("addConcatenation: the list"));
  ITensor* inputs[] = {&x, nullptr};
  CHECK(!network.addConcatenation(inputs, 2) && logger.said("ITensor is null"));
  CHECK(!network.addEinsum(inputs, 1, nullptr) && logger.said("the text is null"));
  CHECK(!network.addConstant(Dims{9, {}}, floats(1)) && logger.said("nbDims"));
  CHECK(!network.addConstant(Dims{1, {2}}, {DataType::kFLOAT, nullptr, 2}) && logger.said("null"));
  CHECK(!network.addUnary(x, static_cast<UnaryOperation>(-1)) && logger.said("at least 0"));
  IPoolingLayer* missing = network.addPoolingNd(x, PoolingType::kMAX, Dims2{0, 0});
  missing->setStrideNd(Dims2{1, 1});
  CHECK(logger.said("ILayer::setStrideNd") && missing->getStrideNd().nbDims == -1);
  CHECK(network.getNbLayers() == count);
  static_cast<ISliceLayer*>(network.getLayer(0))->setStart(Dims2{1, 1});
  CHECK(logger.said("CONSTANT, which has no setting 'start'"));
}

}  // namespace

int main() {
  Logger logger;
  auto builder = own(createInferBuilder(logger));
  auto network = own(builder->createNetworkV2(1));
  const int32_t number = 1;
  ITensor& one = *network->addConstant(Dims{1, {1}}, {DataType::kINT32, &number, 1})->getOutput(0);
  ITensor& x = *network->addInput("x", DataType::kFLOAT, Dims2{2, 3});
  add_control_flow(*network, x, *network->addInput("flag", DataType::kBOOL, Dims{0, {}}));
  add_image_layers(*network, *network->addInput("image", DataType::kFLOAT, Dims4{1, 2, 4, 4}));
  add_arithmetic(*network, x, one);
  add_movements(*network, x, one);
  for (int32_t index = 0; index < network->getNbLayers(); ++index)
    network->getLayer(index)->getType();
  CHECK(logger.last.empty());
  make_mistakes(*network, x, logger);

  auto engine = own(builder->buildEngineWithConfig(*network, *own(builder->createBuilderConfig())));
  float input[] = {1, 2, 3, 10, 20, 30};
  bool flag = false;
  float image[32] = {};
  float output[3] = {};
  void* bindings[] = {input, &flag, image, output};
  CHECK(own(engine->createExecutionContext())->executeV2(bindings));
  CHECK(output[0] == -11 && output[2] == -33);
}
