#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tenon/tenon.h"

namespace tenon::cli {

/// The command line is wrong, as opposed to a file that it names.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The flags of all commands.
struct Arguments {
  std::string source;
  std::string output;
  std::string precision;
  std::vector<std::string> shapes;
  std::vector<std::string> keep_float32;
  std::vector<std::string> plugins;
  std::string calibration_data;
  CalibrationOptions calibration;
  std::string device;
  int threads = 0;
  std::vector<std::string> inputs;
  std::string output_folder;
  std::string html;
  std::string reduced;
  std::string other_machine;
  double tolerance = 0;
  int runs = 0;
  std::vector<std::string> state;
  std::int64_t capacity = 0;
  bool refittable = false;
  bool fix = false;
  bool json = false;
  bool profile = false;
  bool graph = false;
  bool quiet = false;
};

void build_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);
void precompile_command(const Arguments& arguments);
/// These two tell whether all is well.
bool check_command(const Arguments& arguments);
bool doctor_command(const Arguments& arguments);

}  // namespace tenon::cli
