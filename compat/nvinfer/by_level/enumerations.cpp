// The methods whose enumerations are numbered by level. Compiled once for each.
#include <algorithm>

#include "nvinfer/states.h"

namespace nvinfer1 {

using namespace tenon::compat;

namespace {

// clang-format off
#define FLAG(name) {BuilderFlag::k##name, #name}
constexpr auto flag_names = std::to_array<std::pair<BuilderFlag, const char*>>({
    FLAG(FP16), FLAG(INT8), FLAG(DEBUG), FLAG(GPU_FALLBACK), FLAG(REFIT),
    FLAG(DISABLE_TIMING_CACHE), FLAG(TF32), FLAG(SPARSE_WEIGHTS), FLAG(SAFETY_SCOPE),
    FLAG(OBEY_PRECISION_CONSTRAINTS), FLAG(PREFER_PRECISION_CONSTRAINTS), FLAG(DIRECT_IO),
    FLAG(VERSION_COMPATIBLE), FLAG(EXCLUDE_LEAN_RUNTIME), FLAG(FP8),
    FLAG(ERROR_ON_TIMING_CACHE_MISS), FLAG(BF16), FLAG(DISABLE_COMPILATION_CACHE), FLAG(STRIP_PLAN),
    FLAG(REFIT_IDENTICAL), FLAG(WEIGHT_STREAMING), FLAG(INT4), FLAG(REFIT_INDIVIDUAL),
    FLAG(STRICT_NANS), FLAG(MONITOR_MEMORY), FLAG(FP4), FLAG(EDITABLE_TIMING_CACHE),
    FLAG(REJECT_EMPTY_ALGORITHMS), FLAG(STRICT_TYPES), FLAG(ENABLE_TACTIC_HEURISTIC)});

// Those that a layer can have.
#define TYPE(name) {#name, LayerType::k##name}
constexpr auto layer_types = std::to_array<std::pair<std::string_view, LayerType>>({
    TYPE(ACTIVATION), TYPE(CAST), TYPE(CONCATENATION), TYPE(CONSTANT), TYPE(CONVOLUTION),
    TYPE(DECONVOLUTION), TYPE(DEQUANTIZE), TYPE(EINSUM), TYPE(ELEMENTWISE), TYPE(FILL),
    TYPE(GATHER), TYPE(GRID_SAMPLE), TYPE(IDENTITY), TYPE(LRN), TYPE(MATRIX_MULTIPLY), TYPE(NMS),
    TYPE(NON_ZERO), TYPE(NORMALIZATION), TYPE(PARAMETRIC_RELU), TYPE(POOLING), TYPE(QUANTIZE),
    TYPE(REDUCE), TYPE(RESIZE), TYPE(SCALE), TYPE(SCATTER), TYPE(SELECT), TYPE(SHAPE),
    TYPE(SHUFFLE), TYPE(SLICE), TYPE(SOFTMAX), TYPE(TOPK), TYPE(UNARY), TYPE(ASSERTION),
    TYPE(CONDITION), TYPE(CONDITIONAL_INPUT), TYPE(CONDITIONAL_OUTPUT), TYPE(CUMULATIVE),
    TYPE(FULLY_CONNECTED), TYPE(ITERATOR), TYPE(LOOP_OUTPUT), TYPE(ONE_HOT), TYPE(PADDING),
    TYPE(PLUGIN_V2), TYPE(PLUGIN_V3), TYPE(RAGGED_SOFTMAX), TYPE(RECURRENCE),
    TYPE(REVERSE_SEQUENCE), TYPE(SQUEEZE), TYPE(TRIP_LIMIT), TYPE(UNSQUEEZE)});
// clang-format on

std::string name_of(BuilderFlag flag) {
  for (const auto& [known, name] : flag_names) {
    if (known == flag) return name;
  }
  fail("{} is not a BuilderFlag", static_cast<int>(flag));
}

BuilderFlags bit_of(BuilderFlag flag) { return 1U << static_cast<int>(flag); }

}  // namespace

void IBuilderConfig::setFlag(BuilderFlag flag) noexcept {
  call(this, [&](auto& self) { self.config.flags.insert(name_of(flag)); });
}

void IBuilderConfig::clearFlag(BuilderFlag flag) noexcept {
  call(this, [&](auto& self) { self.config.flags.erase(name_of(flag)); });
}

bool IBuilderConfig::getFlag(BuilderFlag flag) const noexcept {
  return call(this, [&](auto& self) { return self.config.flags.contains(name_of(flag)); });
}

void IBuilderConfig::setFlags(BuilderFlags flags) noexcept {
  call(this, [&](auto& self) {
    self.config.flags.clear();
    for (const auto& [flag, name] : flag_names) {
      if ((flags & bit_of(flag)) != 0) self.config.flags.insert(name);
    }
  });
}

BuilderFlags IBuilderConfig::getFlags() const noexcept {
  return call(this, [](auto& self) {
    BuilderFlags flags = 0;
    for (const auto& [flag, name] : flag_names)
      flags |= self.config.flags.contains(name) ? bit_of(flag) : 0;
    return flags;
  });
}

void IBuilderConfig::setPreviewFeature(PreviewFeature feature, bool enable) noexcept {
  call(this, [&](auto& self) {
    self.preview_features.erase(static_cast<int>(feature));
    if (enable) self.preview_features.insert(static_cast<int>(feature));
  });
}

bool IBuilderConfig::getPreviewFeature(PreviewFeature feature) const noexcept {
  return call(
      this, [&](auto& self) { return self.preview_features.contains(static_cast<int>(feature)); });
}

bool INetworkDefinition::getFlag(NetworkDefinitionCreationFlag flag) const noexcept {
  return call(this, [&](auto& self) {
    const Definition& definition = self.network.definition;
    if (flag == NetworkDefinitionCreationFlag::kSTRONGLY_TYPED)
      return definition.is_strongly_typed();
    return flag == NetworkDefinitionCreationFlag::kEXPLICIT_BATCH &&
           !definition.has_implicit_batch();
  });
}

LayerType ILayer::getType() const noexcept {
  return call(this, [](auto& self) {
    for (const auto& [name, type] : layer_types) {
      if (name == self.layer().type) return type;
    }
    fail("internal error: the layer type {} has no number; please report it", self.layer().type);
  });
}

}  // namespace nvinfer1
