#pragma once

#include <memory>

#include "runtime/backend.h"

namespace tenon::cpu {

std::shared_ptr<runtime::Backend> open_backend();

}  // namespace tenon::cpu
