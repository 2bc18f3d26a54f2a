#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_check(nanobind::module_& module);

}  // namespace tenon
