#pragma once

#include <nanobind/nanobind.h>

namespace tenon::compat {

void bind_plugins(nanobind::module_& module);

}  // namespace tenon::compat
