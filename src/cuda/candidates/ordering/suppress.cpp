#include <algorithm>

#include "base/checked.h"
#include "cuda/candidates/ordering/launches.h"
#include "cuda/codegen/emitter.h"

namespace tenon::cuda {
namespace {

void describe_suppress(KernelWriter& writer) {
  const ir::Node& node = writer.step().anchor();
  const bool has_picks = node.inputs.size() > 4;
  writer.line("static constexpr bool has_picks = {};", has_picks);
  writer.member("Index", "rows", writer.dim(node.output(), 0));
  writer.member("Index", "length", writer.dim(node.output(), 1));
  writer.member("auto", "threshold", writer.pointer(node.inputs[2]));
  writer.member("auto", "limit", writer.pointer(node.inputs[3]));
  writer.member("auto", "output", writer.pointer(node.output()));
  write_operand(writer, "bound", 0, 1);
  write_operand(writer, "eligible", 1, 1);
  if (!has_picks) return;
  write_operand(writer, "pick", 4, 1);
  writer.member("Index", "sets", writer.dim(node.inputs[0], 0));
  writer.member("Index", "boxes_in_set", writer.dim(node.inputs[0], 1));
  writer.member("Fault", "fault", writer.fault(node, "an index is out of range"));
}

}  // namespace

Launches suppress_launches(StepContext& step) {
  constexpr int chunk = 256;
  constexpr int box_bytes = 4 * sizeof(float);
  constexpr std::int64_t largest_table = 128 << 20;
  const ir::Node& node = step.anchor();
  const Dims shape = step.sizing.dims(node.output());
  const std::int64_t rows = shape[0];
  const std::int64_t length = shape[1];
  const std::int64_t words = ceil_divide(length, 32);
  const auto most_kept = static_cast<std::int64_t>(std::clamp(
      step.sizing.type(node.inputs[3]).scalar().value_or(0x1p62), 1., static_cast<double>(length)));
  const bool has_table = most_kept > 2 * chunk && rows < step.gpu().sm_count &&
                         words <= largest_table / 4 / length / rows;
  const Word table = has_table ? step.scratch(rows * words * length * 4) : Word();
  // They are read 32 at a time.
  const std::int64_t pitch = 32 * ceil_divide(most_kept, 32);
  const Word winners = has_table ? Word() : step.scratch(rows * pitch * box_bytes);
  Launches launches;
  if (has_table) {
    constexpr int threads = 128;
    constexpr int steps = 4;
    const std::int64_t warps = rows * words * ceil_divide(words, steps);
    launches.push_back(launch_with_words(
        step, {"suppress.cuh", "find_overlaps", {steps}, threads}, {table},
        {{ceil_divide(warps, threads / 32), 1}, {threads, 1}, threads * box_bytes},
        describe_suppress));
  }
  const auto kept_bytes = static_cast<int>((has_table ? 4 * words : 0) + chunk / 8);
  constexpr int most_helpers = 4;
  constexpr int chunk_bytes = chunk * box_bytes + (chunk + most_helpers) * chunk / 8;
  const auto helpers = static_cast<int>(
      std::clamp<std::int64_t>(most_helpers * step.gpu().sm_count / rows, 1, most_helpers));
  launches.push_back(launch_with_words(
      step, {"suppress.cuh", "suppress", {chunk}, most_helpers * chunk},
      {table, winners, Word::number(pitch)},
      {{rows, 1}, {helpers * chunk, 1}, chunk_bytes + kept_bytes}, describe_suppress));
  return launches;
}

}  // namespace tenon::cuda
