#pragma once

#include <string>
#include <vector>

namespace tenon::cli {

/// Replaces this process with the Python that the package belongs to, which runs the server.
[[noreturn]] void serve_command(const std::vector<std::string>& words);

}  // namespace tenon::cli
