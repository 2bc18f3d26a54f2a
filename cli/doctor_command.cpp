#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "commands.h"
#include "console.h"
#include "findings.h"
#include "json_output.h"

namespace tenon::cli {
namespace {

std::vector<Difference> differences_of(const std::vector<Finding>& here,
                                       const std::vector<Finding>& there) {
  std::map<std::pair<std::string, std::string>, Difference> by_fact;
  const auto enter = [&](const std::vector<Finding>& findings, std::string Difference::*side) {
    for (const Finding& finding : findings) {
      std::map<std::string, std::string> facts = finding.facts;
      facts["status"] = status_name(finding.status);
      if (finding.status >= Finding::Status::warning) facts["problem"] = finding.summary;
      for (const auto& [fact, value] : facts) {
        const Difference blank{finding.topic, fact, "", ""};
        by_fact.try_emplace({finding.topic, fact}, blank).first->second.*side = value;
      }
    }
  };
  enter(here, &Difference::here);
  enter(there, &Difference::there);
  std::vector<Difference> differences;
  for (const auto& [key, difference] : by_fact) {
    if (difference.here != difference.there) differences.push_back(difference);
  }
  return differences;
}

void print_differences(const std::vector<Difference>& differences) {
  if (differences.empty()) fmt::print("The two machines do not differ.\n");
  const auto shown = [](const std::string& value) {
    return value.empty() ? "(none)" : printable(value);
  };
  for (const Difference& difference : differences) {
    fmt::print("{}, {}\n  here:  {}\n  there: {}\n", printable(difference.topic),
               printable(difference.fact), shown(difference.here), shown(difference.there));
  }
}

void print_findings(const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    std::string summary = finding.summary;
    std::ranges::replace(summary, '\n', ' ');
    fmt::print("{:<8} {:<14} {}\n", status_name(finding.status), finding.topic, printable(summary));
  }
}

}  // namespace

bool doctor_command(const Arguments& arguments) {
  const bool compares = !arguments.other_machine.empty();
  const std::vector<Finding> there =
      compares ? read_doctor_json(arguments.other_machine) : std::vector<Finding>();
  const std::vector<Finding> here = diagnose();
  const bool is_well = std::ranges::count(here, Finding::Status::error, &Finding::status) == 0;
  const auto differences = compares ? std::optional(differences_of(here, there)) : std::nullopt;
  if (arguments.json)
    print_doctor_json(here, is_well, differences);
  else if (differences)
    print_differences(*differences);
  else
    print_findings(here);
  return is_well;
}

}  // namespace tenon::cli
