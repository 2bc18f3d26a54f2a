#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/level.h"
#include "core/log.h"
#include "core/record.h"

namespace tenon::compat {

/// What stands behind ICudaEngine. Its contexts share it, and any thread may use it.
class TENON_API Plan {
 public:
  Plan(const Engine& engine, Level level, Log log);

  const Engine& engine() const { return engine_; }
  Level level() const { return level_; }
  const Log& log() const { return log_; }
  const Record& record() const { return record_; }

  /// The inputs, and then the outputs.
  const std::vector<TensorInfo>& ports() const { return ports_; }
  bool is_input(std::size_t port) const { return port < engine_.inputs().size(); }
  std::optional<std::size_t> find_port(std::string_view name) const;
  /// Throws, and lists the names, if there is none.
  std::size_t port(std::string_view name) const;
  /// A shape as the program sees it, which is without an implicit batch.
  Dims visible(Dims shape) const;

  const Profile& profile(int number) const;
  /// A static input has its own shape in every profile.
  ShapeRange shape_range(std::size_t port, int profile) const;
  ShapeRange value_range(std::size_t port, int profile) const;

  /// Level 8 repeats the ports for each profile.
  const std::vector<std::string>& binding_names() const { return binding_names_; }
  std::size_t port_of_binding(int binding) const;
  /// -1 if there is none.
  int find_binding(std::string_view name) const;

  /// On the thread's current GPU, or on the CPU if the machine has none.
  Session open_session() const;
  /// For each profile, the device's steps at its usual shapes.
  const std::vector<std::vector<Step>>& steps() const;
  std::size_t layer_count() const;
  /// What a context needs at the largest shapes, besides weights, inputs and outputs.
  std::size_t memory_bytes() const;

 private:
  std::optional<PlanSummary> try_plan(const Profile& profile, Bound bound) const;

  Engine engine_;
  Level level_;
  Log log_;
  Record record_;
  std::vector<TensorInfo> ports_;
  std::vector<std::string> binding_names_;

  mutable std::recursive_mutex mutex_;
  /// It never runs. It answers questions, and keeps the weights on the device between contexts.
  mutable std::optional<Session> resident_;
  mutable std::vector<std::vector<Step>> steps_;
};

/// Leaves out shape arithmetic, which is no part of a run.
std::vector<Step> device_steps(std::vector<Step> steps);

/// What TensorRT's tools would call a step.
TENON_API std::string layer_name(const Step& step);

}  // namespace tenon::compat
