#include "cuda/candidates/families.h"

#include <array>

#include "passes/layout/convolve_before_resize.h"

namespace tenon::cuda {

// Each is defined in its own file.
extern const Family pointwise_family, fourier_family, ordering_family, rows_family, reduce_family,
    mask_spans_family, split_attention_family, pipelined_attention_family, hopper_attention_family,
    flash_family, plain_attention_family, depthwise_family, hopper_family, patch_family, mma_family,
    thin_family, tiled_family, cublas_family, cudnn_family, cudnn_pointwise_family, dot_family;
extern const Family halo_family, packed_tiles_family, recurrent_family, plain_recurrent_family;
extern const Family gemv_family, hopper_packed_family, unpacked_family, update_family;
extern const Family image_family, joint_image_family, gate_family, hopper_pair_family,
    projected_attention_family, expanded_depthwise_family, staged_depthwise_family;

namespace {

/// A joint's parts, each on the kernel that was chosen for it.
struct Apart {
  static std::string name() { return std::string(apart_name); }
};

Offers<Apart> list_apart(const StepContext& /*step*/) { return {{.settings = {}}}; }

Launches build_apart(StepContext& step, const Apart& /*settings*/) {
  return step.launch_apart(step);
}

constexpr Family apart_family{
    .takes = StepKind::joint,
    .list = listed_by<list_apart>,
    .build = built_by<build_apart>,
    .referee = listed_by<list_apart>,
};

/// Likeliest to be fastest first. A tuning result's key holds the names that a step's families
/// list, so a step that gains or loses one is tuned again.
constexpr std::array families{
    &pointwise_family,
    &update_family,
    &mask_spans_family,
    &fourier_family,
    &ordering_family,
    &rows_family,
    &reduce_family,
    &split_attention_family,
    &pipelined_attention_family,
    &hopper_attention_family,
    &flash_family,
    &plain_attention_family,
    &image_family,
    &halo_family,
    &staged_depthwise_family,
    &depthwise_family,
    &gemv_family,
    &hopper_packed_family,
    &packed_tiles_family,
    &unpacked_family,
    &hopper_family,
    &patch_family,
    &mma_family,
    &thin_family,
    &tiled_family,
    &cublas_family,
#ifdef TENON_WITH_CUDNN
    &cudnn_family,
    &cudnn_pointwise_family,
#endif
    &dot_family,
    &recurrent_family,
    &plain_recurrent_family,
    &apart_family,
    &joint_image_family,
    &gate_family,
    &hopper_pair_family,
    &projected_attention_family,
    &expanded_depthwise_family,
};

StepKind kind_of(const StepContext& step) {
  if (!step.parts.empty()) return StepKind::joint;
  if (step.group.anchor == nullptr) return StepKind::pointwise;
  const ir::Op op = step.anchor().op;
  if (op == ir::Op::recurrent) return StepKind::recurrent;
  if (stands_alone(op)) return StepKind::standalone;
  if (is_product(op)) return op == ir::Op::attention ? StepKind::attention : StepKind::product;
  return op == ir::Op::reduce ? StepKind::reduction : StepKind::rows;
}

}  // namespace

bool is_inlinable(const ir::Graph& graph, const ir::Node& node) {
  if (passes::is_seldom_needed(graph, node)) return true;
  return category_of(node.op) != ir::Category::reduction && !is_product(node.op) &&
         !stands_alone(node.op);
}

Candidates candidates_for(const StepContext& step) {
  const StepKind kind = kind_of(step);
  // A product that sums nothing has no tiles to load.
  if (kind == StepKind::product && step.sizing.count(step.anchor().inputs[0]) == 0)
    return {referee_for(step)};
  Candidates candidates;
  for (const Family* family : families) {
    if (family->takes != kind) continue;
    Candidates listed = family->list(*family, step);
    const std::size_t timed =
        candidates.empty() ? listed.size() : family->timed_behind_others.value_or(listed.size());
    for (std::size_t rank = 0; rank < listed.size(); ++rank) {
      if (rank >= timed) listed[rank].last_resort = true;
      candidates.push_back(std::move(listed[rank]));
    }
    if (family->is_exclusive && !listed.empty()) break;
  }
  return candidates;
}

Candidate referee_for(const StepContext& step) {
  for (const Family* family : families) {
    if (family->takes != kind_of(step) || family->referee == nullptr) continue;
    const Candidates listed = family->referee(*family, step);
    if (!listed.empty()) return listed.front();
  }
  fail("no kernel can judge the results of {}", step.group.summary());
}

}  // namespace tenon::cuda
