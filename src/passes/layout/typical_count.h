#pragma once

#include "ir/size.h"

namespace tenon::passes {

/// A guess at the number of elements, to compare costs by. It is at least 1, and many can be added.
std::int64_t typical_count(const ir::Shape& shape);

}  // namespace tenon::passes
