#include "cpu/kernels/attention_scores.h"

#include <array>
#include <cmath>
#include <limits>

#include "cpu/simd/math.h"

namespace tenon::cpu {
namespace {

template <class T>
void copy_as_floats(const T* from, std::int64_t stride, std::int64_t count, float* to) {
  if (stride == 1) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i];
  } else {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
  }
}

/// Leaves tanh(factor x) in place of each x.
void squash_scores(float* scores, std::int64_t count, float factor) {
  const std::array links{Link{ir::Op::multiply, factor}};
  apply_chain(links, scores, scores, count);
  apply_to_run(ir::Op::tanh, scores, scores, scores, scores, count);
}

}  // namespace

AttentionScores::AttentionScores(StepContext& step, int threads)
    : form_(step.sizing.graph(), step.anchor()),
      queries_(step.sizing.dims(step.anchor().inputs[0])[1]),
      keys_(step.sizing.dims(step.anchor().inputs[1])[1]),
      query_scale_(static_cast<float>(ir::query_scale(form_.scale))),
      scale_(static_cast<float>(form_.scale / query_scale_)),
      lengths_(list_of(step, form_.lengths)),
      starts_(list_of(step, form_.starts)) {
  for (std::size_t operand = ir::mask_operand; form_.has_mask(operand); ++operand) {
    const passes::Strided view = step.view(operand);
    Dims strides;
    for (std::size_t axis = 0; axis < 4; ++axis)
      strides.push_back(view.shape[axis] == 1 ? 0 : view.strides[axis].number());
    masks_.push_back({step.place(step.group.views[operand].base), operand == ir::kept_operand,
                      view.offset.number(), strides, step.scratch_for<float>(threads, keys_)});
  }
  if (form_.has_mask(ir::kept_operand)) chosen_ = step.scratch_for<float>(threads, keys_);
}

std::optional<AttentionScores::List> AttentionScores::list_of(const StepContext& step,
                                                              std::optional<std::size_t> operand) {
  if (!operand) return std::nullopt;
  const passes::Strided view = step.view(*operand);
  const ir::Value base = step.group.views[*operand].base;
  return List{step.place(base), step.sizing.type(base).dtype == DType::int64, view.offset.number(),
              view.shape[0] == 1 ? 0 : view.strides[0].number()};
}

ir::KeyWindow AttentionScores::window(const Bindings& bindings, std::int64_t batch) const {
  const auto element = [&](const std::optional<List>& list) -> std::optional<std::int64_t> {
    if (!list) return std::nullopt;
    const std::int64_t at = list->offset + batch * list->stride;
    return list->is_wide ? list->place.in<std::int64_t>(bindings)[at]
                         : list->place.in<std::int32_t>(bindings)[at];
  };
  return form_.window(queries_, keys_, element(lengths_), element(starts_));
}

void AttentionScores::scale_query(const float* query, std::int64_t features, float* out) const {
  const float scale = query_scale_;
#pragma omp simd
  for (std::int64_t i = 0; i < features; ++i) out[i] = query[i] * scale;
}

const float* AttentionScores::Mask::run(const Bindings& bindings, int thread, const Row& row,
                                        std::int64_t first, std::int64_t count) const {
  const std::int64_t at = offset + row.batch * strides[0] + row.head * strides[1] +
                          row.query * strides[2] + first * strides[3];
  if (!is_bool && strides[3] == 1) return place.in<float>(bindings) + at;
  float* copy = spare.in(bindings, thread);
  if (is_bool)
    copy_as_floats(place.in<std::uint8_t>(bindings) + at, strides[3], count, copy);
  else
    copy_as_floats(place.in<float>(bindings) + at, strides[3], count, copy);
  return copy;
}

const float* AttentionScores::addends(const Bindings& bindings, int thread, const Row& row,
                                      std::int64_t first, std::int64_t count,
                                      float* products) const {
  std::array<const float*, 3> runs{};
  for (std::size_t i = 0; i < masks_.size(); ++i)
    runs.at(i) = masks_[i].run(bindings, thread, row, first, count);
  const auto [added, kept, fills] = runs;
  if (kept == nullptr) return added;
  // A product that is replaced becomes 0, as `kept` is there, and its fill is added to that.
  float* chosen = chosen_.in(bindings, thread);
  apply_to_run(ir::Op::select, kept, products, kept, products, count);
  apply_to_run(ir::Op::select, kept, added, fills, chosen, count);
  return chosen;
}

void AttentionScores::weigh(const Bindings& bindings, int thread, const Row& row,
                            const ir::KeyWindow& window, std::int64_t first, std::int64_t end,
                            float* products) const {
  float* const scores = products + first;
  const std::int64_t count = end - first;
  const std::int64_t low = window.first(row.query) - first, high = window.end(row.query) - first;
  if (low >= high) return std::fill(scores, scores + count, 0.0F);
  float scale = scale_;
  if (form_.softcap > 0) {
    scale = static_cast<float>(form_.softcap);
    squash_scores(scores, count, scale_ / scale);
  }
  const float* added = addends(bindings, thread, row, first, count, scores);
  bool is_spoilt = false;
  for (const auto& [from, to] : {std::pair(std::int64_t{0}, low), std::pair(high, count)}) {
    for (std::int64_t i = from; i < to && form_.adds_window; ++i) {
      const float score = scores[i] * scale + (added != nullptr ? added[i] : 0);
      is_spoilt = is_spoilt || std::isnan(score - std::numeric_limits<float>::infinity());
    }
    std::fill(scores + from, scores + to, 0.0F);
  }
  const float total = softmax_row(scores + low, scores + low, high - low, scale,
                                  added != nullptr ? added + low : nullptr);
  if (is_spoilt || std::isnan(total))
    std::fill_n(scores, count, form_.zero_empty_rows ? 0 : std::numeric_limits<float>::quiet_NaN());
}

}  // namespace tenon::cpu
