#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_custom(nanobind::module_& module);

}  // namespace tenon
