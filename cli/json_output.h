#pragma once

#include <string>
#include <vector>

#include "tenon/tenon.h"

namespace tenon::cli {

struct Timing {
  std::size_t runs;
  double median, mean, least, most, percentile_90, percentile_99;
};

void print_bench_json(const Engine& engine, const Session& session, const TensorMap& inputs,
                      const Timing& timing, const std::vector<Step>& steps);
void print_inspect_json(const Engine& engine, const std::vector<Step>& steps, bool with_graph);

}  // namespace tenon::cli
