#include <algorithm>

#include "cpu/onednn/kernels.h"
#include "ir/quantized.h"

namespace tenon::cpu {

std::optional<Kernel> product_kernel([[maybe_unused]] StepContext& step,
                                     [[maybe_unused]] const Place& result) {
#ifdef TENON_WITH_ONEDNN
  const ir::Node& node = step.anchor();
  if (step.group.views.empty() || std::ranges::any_of(node.inputs, [&](ir::Value input) {
        return step.sizing.count(input) == 0;
      }))
    return std::nullopt;
  if (node.op == ir::Op::attention) return attention_kernel(step, result);
  if (std::optional<Kernel> kernel = weighted_kernel(step, result)) return kernel;
  if (node.op == ir::Op::matmul && !ir::is_quantized_product(node))
    return batched_product_kernel(step, result);
#endif
  return std::nullopt;
}

bool has_exact_int8_products() {
#ifdef TENON_WITH_ONEDNN
  return uses_vnni();
#else
  return false;
#endif
}

}  // namespace tenon::cpu
