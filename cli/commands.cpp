#include "commands.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "array_files.h"
#include "console.h"
#include "html_report.h"
#include "json_output.h"
#include "setup.h"
#include "tenon/paths.h"

namespace tenon::cli {
namespace {

/// A tensor's name may hold anything, and two may differ only in case.
std::string file_name_for(const std::string& name, std::set<std::string>& taken) {
  std::string stem = name.substr(0, 120);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  if (stem.starts_with('.') || stem.starts_with('-')) stem.front() = '_';
  for (int number = 1;; ++number) {
    std::string file = number == 1 ? stem + ".npy" : fmt::format("{}_{}.npy", stem, number);
    std::string folded = file;
    std::ranges::transform(folded, folded.begin(), [](unsigned char c) { return std::tolower(c); });
    if (taken.insert(folded).second) return file;
  }
}

/// The file for each output; none without --output-dir. All are checked before any is written.
std::map<std::string, std::string> output_paths(const Engine& engine, const std::string& folder) {
  std::map<std::string, std::string> paths;
  if (folder.empty()) return paths;
  std::error_code error;
  std::filesystem::create_directories(native_path(folder), error);
  if (error)
    throw Error(
        fmt::format("cannot create the folder '{}': {}", printable(folder), error.message()));
  std::set<std::string> taken;
  for (const TensorInfo& info : engine.outputs())
    check_not_a_source(paths[info.name] = folder + "/" + file_name_for(info.name, taken));
  return paths;
}

std::string summary_of(const Tensor& tensor) {
  if (tensor.size() == 0) return "empty";
  const Tensor wide = tensor.cast(DType::float64);
  const std::span values(wide.data<const double>(), wide.size());
  const auto [least, most] = std::ranges::minmax(values);
  const auto not_finite =
      std::ranges::count_if(values, [](double value) { return !std::isfinite(value); });
  if (not_finite > 0)
    return fmt::format("{} of {} elements are NaN or infinite", not_finite, values.size());
  return fmt::format(
      "min {:.6g}, mean {:.6g}, max {:.6g}", least,
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size()),
      most);
}

Timing summarize(std::vector<double> times) {
  std::ranges::sort(times);
  const auto percentile = [&](std::size_t percent) {
    return times[(times.size() - 1) * percent / 100];
  };
  const double mean =
      std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
  return {times.size(),  (percentile(50) + times[times.size() / 2]) / 2,
          mean,          times.front(),
          times.back(),  percentile(90),
          percentile(99)};
}

void print_steps(const std::vector<Step>& steps) {
  const bool has_floors =
      std::ranges::any_of(steps, [](const Step& step) { return step.floor_milliseconds > 0; });
  const int floor_width = has_floors ? 9 : 0;
  fmt::print("{:>9}{:>{}}  {:<6}  {:<22}  {:<28}  {}\n", "ms", has_floors ? "x floor" : "",
             floor_width, "where", "kernel", "result", "operations (first ONNX node)");
  for (const Step& step : steps) {
    const std::string over_floor =
        step.floor_milliseconds > 0
            ? fmt::format("{:.1f}", step.milliseconds / step.floor_milliseconds)
            : "";
    fmt::print("{:9.4f}{:>{}}  {:<6}  {:<22}  {:<28}  {}{}{}\n", step.milliseconds, over_floor,
               floor_width, step.on_host ? "host" : "device", step.kernel, step.result,
               step.operations,
               step.nodes.empty() ? "" : " (" + printable(step.nodes.front()) + ")",
               step.rounds > 1 ? fmt::format(", {} rounds", step.rounds) : "");
  }
}

void print_ports(std::string_view role, const Engine& engine,
                 const std::vector<TensorInfo>& ports) {
  for (const TensorInfo& port : ports) {
    std::string notes = port.decides_shapes ? ", decides shapes" : "";
    if (role == "input" && engine.shapes().contains(port.name))
      notes += ", tuned for " + type_text(port.dtype, engine.shapes().at(port.name).opt);
    fmt::print("{:<10} '{}': {}{}\n", role, printable(port.name), type_text(port.dtype, port.shape),
               notes);
  }
}

}  // namespace

void build_command(const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const Engine engine = build_engine(arguments);
  engine.save(arguments.output);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  print_note(fmt::format("built {} ({}, {:.1f} MB of weights) in {:.1f} s",
                         printable(arguments.output), name_of(engine.precision()),
                         static_cast<double>(engine.weight_bytes()) / 1e6, taken.count()));
}

void run_command(const Arguments& arguments) {
  const Engine engine = open_engine(arguments);
  TensorMap inputs = read_inputs(engine, arguments);
  if (inputs.empty() && !engine.inputs().empty()) {
    print_note("no --input was given, so the inputs are made up");
    inputs = complete_inputs({}, engine, arguments);
  }
  const TensorMap outputs = open_session(engine, arguments).run(inputs);
  const std::map<std::string, std::string> paths = output_paths(engine, arguments.output_folder);
  for (const TensorInfo& info : engine.outputs()) {
    const Tensor& tensor = outputs.at(info.name);
    const std::string path = paths.empty() ? "" : paths.at(info.name);
    if (!path.empty()) write_array(path, tensor);
    fmt::print("'{}': {}, {}{}\n", printable(info.name), type_text(tensor.dtype(), tensor.shape()),
               summary_of(tensor), path.empty() ? "" : " -> " + printable(path));
  }
}

void bench_command(const Arguments& arguments) {
  constexpr double budget_milliseconds = 3000;
  const Engine engine = open_engine(arguments);
  const TensorMap inputs = complete_inputs(read_inputs(engine, arguments), engine, arguments);
  Session session = open_session(engine, arguments);
  const int runs =
      arguments.runs > 0
          ? arguments.runs
          : static_cast<int>(
                std::clamp(budget_milliseconds / session.benchmark(inputs, 1).front(), 3.0, 200.0));
  const Timing timing = summarize(session.benchmark(inputs, runs));
  const std::vector<Step> steps = arguments.profile ? session.profile(inputs) : std::vector<Step>();
  if (arguments.json) return print_bench_json(engine, session, inputs, timing, steps);
  if (arguments.profile) print_steps(steps);
  fmt::print("{} ({}), {}: median {:.4f} ms, min {:.4f}, p99 {:.4f}, over {} runs\n",
             name_of(session.device()), session.device_name(), name_of(engine.precision()),
             timing.median, timing.least, timing.percentile_99, timing.runs);
}

void inspect_command(const Arguments& arguments) {
  const Engine engine = open_engine(arguments);
  std::vector<Step> steps;
  if (!arguments.device.empty() || !arguments.html.empty()) {
    Session session = open_session(engine, arguments);
    const TensorMap inputs = complete_inputs(read_inputs(engine, arguments), engine, arguments);
    steps = arguments.html.empty() ? session.profile(inputs)
                                   : write_html_report(arguments.html, engine, session, inputs);
  }
  if (arguments.json) return print_inspect_json(engine, steps, arguments.graph);
  fmt::print("{:<10} {}\n{:<10} {}\n{:<10} {} bytes\n", "name", printable(engine.name()),
             "precision", name_of(engine.precision()), "weights", engine.weight_bytes());
  print_ports("input", engine, engine.inputs());
  print_ports("output", engine, engine.outputs());
  for (const auto& [input, output] : engine.state_ports())
    fmt::print("{:<10} '{}', from '{}'\n", "state", printable(input), printable(output));
  if (engine.capacity() > 0) fmt::print("{:<10} {}\n", "capacity", engine.capacity());
  if (arguments.graph) fmt::print("\n{}", engine.graph_text());
  if (!arguments.html.empty()) return print_note("wrote " + printable(arguments.html));
  if (arguments.device.empty()) return print_note("--device adds the steps that a device runs");
  fmt::print("\n");
  print_steps(steps);
}

}  // namespace tenon::cli
