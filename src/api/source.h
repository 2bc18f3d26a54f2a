// The model that a refittable engine keeps.
#pragma once

#include "engine/engine_file.h"
#include "onnx/model.h"
#include "tenon/session.h"

namespace tenon {

/// The result shares the model's tensors.
std::shared_ptr<const engine::Source> pack_source(onnx::Model model, const BuildOptions& options);

/// Throws if the source is damaged. The model's name is not kept.
onnx::Model unpack_source(const engine::Source& source);

/// As weights_of() describes them.
TensorMap named_weights(onnx::Model model);

/// `weights` has some of the names that named_weights() gives.
void replace_weights(onnx::Model& model, const TensorMap& weights);

}  // namespace tenon
