#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/os/file.h"
#include "ir/graph.h"
#include "tenon/options.h"

namespace tenon::engine {

inline constexpr std::uint32_t format_version = 1;

/// What a refittable engine keeps of its model and options, besides what every engine does.
struct Source {
  /// ONNX, with the position in `tensors` in place of each tensor, so that 2 GB is no limit.
  std::string model;
  std::vector<Tensor> tensors;
  std::vector<std::string> keep_float32;
  Ranges ranges;
};

/// All that an engine file holds.
struct Contents {
  std::string name;
  Precision precision = Precision::fp32;
  std::shared_ptr<const ir::Graph> graph;
  ShapeHints hints;
  Metadata metadata = {};
  Tuning tuning = {};
  /// Of the inputs and outputs that are not plain tensors.
  std::map<std::string, Form> forms = {};
  /// Null unless the engine is refittable.
  std::shared_ptr<const Source> source = {};
  /// `graph` takes axes of one name to be equal. This one serves the runs in which they are not,
  /// and shares its weights. Null if there can be no such runs.
  std::shared_ptr<const ir::Graph> general_graph = {};
  /// By output; "" for an axis without one.
  std::map<std::string, std::vector<std::string>> axis_names = {};
  /// Ports of the graph that sessions feed back, and hide from their callers.
  StatePorts state = {};
  std::int64_t capacity = 0;
  /// The memory that holds the weights, if they were read from a file.
  std::weak_ptr<void> file = {};
};

/// Whether one graph can stand in for the other: the same inputs and outputs, of the same types.
bool have_same_ports(const ir::Graph& a, const ir::Graph& b);

/// Throws unless each hint is an ordered range of shapes that its input can take.
void check_hints(const ir::Graph& graph, const ShapeHints& hints);

void write_engine(const Contents& contents, const ByteSink& sink);

/// Validates all of the file. The weights keep referring to `file`.
Contents read_engine(const Blob& file);

/// Whether the bytes start as an engine does.
bool has_engine_signature(std::string_view bytes);

}  // namespace tenon::engine
