#include "runtime/backend.h"

namespace tenon::runtime {

Step describe_step(std::string operations, const ir::Type& result, std::string kernel,
                   const ir::Origins& origins) {
  Step step{std::move(operations), to_string(result), std::move(kernel), {}};
  for (const auto& origin : origins) step.nodes.push_back(origin->name);
  return step;
}

}  // namespace tenon::runtime
