#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace tenon {

/// Throws Exhausted if these bytes and all that allocate_host() has given would be more than the
/// process may have. Linux would promise them, and kill the process when they are touched.
void require_host_memory(std::size_t bytes);

/// Uninitialized host memory, aligned for any vector instruction.
std::shared_ptr<void> allocate_host(std::size_t bytes);

/// Puts a large block from allocate_host() into a nameless file in `folder`. It keeps its address
/// and contents, but the system may take its pages back. Meanwhile threads may read it, but not
/// write it. Other memory, and null, are left alone.
void move_to_disk(const std::shared_ptr<void>& block, const std::string& folder);

}  // namespace tenon
