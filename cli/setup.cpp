#include "setup.h"

#include <fmt/core.h>

#include <algorithm>

#include "array_files.h"
#include "calibration.h"
#include "console.h"
#include "conversion.h"
#include "tenon/paths.h"

namespace tenon::cli {
namespace {

template <class Parse>
auto parse_flag(std::string_view flag, const std::string& text, const Parse& parse) {
  try {
    return parse(text);
  } catch (const Error& error) {
    throw UsageError(fmt::format("{}: {}", flag, error.what()));
  }
}

ShapeHints parse_shapes(const Arguments& arguments) {
  ShapeHints hints;
  for (const std::string& text : arguments.shapes) {
    const auto [name, range] = parse_flag("--shape", text, parse_shape_range);
    hints[name] = range;
  }
  return hints;
}

/// Splits NAME=FILE after the longest input name that fits, since both may hold '='.
std::pair<std::string, std::string> split_input(const Engine& engine, const std::string& text) {
  std::size_t equals = std::string::npos;
  for (const TensorInfo& input : engine.inputs()) {
    if (text.starts_with(input.name + "=") &&
        (equals == std::string::npos || input.name.size() > equals))
      equals = input.name.size();
  }
  std::error_code ignored;
  if (equals == std::string::npos && !std::filesystem::exists(native_path(text), ignored))
    equals = text.find('=');
  if (equals != std::string::npos) return {text.substr(0, equals), text.substr(equals + 1)};
  if (text.ends_with(".npz")) return {"", text};
  if (engine.inputs().size() != 1)
    throw UsageError(fmt::format("there are {} inputs, so say which one '{}' is: --input NAME=FILE",
                                 engine.inputs().size(), printable(text)));
  return {engine.inputs().front().name, text};
}

Dims shape_for(const TensorInfo& input, const ShapeHints& flags, const ShapeHints& built) {
  if (flags.contains(input.name)) return flags.at(input.name).opt;
  if (built.contains(input.name)) return built.at(input.name).opt;
  Dims shape = input.shape;
  std::ranges::replace(shape, -1, 1);
  if (shape != input.shape)
    print_note(fmt::format("'{}' has dynamic sizes; using {}. --shape chooses others",
                           printable(input.name), type_text(input.dtype, shape)));
  return shape;
}

}  // namespace

BuildOptions build_options(const Arguments& arguments) {
  const Precision precision = arguments.precision.empty()
                                  ? Precision::fp32
                                  : parse_flag("--precision", arguments.precision, parse_precision);
  if (!arguments.calibration_data.empty() && precision != Precision::int8 &&
      precision != Precision::fp8)
    throw UsageError("--calibrate needs --precision int8 or fp8");
  BuildOptions options{
      precision, parse_shapes(arguments), print_progress, {}, arguments.keep_float32,
      {},        arguments.refittable};
  for (const std::string& pair : arguments.state) {
    const std::size_t equals = pair.find('=');
    if (equals == std::string::npos)
      throw UsageError(fmt::format("--state takes INPUT=OUTPUT, not '{}'", printable(pair)));
    options.state[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
  options.capacity = arguments.capacity;
  return options;
}

SessionOptions session_options(const Arguments& arguments) {
  return {
      arguments.device.empty() ? Device() : parse_flag("--device", arguments.device, parse_device),
      arguments.threads, print_progress};
}

void protect_files(const Arguments& arguments) {
  std::error_code ignored;
  for (const std::string& path : {arguments.output, arguments.html, arguments.reduced}) {
    if (std::filesystem::equivalent(native_path(arguments.source), native_path(path), ignored))
      throw UsageError(fmt::format(
          "that would overwrite the model; write to another name than '{}'", printable(path)));
  }
  protect_sources();
  for (const std::string& path : arguments.plugins) add_source(path);
}

bool is_engine(const Arguments& arguments) {
  return is_engine_file(arguments.source) || arguments.source.ends_with(".engine");
}

Engine build_engine(const Arguments& arguments) {
  // Given only the path, the build can free the model's weights as it goes.
  if (arguments.calibration_data.empty()) return build(arguments.source, build_options(arguments));
  const Network network = Network::from_file(arguments.source);
  return build(network, calibrated_options(network, arguments));
}

Engine open_engine(const Arguments& arguments) {
  if (!is_engine(arguments)) return build_engine(arguments);
  const BuildOptions options = build_options(arguments);
  if (!options.keep_float32.empty() || !arguments.calibration_data.empty()) {
    throw UsageError(fmt::format("{} needs the model: an engine's types are fixed when it is built",
                                 options.keep_float32.empty() ? "--calibrate" : "--keep-float32"));
  }
  if (!options.state.empty())
    throw UsageError("--state needs the model: an engine's state is fixed when it is built");
  Engine engine = load(arguments.source);
  if (!arguments.precision.empty() && options.precision != engine.precision()) {
    throw UsageError(fmt::format("the engine was built in {}; build it again to get {}",
                                 name_of(engine.precision()), name_of(options.precision)));
  }
  for (const auto& [name, range] : options.shapes) {
    if (std::ranges::count(engine.inputs(), name, &TensorInfo::name) == 0)
      throw Error(
          fmt::format("--shape names '{}', which is not an input; 'tenon inspect' lists them",
                      printable(name)));
  }
  return engine;
}

Session open_session(const Engine& engine, const Arguments& arguments) {
  return engine.session(session_options(arguments));
}

TensorMap read_inputs(const Engine& engine, const Arguments& arguments) {
  TensorMap inputs;
  for (const std::string& text : arguments.inputs) {
    const auto [name, path] = split_input(engine, text);
    TensorMap arrays =
        path.ends_with(".npz")
            ? read_archive(path, name.empty() ? names_of(engine.inputs()) : std::vector{name})
            : TensorMap{{name, read_array(path)}};
    inputs.merge(arrays);
    if (!arrays.empty())
      throw UsageError(fmt::format("input '{}' is given twice", printable(arrays.begin()->first)));
  }
  for (const TensorInfo& port : engine.inputs()) {
    if (inputs.contains(port.name)) inputs[port.name] = converted_for(port, inputs[port.name]);
  }
  return inputs;
}

TensorMap complete_inputs(TensorMap inputs, const Engine& engine, const Arguments& arguments) {
  const ShapeHints flags = parse_shapes(arguments);
  std::uint32_t seed = 0;
  for (const TensorInfo& input : engine.inputs()) {
    if (inputs.contains(input.name)) continue;
    if (input.decides_shapes)
      throw Error(
          fmt::format("the elements of '{0}' decide shapes, so they cannot be made up; give them "
                      "with --input {0}=FILE",
                      printable(input.name)));
    inputs.emplace(input.name,
                   made_up_tensor(input.dtype, shape_for(input, flags, engine.shapes()), seed++));
  }
  return inputs;
}

}  // namespace tenon::cli
