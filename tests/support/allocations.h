// A program that links this has its `new` replaced by one that can be watched and made to fail.
#pragma once

#include <cstddef>

namespace tenon::testing {

/// If set, it is asked about each allocation, and that fails if it returns true.
extern bool (*refuses_allocation)(std::size_t bytes);

/// The blocks that `new` has given and that are not deleted yet, and their bytes.
std::ptrdiff_t live_blocks();
std::size_t live_bytes();

}  // namespace tenon::testing
