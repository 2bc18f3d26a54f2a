// The steps of build() and of Engine::session, for what no Network or Engine holds.
#pragma once

#include <memory>

#include "onnx/model.h"
#include "runtime/executable.h"
#include "tenon/engine.h"

namespace tenon {

Engine build_model(onnx::Model model, const BuildOptions& options, const Tuning& tuning = {});

void check_session_options(const SessionOptions& options);

/// The executable's back end decides the device.
Session open_session(const std::shared_ptr<const runtime::Executable>& executable,
                     const SessionOptions& options);

}  // namespace tenon
