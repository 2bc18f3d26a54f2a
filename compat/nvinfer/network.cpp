// INetworkDefinition, ITensor and the layers.
#include "nvinfer/recorder.h"
#include "nvinfer/states.h"

namespace tenon::compat {

const Layer& State<nv::ILayer>::layer() const { return network.definition.layers().at(index); }

nv::ITensor* NetworkState::tensor(TensorId id) {
  return &tensors.try_emplace(id, definition.log(), definition, id).first->second;
}

nv::ILayer* NetworkState::layer(std::size_t index) {
  return &layers.try_emplace(index, definition.log(), *this, index).first->second;
}

TensorId NetworkState::id_of(const nv::ITensor* tensor) const {
  const State<nv::ITensor>& state = handle_of(tensor);
  require(&state.definition == &definition, "the tensor belongs to another network");
  return state.id;
}

}  // namespace tenon::compat

namespace nvinfer1 {

using namespace tenon::compat;

namespace {

Definition::Wishes& wishes_of(State<ITensor>& tensor) {
  return tensor.definition.wishes(tensor.id);
}

std::pair<float, float> range_of(State<ITensor>& tensor) {
  return wishes_of(tensor).dynamic_range.value_or(std::pair(0.0F, 0.0F));
}

TensorId output_of(const State<ILayer>& state, int32_t index) {
  const std::vector<TensorId>& outputs = state.layer().outputs;
  return outputs[checked_index(index, outputs.size(), "output")];
}

}  // namespace

void ITensor::setName(char const* name) noexcept {
  call(this, [&](auto& self) { self.definition.rename(self.id, std::string(text_of(name))); });
}

char const* ITensor::getName() const noexcept {
  return call_or("", this, [](auto& self) { return self.definition.tensor_name(self.id).c_str(); });
}

void ITensor::setType(DataType type) noexcept {
  call(this, [&](auto& self) { wishes_of(self).dtype = to_dtype(type); });
}

DataType ITensor::getType() const noexcept {
  return call(this, [](auto& self) { return to_data_type(self.definition.dtype(self.id)); });
}

bool ITensor::isNetworkInput() const noexcept {
  return call(this, [](auto& self) { return self.definition.is_input(self.id); });
}

bool ITensor::isNetworkOutput() const noexcept {
  return call(this, [](auto& self) { return self.definition.is_output(self.id); });
}

bool ITensor::isShapeTensor() const noexcept {
  return call(this, [](auto& self) { return self.definition.is_shape_tensor(self.id); });
}

bool ITensor::isExecutionTensor() const noexcept {
  return call(this, [](auto& self) { return !self.definition.is_shape_tensor(self.id); });
}

void ITensor::setAllowedFormats(TensorFormats formats) noexcept {
  call(this, [&](auto& self) { wishes_of(self).formats = formats; });
}

TensorFormats ITensor::getAllowedFormats() const noexcept {
  return call(this, [](auto& self) { return wishes_of(self).formats; });
}

bool ITensor::setDynamicRange(float min, float max) noexcept {
  return call(this, [&](auto& self) {
    require(min <= max, "the range from {} to {} is empty", min, max);
    wishes_of(self).dynamic_range = {min, max};
  });
}

bool ITensor::dynamicRangeIsSet() const noexcept {
  return call(this, [](auto& self) { return wishes_of(self).dynamic_range.has_value(); });
}

void ITensor::resetDynamicRange() noexcept {
  call(this, [](auto& self) { wishes_of(self).dynamic_range.reset(); });
}

float ITensor::getDynamicRangeMin() const noexcept {
  return call(this, [](auto& self) { return range_of(self).first; });
}

float ITensor::getDynamicRangeMax() const noexcept {
  return call(this, [](auto& self) { return range_of(self).second; });
}

void ILayer::setName(char const* name) noexcept {
  call(this, [&](auto& self) {
    self.network.definition.set_layer_name(self.index, std::string(text_of(name)));
  });
}

char const* ILayer::getName() const noexcept {
  return call_or("", this, [](auto& self) { return self.layer().name.c_str(); });
}

int32_t ILayer::getNbInputs() const noexcept {
  return call_or(0, this, [](auto& self) { return self.layer().inputs.size(); });
}

int32_t ILayer::getNbOutputs() const noexcept {
  return call_or(0, this, [](auto& self) { return self.layer().outputs.size(); });
}

ITensor* ILayer::getInput(int32_t index) const noexcept {
  return call(this, [&](auto& self) -> ITensor* {
    const auto& inputs = self.layer().inputs;
    const std::optional<TensorId> id = inputs[checked_index(index, inputs.size(), "input")];
    return id ? self.network.tensor(*id) : nullptr;
  });
}

ITensor* ILayer::getOutput(int32_t index) const noexcept {
  return call(this, [&](auto& self) { return self.network.tensor(output_of(self, index)); });
}

void ILayer::setInput(int32_t index, ITensor& tensor) noexcept {
  call(this, [&](auto& self) {
    self.network.definition.set_layer_input(self.index, index, self.network.id_of(&tensor));
  });
}

void ILayer::setPrecision(DataType type) noexcept {
  call(this, [&](auto& self) {
    self.network.definition.set_layer_precision(self.index, to_dtype(type));
  });
}

DataType ILayer::getPrecision() const noexcept {
  return call(this, [](auto& self) {
    return to_data_type(self.layer().precision.value_or(tenon::DType::float32));
  });
}

bool ILayer::precisionIsSet() const noexcept {
  return call(this, [](auto& self) { return self.layer().precision.has_value(); });
}

void ILayer::resetPrecision() noexcept {
  call(this, [](auto& self) { self.network.definition.set_layer_precision(self.index, {}); });
}

void ILayer::setOutputType(int32_t index, DataType type) noexcept {
  call(this, [&](auto& self) {
    output_of(self, index);
    self.network.definition.constrain_output(self.index, to_dtype(type));
  });
}

DataType ILayer::getOutputType(int32_t index) const noexcept {
  return call(this, [&](auto& self) {
    return to_data_type(self.network.definition.dtype(output_of(self, index)));
  });
}

void ISoftMaxLayer::setAxes(uint32_t axes) noexcept {
  change_settings<SoftmaxSettings>(this, [&](auto& settings) { settings.axes = axes; });
}

uint32_t ISoftMaxLayer::getAxes() const noexcept {
  return call<ILayer>(this, [](auto& self) { return settings_of<SoftmaxSettings>(self).axes; });
}

void IResizeLayer::setScales(float const* scales, int32_t count) noexcept {
  change_settings<ResizeSettings>(this, [&](auto& settings) {
    require(scales != nullptr && count > 0, "no scales are given");
    settings.scales.assign(scales, scales + count);
    settings.shape.clear();
  });
}

void IResizeLayer::setResizeMode(InterpolationMode mode) noexcept {
  change_settings<ResizeSettings>(
      this, [&](auto& settings) { settings.interpolation = static_cast<int>(mode); });
}

InterpolationMode IResizeLayer::getResizeMode() const noexcept {
  return call<ILayer>(this, [](auto& self) {
    return static_cast<InterpolationMode>(settings_of<ResizeSettings>(self).interpolation);
  });
}

void IResizeLayer::setCoordinateTransformation(
    ResizeCoordinateTransformation transformation) noexcept {
  change_settings<ResizeSettings>(
      this, [&](auto& settings) { settings.coordinates = static_cast<int>(transformation); });
}

void IResizeLayer::setAlignCorners(bool align) noexcept {
  setCoordinateTransformation(align ? ResizeCoordinateTransformation::kALIGN_CORNERS
                                    : ResizeCoordinateTransformation::kASYMMETRIC);
}

void IResizeLayer::setNearestRounding(ResizeRoundMode rounding) noexcept {
  change_settings<ResizeSettings>(
      this, [&](auto& settings) { settings.rounding = static_cast<int>(rounding); });
}

void IResizeLayer::setCubicCoeff(float coefficient) noexcept {
  change_settings<ResizeSettings>(
      this, [&](auto& settings) { settings.cubic_coefficient = coefficient; });
}

void IResizeLayer::setExcludeOutside(bool exclude) noexcept {
  change_settings<ResizeSettings>(this,
                                  [&](auto& settings) { settings.exclude_outside = exclude; });
}

void INetworkDefinition::setName(char const* name) noexcept {
  call(this, [&](auto& self) { self.network.definition.set_name(std::string(text_of(name))); });
}

char const* INetworkDefinition::getName() const noexcept {
  return call_or("", this, [](auto& self) { return self.network.definition.name().c_str(); });
}

NetworkDefinitionCreationFlags INetworkDefinition::getFlags() const noexcept {
  return call(this, [](auto& self) { return self.network.definition.flags(); });
}

bool INetworkDefinition::hasImplicitBatchDimension() const noexcept {
  return call(this, [](auto& self) { return self.network.definition.has_implicit_batch(); });
}

void INetworkDefinition::setErrorRecorder(IErrorRecorder* recorder) noexcept {
  set_recorder(this, recorder);
}

IErrorRecorder* INetworkDefinition::getErrorRecorder() const noexcept { return get_recorder(this); }

int32_t INetworkDefinition::getNbInputs() const noexcept {
  return call_or(0, this, [](auto& self) { return self.network.definition.inputs().size(); });
}

int32_t INetworkDefinition::getNbOutputs() const noexcept {
  return call_or(0, this, [](auto& self) { return self.network.definition.outputs().size(); });
}

int32_t INetworkDefinition::getNbLayers() const noexcept {
  return call_or(0, this, [](auto& self) { return self.network.definition.layers().size(); });
}

ITensor* INetworkDefinition::getInput(int32_t index) const noexcept {
  return call(this, [&](auto& self) {
    const std::vector<TensorId>& ids = self.network.definition.inputs();
    return self.network.tensor(ids[checked_index(index, ids.size(), "input")]);
  });
}

ITensor* INetworkDefinition::getOutput(int32_t index) const noexcept {
  return call(this, [&](auto& self) {
    const std::vector<TensorId>& ids = self.network.definition.outputs();
    return self.network.tensor(ids[checked_index(index, ids.size(), "output")]);
  });
}

ILayer* INetworkDefinition::getLayer(int32_t index) const noexcept {
  return call(this, [&](auto& self) {
    return self.network.layer(
        checked_index(index, self.network.definition.layers().size(), "layer"));
  });
}

void INetworkDefinition::markOutput(ITensor& tensor) noexcept {
  call(this, [&](auto& self) { self.network.definition.mark_output(self.network.id_of(&tensor)); });
}

void INetworkDefinition::unmarkOutput(ITensor& tensor) noexcept {
  call(this,
       [&](auto& self) { self.network.definition.unmark_output(self.network.id_of(&tensor)); });
}

IResizeLayer* INetworkDefinition::addResize(ITensor& input) noexcept {
  return static_cast<IResizeLayer*>(call(this, [&](auto& self) {
    return self.network.layer(self.network.definition.add_resize(self.network.id_of(&input)));
  }));
}

ISoftMaxLayer* INetworkDefinition::addSoftMax(ITensor& input) noexcept {
  return static_cast<ISoftMaxLayer*>(call(this, [&](auto& self) {
    return self.network.layer(self.network.definition.add_softmax(self.network.id_of(&input)));
  }));
}

}  // namespace nvinfer1
