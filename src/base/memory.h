#pragma once

#include <cstddef>
#include <memory>

namespace tenon {

/// Uninitialized host memory, aligned for any vector instruction. Throws Exhausted if that and all
/// that this function has given before would be more than the process may have.
std::shared_ptr<void> allocate_host(std::size_t bytes);

}  // namespace tenon
