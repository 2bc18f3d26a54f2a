#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

namespace tenon::compat {

/// Messages can hold bytes of a damaged file, which need not be valid text.
inline nanobind::object text_of(std::string_view text) {
  return nanobind::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

/// Definition, its layers and the parser.
void bind_network(nanobind::module_& module);

}  // namespace tenon::compat
