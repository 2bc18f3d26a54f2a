#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "core/layer.h"
#include "core/level.h"
#include "core/log.h"
#include "tenon/options.h"

namespace tenon::compat {

/// What stands behind INetworkDefinition: a parsed model, and the program's changes to it.
class TENON_API Definition {
 public:
  /// What the program has said about a tensor.
  struct Wishes {
    std::optional<DType> dtype;
    /// A mask of TensorFormat.
    std::uint32_t formats = 1;
    std::optional<std::pair<float, float>> dynamic_range;
  };

  /// `flags` are those of createNetworkV2, whose meaning depends on the level.
  Definition(Level level, std::uint32_t flags, Log log);

  Level level() const { return level_; }
  const Log& log() const { return log_; }
  std::uint32_t flags() const { return flags_; }
  bool is_strongly_typed() const;
  /// Whether shapes leave out their first axis, as in networks built by hand before TensorRT 10.
  bool has_implicit_batch() const { return hidden_axes_ > 0; }
  const std::string& name() const { return name_; }
  void set_name(const std::string& name) { name_ = name; }

  /// Takes over a model. If that fails, the network stays empty and building it repeats why.
  void adopt(const Network& model);
  void note_failed_parse(const std::string& reason) { parse_failure_ = reason; }

  const std::vector<TensorId>& inputs() const { return inputs_; }
  const std::vector<TensorId>& outputs() const { return outputs_; }
  TensorId add_input(const std::string& name, DType dtype, const Dims& shape);
  void mark_output(TensorId tensor);
  void unmark_output(TensorId tensor);

  const std::string& tensor_name(TensorId tensor) const { return tensors_.at(tensor).name; }
  void rename(TensorId tensor, const std::string& name);
  Dims shape(TensorId tensor) const;
  void set_shape(TensorId tensor, const Dims& shape);
  DType dtype(TensorId tensor) const;
  bool is_input(TensorId tensor) const;
  bool is_output(TensorId tensor) const;
  bool is_shape_tensor(TensorId tensor) const;
  Wishes& wishes(TensorId tensor) { return tensors_.at(tensor).wishes; }
  Ranges dynamic_ranges() const;
  std::vector<std::string> float32_nodes() const;

  const std::deque<Layer>& layers() const { return layers_; }
  /// These two return the layer's index.
  std::size_t add_softmax(TensorId input);
  std::size_t add_resize(TensorId input);
  void set_layer_name(std::size_t layer, const std::string& name);
  void set_layer_precision(std::size_t layer, std::optional<DType> precision);
  /// Tenon chooses how a result is stored, but one that must be float32 needs that precision.
  void constrain_output(std::size_t layer, DType dtype);
  void set_layer_settings(std::size_t layer, const LayerSettings& settings);
  void set_layer_input(std::size_t layer, std::size_t index, TensorId tensor);

  /// The network to build, whose inputs and outputs have the types that the program sees.
  Network finish() const;

 private:
  struct TensorState {
    std::string name;
    Wishes wishes = {};
  };

  TensorId add_tensor(std::string name);
  std::string unused_name(std::string name) const;
  std::size_t add_layer(std::string_view type, std::string_view title, TensorId input,
                        LayerSettings settings);
  Dims with_batch(Dims shape) const;
  /// The parsed model with the added layers and the outputs.
  const Network& whole() const;
  void check_port(TensorId tensor) const;

  Level level_;
  std::uint32_t flags_;
  Log log_;
  std::size_t hidden_axes_;
  std::string name_ = "Unnamed Network 0";
  std::string parse_failure_;
  /// Its nodes are the first layers.
  Network parsed_;
  mutable std::optional<Network> whole_;
  std::deque<TensorState> tensors_;
  std::deque<Layer> layers_;
  std::vector<TensorId> inputs_;
  std::vector<TensorId> outputs_;
};

}  // namespace tenon::compat
