#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"
#include "console.h"
#include "environment.h"
#include "serve_command.h"
#include "setup.h"
#include "tenon/custom.h"
#include "tenon/os.h"

namespace tenon::cli {
namespace {

constexpr int refused = 1;
constexpr int wrong_usage = 2;

void add_calibration_flags(CLI::App& command, Arguments& arguments) {
  CalibrationOptions& options = arguments.calibration;
  CLI::Option* data = command.add_option(
      "--calibrate", arguments.calibration_data,
      "For int8 and fp8, sample inputs: a .npz or .npy file, or a folder of them");
  command
      .add_option_function<std::string>(
          "--calibration-method",
          [&options](const std::string& name) { options.method = parse_calibration_method(name); },
          "How a range is chosen; minmax by default")
      ->check(CLI::IsMember({"minmax", "percentile", "entropy"}))
      ->needs(data);
  command.add_option("--calibration-percentile", options.percentile, "For the method percentile")
      ->capture_default_str()
      ->needs(data);
  command
      .add_option("--calibration-tolerance", options.tolerance,
                  "Layers stay in fp16 until each output's relative error is within this")
      ->capture_default_str()
      ->needs(data);
}

void add_state_flags(CLI::App& command, Arguments& arguments) {
  CLI::Option* state =
      command
          .add_option("--state", arguments.state,
                      "INPUT=OUTPUT, with one * in both or none; sessions feed it back themselves")
          ->allow_extra_args(false);
  command
      .add_option("--capacity", arguments.capacity,
                  "The most that a growing axis of the state may hold")
      ->check(CLI::PositiveNumber)
      ->needs(state);
}

CLI::App* add_command(CLI::App& app, const std::string& name, const std::string& description,
                      const std::string& source, Arguments& arguments) {
  CLI::App* command = app.add_subcommand(name, description);
  command
      ->add_option(source, arguments.source,
                   source == "MODEL" ? "An ONNX file" : "An ONNX file or an engine")
      ->required();
  command->add_option("--precision", arguments.precision,
                      "fp32 (the default), tf32, fp16, bf16, int8 or fp8");
  command
      ->add_option("--shape", arguments.shapes,
                   "NAME=1x3x8x8 or NAME=MIN:OPT:MAX; what to tune for")
      ->allow_extra_args(false);
  command
      ->add_option("--keep-float32", arguments.keep_float32,
                   "An ONNX node that stays in float32 in the lower precisions")
      ->allow_extra_args(false);
  add_calibration_flags(*command, arguments);
  if (name != "check") add_state_flags(*command, arguments);
  command->add_option("--plugin", arguments.plugins, "A library of custom operators to load first")
      ->allow_extra_args(false);
  command->add_flag("-q,--quiet", arguments.quiet, "Print no progress or notes");
  return command;
}

CLI::App* add_running_command(CLI::App& app, const std::string& name,
                              const std::string& description, Arguments& arguments,
                              const std::string& source = "SOURCE") {
  CLI::App* command = add_command(app, name, description, source, arguments);
  command->add_option("--device", arguments.device, "auto, cpu, cuda or cuda:N");
  command->add_option("--threads", arguments.threads, "Threads on the CPU; all by default")
      ->check(CLI::Range(0, 1024));
  command
      ->add_option("--input", arguments.inputs,
                   "NAME=FILE (.npy or .pb), or an .npz of inputs by name")
      ->allow_extra_args(false);
  return command;
}

CLI::App* add_check_command(CLI::App& app, Arguments& arguments) {
  CLI::App* check = add_running_command(
      app, "check", "Compare the engine with the reference kernels, and name the first wrong node",
      arguments, "MODEL");
  check
      ->add_option("--tolerance", arguments.tolerance,
                   "The largest relative error that passes; by default the precision's own")
      ->check(CLI::PositiveNumber);
  CLI::Option* fix = check->add_flag(
      "--fix", arguments.fix, "Keep a few nodes in float32 if that mends it, and write the engine");
  fix->needs(check->add_option("-o,--output", arguments.output, "The engine file that --fix writes")
                 ->needs(fix));
  check->add_option("--reduce", arguments.reduced,
                    "Write a small ONNX model that still fails, and its inputs beside it");
  check->add_flag("--json", arguments.json, "Print JSON");
  return check;
}

CLI::App* add_precompile_command(CLI::App& app, Arguments& arguments) {
  CLI::App* precompile = add_running_command(
      app, "precompile", "Compile the kernels for another machine's GPU, into a cache", arguments);
  precompile->add_option("--for", arguments.other_machine, "That machine's 'tenon doctor --json'")
      ->required();
  precompile->add_option("-o,--output", arguments.output_folder, "The cache folder to add them to")
      ->required();
  return precompile;
}

CLI::App* add_doctor_command(CLI::App& app, Arguments& arguments) {
  CLI::App* doctor =
      app.add_subcommand("doctor", "Examine the driver, GPUs, libraries and cache, and try them");
  doctor->add_flag("--json", arguments.json, "Print JSON");
  doctor->add_option("--compare", arguments.other_machine,
                     "Show what differs from another machine's 'tenon doctor --json'");
  return doctor;
}

int run(int argc, char** argv) {
  // The server reads its own flags, --help among them.
  if (argc > 1 && std::string_view(argv[1]) == "serve") serve_command({argv + 2, argv + argc});
  Arguments arguments;
  CLI::App app("Tenon compiles ONNX models, and runs them on NVIDIA GPUs and on CPUs.", "tenon");
  app.set_version_flag("--version", "tenon " + std::string(version()));
  app.require_subcommand(1);
  CLI::App* build =
      add_command(app, "build", "Compile a model to an engine file", "MODEL", arguments);
  build->add_option("-o,--output", arguments.output, "The engine file to write")->required();
  build->add_flag("--refittable", arguments.refittable,
                  "Also keep the model, so that its weights can be replaced");
  CLI::App* run =
      add_running_command(app, "run", "Run once, and summarize or save the outputs", arguments);
  run->add_option("--output-dir", arguments.output_folder, "Save each output there as .npy");
  CLI::App* bench = add_running_command(app, "bench", "Measure the latency", arguments);
  bench
      ->add_option("--runs", arguments.runs,
                   "Timed runs; by default 200, or as many as take 3 seconds")
      ->check(CLI::Range(1, 1000000));
  bench->add_flag("--profile", arguments.profile, "Also time each step");
  bench->add_flag("--json", arguments.json, "Print JSON");
  CLI::App* inspect = add_running_command(
      app, "inspect", "Show inputs and outputs and, with --device, the steps", arguments);
  inspect->add_flag("--graph", arguments.graph, "Also print the optimized graph");
  inspect->add_flag("--json", arguments.json, "Print JSON");
  inspect->add_option("--html", arguments.html, "Write a page that draws the steps as a graph");
  CLI::App* check = add_check_command(app, arguments);
  CLI::App* precompile = add_precompile_command(app, arguments);
  CLI::App* doctor = add_doctor_command(app, arguments);
  int level = 10;
  CLI::App* env =
      app.add_subcommand("env", "Make TensorRT programs use Tenon: eval \"$(tenon env)\"");
  env->add_option("--trt", level, "TensorRT's version: 8, 10 (the default) or 11")
      ->check(CLI::IsMember({8, 10, 11}));
  app.add_subcommand("serve", "Serve models over HTTP, to Triton's clients");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : wrong_usage;
  }
  open_console(arguments.quiet);
  protect_files(arguments);
  for (const std::string& path : arguments.plugins) load_plugin_library(path);
  if (*build) build_command(arguments);
  if (*run) run_command(arguments);
  if (*bench) bench_command(arguments);
  if (*inspect) inspect_command(arguments);
  if (*precompile) precompile_command(arguments);
  if (*env) env_command(level);
  bool is_well = true;
  if (*check) is_well = check_command(arguments);
  if (*doctor) is_well = doctor_command(arguments);
  if (std::fflush(stdout) != 0) throw Error("cannot write to the standard output");
  return is_well ? 0 : refused;
}

}  // namespace
}  // namespace tenon::cli

int main(int argc, char** argv) {
  tenon::start_command();
  try {
    return tenon::cli::run(argc, argv);
  } catch (const std::exception& error) {
    tenon::cli::print_error(error.what());
    return dynamic_cast<const tenon::cli::UsageError*>(&error) != nullptr ? tenon::cli::wrong_usage
                                                                          : tenon::cli::refused;
  }
}
