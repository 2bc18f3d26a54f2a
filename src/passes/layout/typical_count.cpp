#include "passes/layout/typical_count.h"

#include <algorithm>

#include "base/error.h"

namespace tenon::passes {
namespace {

constexpr std::int64_t typical_symbol = 256;

std::int64_t typical_size(const ir::Size& size) {
  if (size.is_number()) return size.number();
  Dims program;
  size.encode([](ir::Size::SymbolId) { return 0; }, program);
  try {
    return ir::Size::decode(program, ir::Shape{typical_symbol}).front().number();
  } catch (const Error&) {
    // The model cannot run at that size.
    return typical_symbol;
  }
}

}  // namespace

std::int64_t typical_count(const ir::Shape& shape) {
  double count = 1;
  for (const ir::Size& size : shape)
    count *= static_cast<double>(std::max<std::int64_t>(typical_size(size), 1));
  return static_cast<std::int64_t>(std::min(count, 0x1p44));
}

}  // namespace tenon::passes
