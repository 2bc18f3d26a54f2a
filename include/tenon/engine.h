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
  std::size_t weight_bytes() const;
  /// The optimized graph, for people to read.
  std::string graph_text() const;

  /// The choices that its sessions take without timing them again.
  const Tuning& tuning() const;
  /// The same engine with these choices in place of its own. The two share their weights.
  Engine with_tuning(const Tuning& tuning) const;

  /// Replaces the file at once or not at all.
  void save(const std::string& path) const;
  std::string serialize() const;

  Session session(const SessionOptions& options = {}) const;

  struct State;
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

TENON_API Engine load(const std::string& path);
TENON_API Engine deserialize(std::string_view bytes);
/// Whether the file starts as an engine does.
TENON_API bool is_engine_file(const std::string& path);

/// Replaces a file with `bytes` at once or not at all, as Engine::save does.
TENON_API void write_file(const std::string& path, std::string_view bytes);

/// Whether the machine has an NVIDIA GPU, usable or not. A CPU-only build of Tenon sees none.
TENON_API bool has_gpu();

TENON_API std::string_view version();

}  // namespace tenon
