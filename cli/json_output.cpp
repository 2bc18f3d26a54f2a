#include "json_output.h"

#include <cstdio>
#include <nlohmann/json.hpp>

namespace tenon::cli {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors)
    list.push_back({{"name", tensor.name},
                    {"dtype", name_of(tensor.dtype)},
                    {"shape", tensor.shape},
                    {"decides_shapes", tensor.decides_shapes}});
  return list;
}

void print(Json document, const std::vector<Step>& steps) {
  for (const Step& step : steps) {
    document["steps"].push_back({{"operations", step.operations},
                                 {"result", step.result},
                                 {"kernel", step.kernel},
                                 {"nodes", step.nodes},
                                 {"on_host", step.on_host},
                                 {"ms", step.milliseconds}});
  }
  std::puts(document.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
}

}  // namespace

void print_bench_json(const Engine& engine, const Session& session, const TensorMap& inputs,
                      const Timing& timing, const std::vector<Step>& steps) {
  Json shapes = Json::object();
  for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
  print({{"device", name_of(session.device())},
         {"device_name", session.device_name()},
         {"precision", name_of(engine.precision())},
         {"shapes", shapes},
         {"runs", timing.runs},
         {"median_ms", timing.median},
         {"mean_ms", timing.mean},
         {"min_ms", timing.least},
         {"max_ms", timing.most},
         {"p90_ms", timing.percentile_90},
         {"p99_ms", timing.percentile_99}},
        steps);
}

void print_inspect_json(const Engine& engine, const std::vector<Step>& steps, bool with_graph) {
  Json shapes = Json::object();
  for (const auto& [name, range] : engine.shapes())
    shapes[name] = {{"min", range.min}, {"opt", range.opt}, {"max", range.max}};
  Json document{{"name", engine.name()},
                {"precision", name_of(engine.precision())},
                {"weight_bytes", engine.weight_bytes()},
                {"inputs", to_json(engine.inputs())},
                {"outputs", to_json(engine.outputs())},
                {"shapes", shapes}};
  if (with_graph) document["graph"] = engine.graph_text();
  print(std::move(document), steps);
}

}  // namespace tenon::cli
