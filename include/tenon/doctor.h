#pragma once

#include <map>
#include <string>
#include <vector>

#include "tenon/error.h"

namespace tenon {

/// The state of one thing that Tenon depends on.
struct Finding {
  enum class Status {
    ok,
    absent,   ///< It is not there, and this machine has no use for it.
    warning,  ///< Models run, but may be slower.
    error,    ///< A device that the machine has cannot run models.
  };

  /// Such as "driver", "cudnn" or "run on cuda:0".
  std::string topic;
  Status status = Status::ok;
  /// For people: what was found or, if something is wrong, the cause and the cure.
  std::string summary = {};
  /// Such as "version" and "path".
  std::map<std::string, std::string> facts = {};
};

/// Examines the installation, and runs a small model on each device.
TENON_API std::vector<Finding> diagnose();

}  // namespace tenon
