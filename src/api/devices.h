#pragma once

#include <memory>

#include "runtime/backend.h"

namespace tenon {

/// The back end for `device`. The automatic choice is the GPU if one works, and logs its reason.
std::shared_ptr<runtime::Backend> open_backend(Device device);

}  // namespace tenon
