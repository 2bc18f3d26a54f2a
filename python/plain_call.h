#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_plain_call(nanobind::module_& module);

}  // namespace tenon
