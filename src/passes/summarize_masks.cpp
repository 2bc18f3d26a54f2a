#include "passes/summarize_masks.h"

#include "ir/primitives/attention.h"

namespace tenon::passes {

std::optional<Value> with_mask_spans(Rewriter& rewriter, const Node& attention) {
  constexpr std::int64_t fewest_keys = 256;
  const ir::AttentionForm form(rewriter.graph(), attention);
  if (!form.has_mask() || form.spans || rewriter.dtype(attention.inputs[0]) == DType::float64)
    return std::nullopt;
  const auto end_of_masks = attention.inputs.begin() + static_cast<int>(form.end_of_masks);
  const Values masks(attention.inputs.begin() + ir::mask_operand, end_of_masks);
  const Shape& shape = rewriter.shape(masks[masks.size() / 2]);
  // A mask for each head is a bias, and one for all queries is cheap to read.
  if (shape[1] != 1 || shape[2] == 1 || (shape[3].is_number() && shape[3].number() < fewest_keys))
    return std::nullopt;
  for (const Value mask : masks) {
    if (rewriter.dtype(mask) == DType::float64 ||
        (rewriter.type(mask).count() != 1 && rewriter.shape(mask) != shape))
      return std::nullopt;
  }
  Values inputs(attention.inputs.begin(), end_of_masks);
  inputs.push_back(rewriter.add(ir::Op::mask_spans, masks));
  inputs.insert(inputs.end(), end_of_masks, attention.inputs.end());
  return rewriter.repeat(attention, inputs);
}

}  // namespace tenon::passes
