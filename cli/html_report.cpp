#include "html_report.h"

#include <algorithm>
#include <map>

#include "json_output.h"

namespace tenon::cli {
namespace {

constexpr int rounds = 3;

Profile measure(const Engine& engine, Session& session, const TensorMap& inputs) {
  Profile profile{{}, {}, session.profile(inputs)};
  // The least of a few times, since a single one is easily disturbed.
  for (int round = 1; round < rounds; ++round) {
    const std::vector<Step> again = session.profile(inputs);
    if (again.size() != profile.steps.size()) break;  // A random branch went another way.
    for (std::size_t i = 0; i < again.size(); ++i)
      profile.steps[i].milliseconds =
          std::min(profile.steps[i].milliseconds, again[i].milliseconds);
  }
  profile.milliseconds = std::ranges::min(session.benchmark(inputs, rounds));
  std::vector<Tensor> in_order;
  for (const TensorInfo& port : engine.inputs()) {
    in_order.push_back(inputs.at(port.name));
    profile.inputs.push_back({port.name, port.dtype, in_order.back().shape()});
  }
  profile.memory_bytes = session.plan(in_order).memory_bytes;
  const TensorMap outputs = session.run(inputs);
  for (const TensorInfo& port : engine.outputs())
    profile.outputs.push_back({port.name, port.dtype, outputs.at(port.name).shape()});
  return profile;
}

/// In JSON a '<' can only be within a string. Without any, no name can end the script element.
std::string fit_for_script(std::string_view json) {
  std::string text;
  for (const char character : json) {
    if (character == '<')
      text += "\\u003c";
    else
      text += character;
  }
  return text;
}

/// Each {{NAME}} in the page stands for that file of cli/report, or for the data.
std::string assemble(const std::string& data) {
  std::map<std::string_view, std::string_view> parts{
#include "embedded_report.inc"
  };
  parts["data"] = data;
  std::string page;
  std::string_view rest = parts.at("page.html");
  for (std::size_t start = rest.find("{{"); start != std::string_view::npos;
       start = rest.find("{{")) {
    const std::size_t end = rest.find("}}", start);
    page.append(rest.substr(0, start)).append(parts.at(rest.substr(start + 2, end - start - 2)));
    rest.remove_prefix(end + 2);
  }
  return page.append(rest);
}

}  // namespace

std::vector<Step> write_html_report(const std::string& path, const Engine& engine, Session& session,
                                    const TensorMap& inputs) {
  const Profile profile = measure(engine, session, inputs);
  write_file(path, assemble(fit_for_script(report_json(engine, session, profile))));
  return profile.steps;
}

}  // namespace tenon::cli
