#pragma once

#include <string>
#include <vector>

#include "tenon/tenon.h"

namespace tenon::cli {

/// What was measured of an engine at one set of shapes.
struct Profile {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<Step> steps;
  std::size_t memory_bytes = 0;
  /// Of a whole run.
  double milliseconds = 0;
};

/// Times the steps, writes the page that draws them, and gives them.
std::vector<Step> write_html_report(const std::string& path, const Engine& engine, Session& session,
                                    const TensorMap& inputs);

}  // namespace tenon::cli
