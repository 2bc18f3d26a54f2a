// The steps of Engine::session, for graphs and back ends that no Engine holds.
#pragma once

#include <memory>

#include "runtime/executable.h"
#include "tenon/session.h"

namespace tenon {

void check_session_options(const SessionOptions& options);

/// The executable's back end decides the device.
Session open_session(const std::shared_ptr<const runtime::Executable>& executable,
                     const SessionOptions& options);

}  // namespace tenon
