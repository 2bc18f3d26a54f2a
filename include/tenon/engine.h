#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/network.h"
#include "tenon/options.h"
#include "tenon/session.h"

namespace tenon {

/// An optimized model, for any device. It does not change, and any thread may use it.
class TENON_API Engine {
 public:
  const std::string& name() const;
  Precision precision() const;
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const ShapeHints& shapes() const;
  const Metadata& metadata() const;
  /// BuildOptions::state, with each `*` spelled out, and BuildOptions::capacity.
  const StatePorts& state_ports() const;
  std::int64_t capacity() const;
  std::size_t weight_bytes() const;
  /// The optimized graph, for people to read.
  std::string graph_text() const;
  /// Empty if the graph proves that inputs joined along their first axis give the joined outputs of
  /// their separate runs, as long as axes of one name are equal. Otherwise it names the node or
  /// port at which the proof stops.
  std::string why_not_batchable() const;

  /// The choices that its sessions take without timing them again.
  const Tuning& tuning() const;
  /// The same engine with these choices in place of its own. The two share their weights.
  Engine with_tuning(const Tuning& tuning) const;
  /// Likewise, as if it had been built with BuildOptions::equal_named_axes.
  Engine with_equal_named_axes() const;

  /// Whether it was built with BuildOptions::refittable.
  bool is_refittable() const;
  /// What refit() can replace, sorted by name; nothing unless the engine is refittable.
  const std::vector<TensorInfo>& weights() const;
  /// The model and the ranges that a refittable engine keeps. Any other throws.
  Network network() const;
  Ranges ranges() const;
  /// The engine that these weights and ranges give in place of its own, with the same options and
  /// tuning. The weights keep their types and shapes, are copied, and may be on a GPU.
  Engine refit(const TensorMap& weights, const Ranges& ranges = {}) const;

  /// Replaces the file at once or not at all.
  void save(const std::string& path) const;
  std::string serialize() const;

  Session session(const SessionOptions& options = {}) const;

  struct State;
  const State& state() const { return *state_; }
  explicit Engine(std::shared_ptr<State> state) : state_(std::move(state)) {}
  // Copies are handles to one engine. There is no move, and so no empty handle.
  Engine(const Engine&) = default;
  Engine& operator=(const Engine&) = default;

 private:
  std::shared_ptr<State> state_;
};

/// Needs no GPU.
TENON_API Engine build(const Network& network, const BuildOptions& options = {});
TENON_API Engine build(const std::string& onnx_path, const BuildOptions& options = {});

/// The initializers, and the tensors of Constant nodes, under the names that Engine::refit takes.
/// Those of subgraphs count too, and a name that comes again gets "#2", "#3" and so on. The tensors
/// are the network's own, and must not be written to.
TENON_API TensorMap weights_of(const Network& network);

TENON_API Engine load(const std::string& path);
TENON_API Engine deserialize(std::string_view bytes);
/// Whether the file starts as an engine does.
TENON_API bool is_engine_file(const std::string& path);

/// Replaces a file with `bytes` at once or not at all, as Engine::save does.
TENON_API void write_file(const std::string& path, std::string_view bytes);

/// Whether the machine has an NVIDIA GPU, usable or not. A CPU-only build of Tenon sees none.
TENON_API bool has_gpu();

/// A copy of a tensor as it is after the work now on the CUDA stream, which this waits for. It goes
/// by the tensor's address, which may be on the host or on a GPU, and not by its device.
TENON_API Tensor copy_to_host(const Tensor& tensor, void* stream = nullptr);

TENON_API std::string_view version();

}  // namespace tenon
