// Arithmetic on runs of floats, in the widest instructions that the processor has.
#pragma once

#include <cstdint>
#include <string_view>

#include "ir/primitive.h"

namespace tenon::cpu {

std::string_view instruction_set();

/// out = op(a, b, c), for any elementwise primitive; truth is 1 or 0. Operands that the primitive
/// does not take must still be readable. `out` may be one of them.
void apply_to_run(ir::Op op, const float* a, const float* b, const float* c, float* out,
                  std::int64_t count);

/// `out` may be `row`. Returns the sum by which it divided.
float softmax_row(const float* row, float* out, std::int64_t count);

void normalize_row(const float* row, float* out, std::int64_t count, float epsilon, bool centered);

}  // namespace tenon::cpu
