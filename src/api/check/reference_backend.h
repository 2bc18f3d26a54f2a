#pragma once

#include <memory>

#include "runtime/backend.h"

namespace tenon::checking {

/// Runs each node by itself on its reference kernel, and shares no kernel with any device.
std::shared_ptr<runtime::Backend> open_reference_backend();

}  // namespace tenon::checking
