#pragma once

#include <optional>
#include <string>
#include <vector>

#include "findings.h"
#include "html_report.h"
#include "tenon/tenon.h"

namespace tenon::cli {

struct Timing {
  std::size_t runs;
  double median, mean, least, most, percentile_90, percentile_99;
};

void print_bench_json(const Engine& engine, const Session& session, const TensorMap& inputs,
                      const Timing& timing, const std::vector<Step>& steps);
void print_inspect_json(const Engine& engine, const std::vector<Step>& steps, bool with_graph);
/// `files` are the paths that were written, by what they hold.
void print_check_json(const CheckReport& report, Precision precision, const Metadata& files);
void print_doctor_json(const std::vector<Finding>& findings, bool is_well,
                       const std::optional<std::vector<Difference>>& differences);
std::vector<Finding> read_doctor_json(const std::string& path);
/// The data of the HTML report.
std::string report_json(const Engine& engine, const Session& session, const Profile& profile);

}  // namespace tenon::cli
