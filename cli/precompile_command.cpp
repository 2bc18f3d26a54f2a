#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "commands.h"
#include "console.h"
#include "json_output.h"
#include "setup.h"
#include "tenon/os.h"

namespace tenon::cli {
namespace {

/// What `tenon doctor --json` wrote on another machine.
class DoctorsReport {
 public:
  explicit DoctorsReport(const std::string& path)
      : path_(path), findings_(read_doctor_json(path)) {}

  const std::string& fact(const std::string& topic, const std::string& name) const {
    const auto found = std::ranges::find(findings_, topic, &Finding::topic);
    if (found == findings_.end() || !found->facts.contains(name))
      throw Error(
          fmt::format("'{}' does not give the {} of '{}', so that machine has no such GPU "
                      "that Tenon can use",
                      printable(path_), name, topic));
    return found->facts.at(name);
  }

  /// The whole number that follows the last `mark` in a fact.
  int number(const std::string& topic, const std::string& name, char mark) const {
    const std::string& text = fact(topic, name);
    const std::size_t start = text.rfind(mark) + 1;
    std::uint16_t number = 0;
    if (std::from_chars(text.data() + start, text.data() + text.size(), number).ec != std::errc())
      throw Error(fmt::format("'{}' gives the {} of '{}' as '{}', which Tenon never writes",
                              printable(path_), name, topic, printable(text)));
    return number;
  }

 private:
  std::string path_;
  std::vector<Finding> findings_;
};

}  // namespace

void precompile_command(const Arguments& arguments) {
  const Device device = session_options(arguments).device;
  if (device == cpu_device) throw UsageError("--device: only a GPU has kernels to compile");
  const DoctorsReport report(arguments.other_machine);
  const std::string topic = fmt::format("gpu {}", device.index);
  const GpuDescription gpu{report.fact(topic, "name"), report.number(topic, "architecture", '_'),
                           report.number(topic, "multiprocessors", ' '),
                           1000 * report.number("driver", "version", ' ') +
                               10 * report.number("driver", "version", '.')};
  const Engine engine = open_engine(arguments);
  const TensorMap named = complete_inputs(read_inputs(engine, arguments), engine, arguments);
  std::vector<Tensor> inputs;
  for (const TensorInfo& input : engine.inputs()) inputs.push_back(named.at(input.name));
  set_environment("TENON_CACHE_DIR", arguments.output_folder);
  const std::size_t count = precompile(engine, inputs, gpu, print_progress);
  print_note(
      fmt::format("{} holds {} kernels; copy it to ~/.cache/tenon on the machine with the {}",
                  printable(arguments.output_folder), count, printable(gpu.name)));
}

}  // namespace tenon::cli
