#include "json_output.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "console.h"
#include "tenon/paths.h"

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

void print(Json document, const std::vector<Step>& steps = {}) {
  for (const Step& step : steps) {
    document["steps"].push_back({{"operations", step.operations},
                                 {"result", step.result},
                                 {"kernel", step.kernel},
                                 {"nodes", step.nodes},
                                 {"on_host", step.on_host},
                                 {"ms", step.milliseconds},
                                 {"floor_ms", step.floor_milliseconds},
                                 {"bytes", step.bytes},
                                 {"arithmetic", step.arithmetic},
                                 {"rounds", step.rounds}});
  }
  std::puts(document.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
}

Json sized(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors) {
    const bool is_known = std::ranges::count(tensor.shape, -1) == 0;
    list.push_back({{"name", tensor.name},
                    {"dtype", name_of(tensor.dtype)},
                    {"type", type_text(tensor.dtype, tensor.shape)},
                    {"bytes", is_known ? Tensor(tensor.dtype, tensor.shape, nullptr).bytes() : 0}});
  }
  return list;
}

Finding finding_of(const std::string& topic, const Json& entry) {
  const auto* status = std::ranges::find(status_names, entry.at("status").get<std::string>());
  if (status == status_names.end()) throw Error("it has an unknown status");
  return {topic, static_cast<Finding::Status>(status - status_names.begin()), entry.at("summary"),
          entry.at("facts").get<std::map<std::string, std::string>>()};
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

void print_check_json(const CheckReport& report, Precision precision, const Metadata& files) {
  // JSON has no infinity, so that is written as null.
  print({{"passed", report.passed},
         {"message", report.message},
         {"device", name_of(report.device)},
         {"precision", name_of(precision)},
         {"error", report.error},
         {"tolerance", report.tolerance},
         {"node", report.nodes.empty() ? Json() : Json(report.node)},
         {"nodes", report.nodes},
         {"keep_float32", report.keep_float32},
         {"files", files}});
}

void print_doctor_json(const std::vector<Finding>& findings, bool is_well,
                       const std::optional<std::vector<Difference>>& differences) {
  Json document{{"ok", is_well}};
  for (const Finding& finding : findings) {
    document["findings"][finding.topic] = {{"status", status_name(finding.status)},
                                           {"summary", finding.summary},
                                           {"facts", finding.facts}};
  }
  if (differences) {
    document["differences"] = Json::array();
    for (const Difference& difference : *differences)
      document["differences"].push_back({{"topic", difference.topic},
                                         {"fact", difference.fact},
                                         {"here", difference.here},
                                         {"there", difference.there}});
  }
  print(std::move(document));
}

std::vector<Finding> read_doctor_json(const std::string& path) {
  std::ifstream file(native_path(path), std::ios::binary);
  if (!file)
    throw Error(fmt::format("cannot read '{}': {}", printable(path), std::strerror(errno)));
  try {
    const Json document = Json::parse(file);
    std::vector<Finding> findings;
    for (const auto& entry : document.at("findings").items())
      findings.push_back(finding_of(entry.key(), entry.value()));
    return findings;
  } catch (const std::exception& error) {
    throw Error(fmt::format("'{}' is not the output of 'tenon doctor --json': {}", printable(path),
                            printable(error.what())));
  }
}

std::string report_json(const Engine& engine, const Session& session, const Profile& profile) {
  Json document{
      {"name", engine.name()},
      {"precision", name_of(engine.precision())},
      {"device", fmt::format("{} ({})", name_of(session.device()), session.device_name())},
      {"version", version()},
      {"weight_bytes", engine.weight_bytes()},
      {"memory_bytes", profile.memory_bytes},
      {"ms", profile.milliseconds},
      {"inputs", sized(profile.inputs)},
      {"outputs", sized(profile.outputs)},
      {"steps", Json::array()}};
  for (const Step& step : profile.steps) {
    document["steps"].push_back({{"operations", step.operations},
                                 {"kernel", step.kernel},
                                 {"nodes", step.nodes},
                                 {"on_host", step.on_host},
                                 {"ms", step.milliseconds},
                                 {"floor_ms", step.floor_milliseconds},
                                 {"bytes", step.bytes},
                                 {"arithmetic", step.arithmetic},
                                 {"rounds", step.rounds},
                                 {"inputs", sized(step.inputs)},
                                 {"outputs", sized(step.outputs)}});
  }
  return document.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tenon::cli
