#pragma once

#include <string>

#include "trtexec/options.h"

namespace tenon::compat::trtexec {

std::string read_file(const std::string& path);

/// Loads the engine or builds it, and saves it if asked.
Engine obtain_engine(const Options& options);

}  // namespace tenon::compat::trtexec
