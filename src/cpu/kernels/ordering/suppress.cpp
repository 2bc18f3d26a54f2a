#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/kernels/ordering/kernels.h"
#include "cpu/threads.h"
#include "ir/primitives/ordering.h"

namespace tenon::cpu {
namespace {

/// The boxes kept so far, with an array of `room` for each bound.
struct KeptBoxes {
  float* bounds;
  std::int64_t room;
  std::int64_t count = 0;

  void add(const float* box) {
    for (std::int64_t side = 0; side < 4; ++side) bounds[side * room + count] = box[side];
    ++count;
  }

  bool strike_out(const float* box, float threshold) const {
    constexpr std::int64_t block = 32;
    const float* top = bounds;
    const float* left = top + room;
    const float* bottom = left + room;
    const float* right = bottom + room;
    for (std::int64_t start = 0; start < count; start += block) {
      const std::int64_t end = std::min(start + block, count);
      // Most boxes do not even touch.
      std::array<int, block> touches{};
      int any = 0;
#pragma omp simd reduction(| : any)
      for (std::int64_t i = start; i < end; ++i) {
        touches[i - start] =
            static_cast<int>(top[i] < box[2]) & static_cast<int>(left[i] < box[3]) &
            static_cast<int>(bottom[i] > box[0]) & static_cast<int>(right[i] > box[1]);
        any |= touches[i - start];
      }
      for (std::int64_t i = start; any != 0 && i < end; ++i) {
        if (touches[i - start] != 0 &&
            ir::boxes_overlap(std::array{top[i], left[i], bottom[i], right[i]}.data(), box,
                              threshold))
          return true;
      }
    }
    return false;
  }
};

struct Suppression {
  std::vector<Place> operands;
  Place result;
  std::int64_t length, boxes_in_set, rows_in_set;
  PerThread<float> bounds;

  void run(const Bindings& bindings, int thread, std::int64_t row) const {
    const float* boxes = operands[0].in<float>(bindings) + 4 * (row / rows_in_set * boxes_in_set);
    const auto* eligible = operands[1].in<std::uint8_t>(bindings) + row * length;
    const float threshold = *operands[2].in<float>(bindings);
    const std::int64_t limit = *operands[3].in<std::int64_t>(bindings);
    const std::int64_t* picks =
        operands.size() > 4 ? operands[4].in<std::int64_t>(bindings) + row * length : nullptr;
    auto* is_kept = result.in<std::uint8_t>(bindings) + row * length;
    std::memset(is_kept, 0, length);
    KeptBoxes kept{bounds.in(bindings, thread), length};
    // Those that are not eligible usually make up most of the row, at its end.
    constexpr std::array<std::uint8_t, 32> none{};
    std::int64_t end = length;
    while (end >= std::ssize(none) &&
           std::memcmp(eligible + end - none.size(), none.data(), none.size()) == 0)
      end -= std::ssize(none);
    for (std::int64_t i = 0; i < end && kept.count < limit; ++i) {
      if (eligible[i] == 0) continue;
      const std::int64_t pick = picks != nullptr ? picks[i] : i;
      if (pick < 0 || pick >= boxes_in_set) refuse_index(pick, boxes_in_set);
      if (kept.strike_out(boxes + 4 * pick, threshold)) continue;
      kept.add(boxes + 4 * pick);
      is_kept[i] = 1;
    }
  }
};

}  // namespace

std::optional<Kernel> suppress_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const Dims shape = step.sizing.dims(node.output());
  const Dims boxes = step.sizing.dims(node.inputs[0]);
  const int threads = shape[0] > 1 ? step.threads_for(4 * static_cast<double>(product(shape))) : 1;
  Suppression problem{
      {},       result.place,        shape[1],
      boxes[1], shape[0] / boxes[0], step.scratch_for<float>(threads, 4 * shape[1])};
  for (const ir::Value input : node.inputs) problem.operands.push_back(step.place(input));
  return Kernel{"suppress", [problem, threads, rows = shape[0]](const Bindings& bindings) {
                  share(threads, rows, [&](int thread, std::int64_t first, std::int64_t end) {
                    for (std::int64_t row = first; row < end; ++row)
                      problem.run(bindings, thread, row);
                  });
                }};
}

}  // namespace tenon::cpu
