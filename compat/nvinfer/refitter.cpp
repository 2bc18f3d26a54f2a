#include "nvinfer/refitter.h"

#include "nvinfer/recorder.h"

namespace nvinfer1 {

using namespace tenon::compat;

namespace {

constexpr Weights no_weights{DataType::kFLOAT, nullptr, 0};

std::string string_of(const char* name) { return std::string(text_of(name)); }

void set(Refitter& refitter, const std::string& name, const Weights& weights, bool on_device) {
  refitter.set(name, to_dtype(weights.type), weights.values, weights.count, on_device);
}

/// Fills the program's array, which may be null or too short, and returns the number of items.
template <class Items, class Value, class ValueOf>
std::size_t list(const Items& items, int32_t size, Value* values, const ValueOf& value_of) {
  int32_t index = 0;
  for (const auto& item : items) {
    if (values == nullptr || index >= size) break;
    values[index++] = value_of(item);
  }
  return items.size();
}

}  // namespace

IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  return call(&engine, [&](auto& self) {
    const Log log = log_to(&logger);
    return Handle<IRefitter>::create(log, Refitter(self.plan, log), Watched(&logger));
  });
}

bool IRefitter::setWeights(char const* layerName, WeightsRole role, Weights weights) noexcept {
  return call(this, [&](auto& self) {
    set(self.refitter,
        self.refitter.weight_of(string_of(layerName), static_cast<Refitter::Role>(role)), weights,
        false);
  });
}

bool IRefitter::setNamedWeights(char const* name, Weights weights,
                                TensorLocation location) noexcept {
  return call(this, [&](auto& self) {
    set(self.refitter, string_of(name), weights, location == TensorLocation::kDEVICE);
  });
}

bool IRefitter::unsetNamedWeights(char const* name) noexcept {
  return call(this, [&](auto& self) { return self.refitter.unset(string_of(name)); });
}

Weights IRefitter::getNamedWeights(char const* name) const noexcept {
  return call_or(no_weights, this, [&](auto& self) {
    const tenon::Tensor& values = self.refitter.given(string_of(name)).values;
    return Weights{to_data_type(values.dtype()), values.data(), values.size()};
  });
}

TensorLocation IRefitter::getWeightsLocation(char const* name) const noexcept {
  return call_or(TensorLocation::kHOST, this, [&](auto& self) {
    return self.refitter.given(string_of(name)).on_device ? TensorLocation::kDEVICE
                                                          : TensorLocation::kHOST;
  });
}

Weights IRefitter::getWeightsPrototype(char const* name) const noexcept {
  return call_or(Weights{DataType::kFLOAT, nullptr, -1}, this, [&](auto& self) {
    const tenon::TensorInfo& weight = self.refitter.weight(string_of(name));
    return Weights{to_data_type(weight.dtype), nullptr,
                   tenon::Tensor(weight.dtype, weight.shape, nullptr).size()};
  });
}

int32_t IRefitter::getAll(int32_t size, char const** layerNames, WeightsRole* roles) noexcept {
  return call_or(0, this, [&](auto& self) {
    const std::vector<Refitter::Use>& uses = self.refitter.uses();
    list(uses, size, roles, [](const auto& use) { return static_cast<WeightsRole>(use.role); });
    return list(uses, size, layerNames, [](const auto& use) { return use.layer.c_str(); });
  });
}

int32_t IRefitter::getAllWeights(int32_t size, char const** names) noexcept {
  return call_or(0, this, [&](auto& self) {
    return list(self.refitter.weights(), size, names,
                [](const auto& weight) { return weight.name.c_str(); });
  });
}

int32_t IRefitter::getTensorsWithDynamicRange(int32_t size, char const** names) const noexcept {
  return call_or(0, this, [&](auto& self) {
    return list(self.refitter.ranges(), size, names,
                [](const auto& entry) { return entry.first.c_str(); });
  });
}

bool IRefitter::setDynamicRange(char const* tensorName, float min, float max) noexcept {
  return call(this, [&](auto& self) { self.refitter.set_range(string_of(tensorName), min, max); });
}

float IRefitter::getDynamicRangeMin(char const* tensorName) const noexcept {
  return call(this, [&](auto& self) { return -self.refitter.range(string_of(tensorName)); });
}

float IRefitter::getDynamicRangeMax(char const* tensorName) const noexcept {
  return call(this, [&](auto& self) { return self.refitter.range(string_of(tensorName)); });
}

bool IRefitter::refitCudaEngine() noexcept {
  return call(this, [](auto& self) { self.refitter.refit(nullptr); });
}

bool IRefitter::refitCudaEngineAsync(cudaStream_t stream) noexcept {
  return call(this, [&](auto& self) { self.refitter.refit(stream); });
}

void IRefitter::setWeightsValidation(bool validate) noexcept {
  call(this, [&](auto& self) { self.validates = validate; });
}

bool IRefitter::getWeightsValidation() const noexcept {
  return call(this, [](auto& self) { return self.validates; });
}

ILogger* IRefitter::getLogger() const noexcept {
  return call(this, [](auto& self) { return self.logger.get(); });
}

void IRefitter::setErrorRecorder(IErrorRecorder* recorder) noexcept {
  set_recorder(this, recorder);
}

IErrorRecorder* IRefitter::getErrorRecorder() const noexcept { return get_recorder(this); }

}  // namespace nvinfer1
