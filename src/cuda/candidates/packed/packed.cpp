// For many rows, packed weights are written out into scratch, and an ordinary kernel follows.
#include "cuda/candidates/packed/packed.h"

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/product_problem.h"
#include "ir/primitives/packed.h"

namespace tenon::cuda {

extern const Family hopper_family, mma_family, tiled_family, dot_family;

namespace {

Candidate after_unpacking(const Family& family, const Candidate& inner) {
  return {&family, "unpacked " + inner.name, inner, inner.last_resort};
}

/// Those of the best family that can run the step.
Candidates list_unpacked(const Family& family, const StepContext& step) {
  if (!has_packed_weights(step)) return {};
  Candidates candidates;
  for (const Family* inner : {&hopper_family, &mma_family, &tiled_family, &dot_family}) {
    if (!candidates.empty()) break;
    for (const Candidate& candidate : inner->list(*inner, step))
      candidates.push_back(after_unpacking(family, candidate));
  }
  return candidates;
}

Candidates unpacked_referee(const Family& family, const StepContext& step) {
  if (!has_packed_weights(step)) return {};
  return {after_unpacking(family, dot_family.referee(dot_family, step).front())};
}

std::optional<Launches> build_unpacked(StepContext& step, const Candidate& candidate) {
  const auto& inner = std::any_cast<const Candidate&>(candidate.settings);
  step.unpacking.clear();
  std::optional<Launches> launches = inner.family->build(step, inner);
  if (launches) launches->insert(launches->begin(), step.unpacking.begin(), step.unpacking.end());
  return launches;
}

}  // namespace

extern const Family unpacked_family{
    .takes = StepKind::product,
    .list = list_unpacked,
    .build = build_unpacked,
    .timed_behind_others = 1,
    .is_exclusive = true,
    .referee = unpacked_referee,
};

std::optional<int> packed_step(const StepContext& step) {
  if (!has_packed_weights(step) || !is_half(step.element()) || !step.has_tensor_cores())
    return std::nullopt;
  const ir::Packing packing(step.anchor().attributes);
  const std::int64_t piece = 128 / packing.bits;
  const ProductSize size = product_size(step);
  if (size.batches != 1 || size.depth % (4 * piece) != 0 || !has_depth_vectors(step, 8) ||
      (packing.block % piece != 0 && piece % packing.block != 0))
    return std::nullopt;
  return static_cast<int>(4 * piece);
}

void write_streamed_weights(KernelWriter& writer) {
  const ir::Node& node = writer.step().anchor();
  std::string operands = writer.pointer(node.inputs[1]);
  if (has_packed_weights(writer.step())) {
    const ir::Packing packing(node.attributes);
    writer.line("using Weights = PackedWeights<{}, {}, {}, {}>;", packing.bits, packing.block,
                storage_type(writer.graph().dtype(node.inputs[2])), node.inputs.size() > 3);
    operands +=
        fmt::format(", {}, {}", writer.pointer(node.inputs[2]), writer.pointer(node.inputs.back()));
  } else {
    writer.line("using Weights = PlainWeights<{}>;", storage_type(writer.step().element()));
  }
  writer.member("Weights", "weights",
                fmt::format("{{{}, {}}}", operands, product_size(writer.step()).depth));
}

Word unpacked_weights(StepContext& step, int run) {
  constexpr int block_threads = 256, per_thread = 4;
  // The target is the kernel's first argument.
  if (!step.unpacking.empty()) return step.unpacking.front().words.front();
  const ProductSize size = product_size(step);
  const std::int64_t rows = run == 0 ? size.columns : round_up(size.columns, 4 * run);
  const Word target = step.scratch(rows * size.depth * step.element_bytes());
  const auto write = [&] {
    KernelWriter writer(step);
    writer.member("auto", "target", writer.pointer(storage_type(step.element()), [](StepContext&) {
      return Word();
    }));
    writer.line("static constexpr Index rows = {}, padded_rows = {};", size.columns, rows);
    write_streamed_weights(writer);
    return writer.finish({"weights.cuh", "unpack_weights", {run, per_thread}, block_threads});
  };
  const std::int64_t blocks = ceil_divide(rows * size.depth / 8, block_threads * per_thread);
  step.unpacking = {
      step.launch(fmt::format("unpack {}", run), write, {{blocks, 1}, {block_threads, 1}})};
  return step.unpacking.front().words.front() = target;
}

}  // namespace tenon::cuda
