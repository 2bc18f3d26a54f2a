// Chooses the kernel for a step's anchor.
#include <algorithm>

#include "base/elements.h"
#include "cpu/joins.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/ordering/kernels.h"
#include "cpu/kernels/packed_matmul.h"
#include "cpu/onednn/kernels.h"
#include "cpu/simd/level.h"
#include "runtime/kernel_filter.h"

namespace tenon::cpu {
namespace {

using ir::Op;

/// Each includes those before it: float32, then int8 and uint8, then int32, then all others.
enum class Takes { floats, bytes, words, anything };

struct Offer {
  Op op;
  std::string_view name;
  std::optional<Kernel> (*make)(StepContext&, const Result&);
  Takes takes = Takes::floats;
};

#ifdef TENON_WITH_ONEDNN
/// Groups that are much narrower than a vector would leave most of a panel empty.
std::optional<Kernel> narrow_groups_kernel(StepContext& step, const Result& result) {
  const std::int64_t groups = step.anchor().attributes.integer("groups");
  if (groups == 1 || result.columns / groups * 2 > instructions().lanes) return std::nullopt;
  return weighted_kernel(step, result);
}
#endif

/// The best first.
constexpr Offer offers[] = {
    {Op::convolution, "winograd", winograd_kernel},
    {Op::convolution, "depthwise", depthwise_kernel, Takes::bytes},
#ifdef TENON_WITH_ONEDNN
    {Op::convolution, "oneDNN", narrow_groups_kernel, Takes::bytes},
#endif
    {Op::convolution, "panels", convolution_kernel, Takes::bytes},
    {Op::matmul, "panels", matmul_kernel, Takes::bytes},
#ifdef TENON_WITH_ONEDNN
    {Op::convolution, "oneDNN", weighted_kernel, Takes::bytes},
    {Op::matmul, "oneDNN", weighted_kernel, Takes::bytes},
#endif
    {Op::packed_matmul, "unpacking", packed_matmul_kernel, Takes::bytes},
    {Op::attention, "attention", attention_kernel},
    {Op::recurrent, "recurrent", recurrent_kernel},
    {Op::pool, "pool", pool_kernel, Takes::bytes},
    {Op::resize, "resize", resize_kernel},
    {Op::grid_sample, "sampling", sampling_kernel},
    {Op::roi_align, "sampling", sampling_kernel},
    {Op::fourier, "fourier", fourier_kernel},
    {Op::softmax, "rows", row_kernel},
    {Op::normalize, "rows", row_kernel},
    {Op::softmax, "columns", column_kernel},
    {Op::normalize, "columns", column_kernel},
    {Op::reduce, "sums", sum_kernel},
    {Op::reduce, "extremes", extreme_kernel},
    {Op::reduce, "folds", fold_kernel, Takes::anything},
    {Op::pad, "pad", pad_kernel, Takes::bytes},
    {Op::concat, "concat", concat_kernel, Takes::bytes},
    {Op::transpose, "transpose", transpose_kernel, Takes::words},
    {Op::transpose, "copy", strided_copy_kernel, Takes::words},
    {Op::slice, "copy", strided_copy_kernel, Takes::words},
    {Op::pad, "copy", strided_copy_kernel, Takes::words},
    {Op::broadcast, "copy", strided_copy_kernel, Takes::words},
    {Op::gather, "gather", gather_kernel, Takes::anything},
    {Op::gather_elements, "gather", gather_kernel, Takes::anything},
    {Op::gather_nd, "gather", gather_kernel, Takes::anything},
    {Op::scatter, "scatter", scatter_kernel, Takes::anything},
    {Op::scan, "scan", scan_kernel, Takes::anything},
    {Op::compact, "compact", compact_kernel, Takes::anything},
    {Op::sort, "sort", sort_kernel, Takes::anything},
    {Op::top_k, "sort", sort_kernel, Takes::anything},
    {Op::suppress, "suppress", suppress_kernel, Takes::anything},
};

bool suits(const Offer& offer, const StepContext& step) {
  const ir::Node& node = step.anchor();
  const auto takes = [&](DType dtype) {
    if (offer.takes == Takes::anything) return true;
    if (dtype == DType::int8 || dtype == DType::uint8) return offer.takes >= Takes::bytes;
    return dtype == DType::float32 || (dtype == DType::int32 && offer.takes == Takes::words);
  };
  if (offer.op != node.op || !takes(step.sizing.type(node.output()).dtype)) return false;
  // A product that is not quantized wraps in 8 bits.
  if (node.op == Op::matmul && step.sizing.type(node.output()).dtype != DType::float32)
    return false;
  // Its other operands may be empty, or integers.
  if (node.op == Op::recurrent) return step.sizing.count(node.inputs[0]) > 0;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (ir::use_of(node.op, i) != ir::Use::data) continue;
    const DType dtype = step.sizing.type(node.inputs[i]).dtype;
    const bool is_index_or_mask =
        (node.op == Op::attention || node.op == Op::roi_align) && !is_float(dtype);
    if (step.sizing.count(node.inputs[i]) == 0 || (!takes(dtype) && !is_index_or_mask))
      return false;
  }
  return true;
}

}  // namespace

std::vector<Kernel> anchor_kernels(StepContext& step, const Result& result) {
  std::vector<Kernel> kernels;
  const auto make_join = [&] {
    const ir::Node* join = absorbed_join(step.group);
    if (join == nullptr || step.joined) return;
    step.joined = step.scratch(step.sizing.bytes(join->output()));
    if (step.sizing.count(join->output()) == 0) return;
    const passes::Group group{{join}, join, {}, join->inputs};
    StepContext own{group, step.sizing, step.memory, step.weights, step.session_threads};
    kernels = anchor_kernels(own, {*step.joined, {{join}}, 0});
  };
  std::optional<Kernel> chosen;
  const runtime::KernelFilter filter;
  for (const bool preferred : {true, false}) {
    for (const Offer& offer : offers) {
      if (chosen || !suits(offer, step) || filter.excludes(offer.name) ||
          filter.prefers(offer.name) != preferred)
        continue;
      if (offer.make != winograd_kernel) make_join();
      chosen = offer.make(step, result);
    }
  }
  if (!chosen) make_join();
  kernels.push_back(chosen ? *std::move(chosen) : reference_kernel(step, result.place));
  return kernels;
}

}  // namespace tenon::cpu
