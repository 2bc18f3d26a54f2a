#pragma once

#include "runtime/control/control.h"

namespace tenon::runtime {

std::unique_ptr<Control> make_trim_stage(const ir::Node& node, Workspace& workspace);

}  // namespace tenon::runtime
