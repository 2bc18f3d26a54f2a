#include "core/definition.h"

#include <algorithm>
#include <unordered_map>

#include "core/error.h"

namespace tenon::compat {

Definition::Definition(Level level, std::uint32_t flags, Log log)
    : level_(level),
      flags_(flags),
      log_(std::move(log)),
      hidden_axes_(level == Level::v8 && (flags & 1U) == 0 ? 1 : 0) {}

bool Definition::is_strongly_typed() const {
  return level_ == Level::v11 || (flags_ & (level_ == Level::v8 ? 4U : 2U)) != 0;
}

void Definition::adopt(const Network& model) {
  require(tensors_.empty(), "a model can only be parsed into an empty network");
  whole_ = model;
  const std::vector<TensorInfo> outputs = whole_->outputs();
  for (const std::vector<TensorInfo>& ports : {whole_->inputs(), outputs}) {
    for (const TensorInfo& port : ports) {
      require(port.form == Form::tensor && port.dtype != DType::string,
              "'{}' is a sequence, an optional, of strings or of unknown rank, which is not "
              "supported in TensorRT's API; use Tenon's own",
              port.name);
    }
  }
  if (has_implicit_batch()) {
    log_.warning(
        "the network was created without the EXPLICIT_BATCH flag, but the shapes of an ONNX model "
        "include its batch; it is parsed as an explicit-batch network");
  }
  hidden_axes_ = 0;
  parse_failure_.clear();
  parsed_ = model;
  std::unordered_map<std::string, TensorId> ids;
  const auto id_of = [&](const std::string& name) {
    const auto [entry, added] = ids.try_emplace(name, tensors_.size());
    if (added) add_tensor(name);
    return entry->second;
  };
  for (const TensorInfo& input : whole_->inputs()) inputs_.push_back(id_of(input.name));
  for (std::size_t index = 0; index < model.node_count(); ++index) {
    const Node node = model.node(index);
    Layer& layer = layers_.emplace_back();
    layer.name = node.name.empty() ? fmt::format("node_of_{}", index) : node.name;
    layer.type = layer_type_of(node.op_type);
    for (const std::string& name : node.inputs)
      layer.inputs.push_back(name.empty() ? std::nullopt : std::optional(id_of(name)));
    for (const std::string& name : node.outputs) {
      if (!name.empty()) layer.outputs.push_back(id_of(name));
    }
  }
  for (const TensorInfo& output : outputs) {
    outputs_.push_back(id_of(output.name));
    parsed_.unmark_output(output.name);
  }
}

TensorId Definition::add_tensor(std::string name) {
  tensors_.push_back({std::move(name)});
  return tensors_.size() - 1;
}

std::string Definition::unused_name(std::string name) const {
  while (std::ranges::count(tensors_, name, &TensorState::name) > 0) name += "_";
  return name;
}

Dims Definition::with_batch(Dims shape) const {
  shape.insert(shape.begin(), hidden_axes_, -1);
  return shape;
}

TensorId Definition::add_input(const std::string& name, DType dtype, const Dims& shape) {
  require(unused_name(name) == name, "the network already has a tensor '{}'", name);
  parsed_.set_input(name, dtype, with_batch(shape));
  whole_.reset();
  inputs_.push_back(add_tensor(name));
  wishes(inputs_.back()).dtype = dtype;
  return inputs_.back();
}

void Definition::mark_output(TensorId tensor) {
  if (is_output(tensor)) return;
  outputs_.push_back(tensor);
  whole_.reset();
}

void Definition::unmark_output(TensorId tensor) {
  std::erase(outputs_, tensor);
  whole_.reset();
}

void Definition::rename(TensorId tensor, const std::string& name) {
  if (name == tensor_name(tensor)) return;
  require(!name.empty() && unused_name(name) == name, "the name '{}' is empty or taken", name);
  const bool is_added = std::ranges::any_of(layers_, [&](const Layer& layer) {
    return layer.settings.index() != 0 && layer.outputs[0] == tensor;
  });
  if (!is_added) parsed_.rename(tensor_name(tensor), name);
  tensors_[tensor].name = name;
  whole_.reset();
}

Dims Definition::shape(TensorId tensor) const {
  Dims shape = whole().tensor(tensor_name(tensor)).shape;
  shape.erase(shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(hidden_axes_));
  return shape;
}

void Definition::set_shape(TensorId tensor, const Dims& shape) {
  const std::string& name = tensor_name(tensor);
  require(is_input(tensor), "only an input's shape can be set, and '{}' is not one", name);
  parsed_.set_input(name, parsed_.tensor(name).dtype, with_batch(shape));
  whole_.reset();
}

DType Definition::dtype(TensorId tensor) const {
  if (const std::optional<DType>& wished = tensors_.at(tensor).wishes.dtype) return *wished;
  return visible_type(whole().tensor(tensor_name(tensor)).dtype, level_);
}

bool Definition::is_input(TensorId tensor) const { return std::ranges::count(inputs_, tensor) > 0; }

bool Definition::is_output(TensorId tensor) const {
  return std::ranges::count(outputs_, tensor) > 0;
}

bool Definition::is_shape_tensor(TensorId tensor) const {
  return is_input(tensor) && std::ranges::any_of(whole().inputs(), [&](const TensorInfo& input) {
           return input.decides_shapes && input.name == tensor_name(tensor);
         });
}

Ranges Definition::dynamic_ranges() const {
  Ranges ranges;
  for (const TensorState& tensor : tensors_) {
    if (const auto& range = tensor.wishes.dynamic_range)
      ranges[tensor.name] = std::max(-range->first, range->second);
  }
  return ranges;
}

std::vector<std::string> Definition::float32_nodes() const {
  const Network network = finish();
  std::vector<std::string> names;
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    if (layers_[index].precision != DType::float32) continue;
    const Node node = index < parsed_.node_count() ? network.node(index)
                                                   : Node{"", {}, {}, {}, layers_[index].name};
    names.push_back(node.name.empty() ? node.outputs.at(0) : node.name);
  }
  return names;
}

std::size_t Definition::add_layer(std::string_view type, std::string_view title, TensorId input,
                                  LayerSettings settings) {
  const std::string name = fmt::format("(Unnamed Layer* {}) [{}]", layers_.size(), title);
  const TensorId output = add_tensor(unused_name(name + "_output"));
  layers_.push_back({name, type, {input}, {output}, std::move(settings)});
  whole_.reset();
  return layers_.size() - 1;
}

std::size_t Definition::add_softmax(TensorId input) {
  // TensorRT's default is the axis that would be the channels of an image.
  const std::size_t axis = std::max<std::size_t>(shape(input).size(), 3) - 3;
  return add_layer("SOFTMAX", "Softmax", input, SoftmaxSettings{1U << axis});
}

std::size_t Definition::add_resize(TensorId input) {
  return add_layer("RESIZE", "Resize", input, ResizeSettings{});
}

void Definition::set_layer_name(std::size_t layer, const std::string& name) {
  layers_.at(layer).name = name;
  whole_.reset();
  if (layer >= parsed_.node_count()) return;
  Node node = parsed_.node(layer);
  node.name = name;
  parsed_.replace_node(layer, node);
}

void Definition::set_layer_precision(std::size_t layer, std::optional<DType> precision) {
  layers_.at(layer).precision = precision;
}

void Definition::constrain_output(std::size_t layer, DType dtype) {
  if (dtype == DType::float32) return set_layer_precision(layer, dtype);
  require(is_float(dtype) || dtype == this->dtype(layers_.at(layer).outputs.at(0)),
          "layer '{}' cannot give {}: only its float type can be chosen", layers_[layer].name,
          name_of(dtype));
}

void Definition::set_layer_settings(std::size_t layer, const LayerSettings& settings) {
  require(layers_.at(layer).settings.index() == settings.index(),
          "layer '{}' has no such setting, or was parsed and cannot be changed",
          layers_[layer].name);
  layers_[layer].settings = settings;
  whole_.reset();
}

void Definition::set_layer_input(std::size_t layer, std::size_t index, TensorId tensor) {
  Layer& changed = layers_.at(layer);
  const bool takes_shape = std::holds_alternative<ResizeSettings>(changed.settings);
  require(index < (takes_shape ? 2 : changed.inputs.size()), "layer '{}' has no input {}",
          changed.name, index);
  changed.inputs.resize(std::max(changed.inputs.size(), index + 1));
  changed.inputs[index] = tensor;
  whole_.reset();
  if (layer >= parsed_.node_count()) return;
  Node node = parsed_.node(layer);
  node.inputs[index] = tensor_name(tensor);
  parsed_.replace_node(layer, node);
}

const Network& Definition::whole() const {
  if (whole_) return *whole_;
  Network network = parsed_;
  for (std::size_t index = parsed_.node_count(); index < layers_.size(); ++index) {
    std::vector<std::string> inputs;
    for (const std::optional<TensorId>& input : layers_[index].inputs)
      inputs.push_back(input ? tensor_name(*input) : "");
    emit_layer(network, layers_[index], inputs, tensor_name(layers_[index].outputs[0]),
               hidden_axes_);
  }
  // Inputs and outputs are known by name alone, so one tensor cannot be both.
  for (const TensorId output : outputs_) {
    const std::string& name = tensor_name(output);
    const std::string port = is_input(output) ? unused_name(name + "_output") : name;
    if (port != name) network.add_node({"Identity", {name}, {port}});
    network.mark_output(port);
  }
  return whole_.emplace(network);
}

void Definition::check_port(TensorId tensor) const {
  const std::string& name = tensor_name(tensor);
  require((tensors_[tensor].wishes.formats & 1U) != 0,
          "the allowed formats of '{}' leave out LINEAR, which is the only one that Tenon has",
          name);
  const DType own = whole().tensor(name).dtype;
  const DType seen = dtype(tensor);
  require(seen != DType::int8 || !is_float(own),
          "'{}' is to be quantized to INT8, and quantization is not supported", name);
  if (seen != own && !tensors_[tensor].wishes.dtype) {
    log_.warning(
        fmt::format("'{}' is {} in the model, which TensorRT {} lacks; its buffer holds {}", name,
                    name_of(own), static_cast<int>(level_), name_of(seen)));
  }
}

Network Definition::finish() const {
  require(parse_failure_.empty(), "the network is empty, because its model was not parsed: {}",
          parse_failure_);
  require(!outputs_.empty(), "the network has no outputs; parse a model, or mark an output");
  Network network = whole();
  network.set_name(name_);
  const std::vector<TensorInfo> outputs = whole().outputs();
  for (const TensorId input : inputs_) {
    check_port(input);
    network.set_port_type(tensor_name(input), dtype(input));
  }
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const TensorId output = outputs_[index];
    check_port(output);
    if (dtype(output) != outputs[index].dtype)
      network.set_port_type(outputs[index].name, dtype(output));
    if (is_input(output)) {
      log_.warning(fmt::format("'{}' is both an input and an output; the output is named '{}'",
                               tensor_name(output), outputs[index].name));
    }
  }
  return network;
}

}  // namespace tenon::compat
