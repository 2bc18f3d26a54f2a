// Resizes a line of the result at a time: it blends the input's lines, and then resamples that
// along the last of the axes that change.
#include "ir/primitives/signal/resize.h"

#include <algorithm>

#include "base/strided.h"
#include "cpu/kernels/kernels.h"
#include "cpu/simd/channels.h"
#include "cpu/threads.h"

namespace tenon::cpu {
namespace {

/// The taps of each position along one axis of the result.
struct Taps {
  std::int64_t width = 1;
  Dims offsets;
  std::vector<float> weights;
  std::int64_t size = 0;
  /// Set instead of the lists for an axis that is not resized.
  std::int64_t stride = 0;
};

bool is_identity(const ir::ResizeTaps& taps, std::int64_t size) {
  if (std::ssize(taps.sources) != size * taps.width) return false;
  for (std::int64_t i = 0; i < size * taps.width; ++i) {
    if (taps.weights[i] != 0 && taps.sources[i] != i / taps.width) return false;
    if (taps.weights[i] != 0 && taps.weights[i] != 1) return false;
  }
  return std::ranges::count(taps.weights, 1.0) == size;
}

/// For the axes up to the last that changes.
std::vector<Taps> taps_of(const StepContext& step) {
  const ir::Node& node = step.anchor();
  const Dims shape = step.sizing.dims(node.inputs[0]), strides = dense_strides(shape);
  const Dims& axes = node.attributes.integers("axes");
  std::vector<Taps> all;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    all.push_back({1, {}, {}, shape[axis], strides[axis]});
  for (std::size_t which = 0; which < axes.size(); ++which) {
    ir::ResizeTaps taps = ir::resize_taps(step.sizing.call(node), which);
    if (is_identity(taps, shape[axes[which]])) continue;
    for (std::int64_t& source : taps.sources) source *= strides[axes[which]];
    const std::int64_t size = std::ssize(taps.sources) / taps.width;
    all[axes[which]] = {
        taps.width, std::move(taps.sources), {taps.weights.begin(), taps.weights.end()}, size};
  }
  while (!all.empty() && all.back().offsets.empty()) all.pop_back();
  return all;
}

/// Lists the input's lines that a line of the result is blended from, and returns their number.
std::int64_t list_lines(std::span<const Taps> axes, std::int64_t line, std::int64_t* offsets,
                        float* weights) {
  std::int64_t count = 1;
  offsets[0] = 0;
  weights[0] = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); line /= axis++->size) {
    const std::int64_t position = line % axis->size;
    const bool is_kept = axis->offsets.empty();
    for (std::int64_t tap = axis->width; tap-- > 0;) {
      const std::int64_t entry = position * axis->width + tap;
      for (std::int64_t i = 0; i < count; ++i) {
        offsets[tap * count + i] =
            offsets[i] + (is_kept ? position * axis->stride : axis->offsets[entry]);
        weights[tap * count + i] = weights[i] * (is_kept ? 1 : axis->weights[entry]);
      }
    }
    count *= axis->width;
  }
  return count;
}

}  // namespace

std::optional<Kernel> resize_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  std::vector<Taps> outer = taps_of(step);
  if (outer.empty()) return std::nullopt;
  const Dims shape = step.sizing.dims(node.inputs[0]);
  const std::int64_t inner = product(std::span(shape).subspan(outer.size()));
  const std::int64_t line_floats = shape[outer.size() - 1] * inner;
  const Taps last = std::move(outer.back());
  outer.pop_back();
  std::int64_t most_lines = 1;
  for (const Taps& axis : outer) {
    most_lines *= axis.width;
    if (most_lines > 1 << 12) return std::nullopt;
  }
  const std::int64_t total = step.sizing.count(node.output());
  const int threads = step.threads_for(static_cast<double>(total));
  return Kernel{
      "resize", [=, input = step.place(node.inputs[0]), output = result.place,
                 all_offsets = step.scratch_for<std::int64_t>(threads, most_lines),
                 all_weights = step.scratch_for<float>(threads, most_lines),
                 blends = step.scratch_for<float>(threads, line_floats)](const Bindings& bindings) {
        share(threads, total / (last.size * inner),
              [&](int thread, std::int64_t line, std::int64_t end) {
                std::int64_t* offsets = all_offsets.in(bindings, thread);
                float* weights = all_weights.in(bindings, thread);
                float* blend = blends.in(bindings, thread);
                for (; line < end; ++line) {
                  const std::int64_t lines = list_lines(outer, line, offsets, weights);
                  blend_runs({offsets, weights, 1, lines, line_floats}, input.in<float>(bindings),
                             blend);
                  blend_runs(
                      {last.offsets.data(), last.weights.data(), last.size, last.width, inner},
                      blend, output.in<float>(bindings) + line * last.size * inner);
                }
              });
      }};
}

}  // namespace tenon::cpu
