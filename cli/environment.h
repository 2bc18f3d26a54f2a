#pragma once

namespace tenon::cli {

/// Prints the shell commands that make TensorRT's names find Tenon, at API level 8, 10 or 11.
void env_command(int level);

}  // namespace tenon::cli
