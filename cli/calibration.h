// --calibrate: from files of sample inputs to the ranges that int8 and fp8 need.
#pragma once

#include "commands.h"

namespace tenon::cli {

/// The build options, with ranges if --calibrate was given. It reports what quantizing costs.
BuildOptions calibrated_options(const Network& network, const Arguments& arguments);

}  // namespace tenon::cli
