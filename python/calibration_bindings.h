#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_calibration(nanobind::module_& module);

}  // namespace tenon
