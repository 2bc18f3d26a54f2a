#include "ir/primitives/attention.h"

#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "base/elements.h"
#include "base/error.h"
#include "base/strided.h"
#include "ir/primitives/families.h"

namespace tenon::ir {
namespace {

Call call_of_attention(const Graph& graph, const Node& node) {
  Call call{node.op, node.attributes, {}};
  for (const Value input : node.inputs) call.inputs.push_back(&graph.type(input));
  return call;
}

std::optional<std::int64_t> window_side(const Attributes& attributes, std::string_view name) {
  if (!attributes.has(name)) return std::nullopt;
  const std::int64_t side = attributes.integer(name);
  require(side >= 0, "attention cannot look {} positions {}", side, name);
  return std::min(side, farthest_position);
}

bool can_share_heads(const Size& heads, const Size& shared) {
  if (!heads.is_number() || !shared.is_number()) return true;
  return heads == shared || (shared.number() > 0 && heads.is_multiple_of(shared.number()));
}

void check_optional_operands(const Call& call) {
  const AttentionForm form(call);
  const Shape& q = call.input(0).shape;
  const Shape scores{q[0], q[2], q[1], call.input(1).shape[1]};
  require(form.end_of_masks != fills_operand, "attention lacks the fills for its replaced scores");
  const std::size_t first_list = form.lengths.value_or(call.inputs.size());
  require(form.end_of_masks <= fills_operand + 1 && call.inputs.size() <= first_list + 2,
          "attention takes at most three masks, their spans, lengths and starts");
  for (std::size_t operand = mask_operand; operand < form.end_of_masks; ++operand) {
    const Type& mask = call.input(operand);
    if (!(operand == kept_operand ? mask.dtype == DType::boolean : is_float(mask.dtype)) ||
        mask.rank() != 4 || !std::ranges::equal(broadcast(scores, mask.shape), scores, may_equal)) {
      fail("the mask {} does not fit scores of shape {}", to_string(mask), to_string(scores));
    }
  }
  if (form.spans) {
    const Type& spans = call.input(*form.spans);
    const Shape rows{q[0], 1, q[1], 4};
    if (spans.dtype != DType::int32 || spans.shape[3] != 4 ||
        !std::ranges::equal(broadcast(rows, spans.shape), rows, may_equal))
      fail("the spans {} do not fit scores of shape {}", to_string(spans), to_string(scores));
  }
  for (std::size_t operand = first_list; operand < call.inputs.size(); ++operand) {
    const Type& list = call.input(operand);
    if ((list.dtype != DType::int32 && list.dtype != DType::int64) || list.rank() != 1 ||
        (list.shape[0] != 1 && !may_equal(list.shape[0], q[0]))) {
      fail("the {} {} do not fit a batch of {}", operand == form.lengths ? "lengths" : "starts",
           to_string(list), q[0].to_string());
    }
  }
}

Types infer_attention(const Call& call) {
  const Type& q = call.input(0);
  const Type& k = call.input(1);
  const Type& v = call.input(2);
  bool fits = is_float(q.dtype);
  for (const Type* x : {&q, &k, &v})
    fits = fits && x->dtype == q.dtype && x->rank() == 4 && may_equal(x->shape[0], q.shape[0]);
  if (!fits || !may_equal(q.shape[3], k.shape[3]) || !may_equal(k.shape[1], v.shape[1]) ||
      !may_equal(k.shape[2], v.shape[2]) || !can_share_heads(q.shape[2], k.shape[2])) {
    fail("queries {}, keys {} and values {} do not fit together", to_string(q), to_string(k),
         to_string(v));
  }
  check_optional_operands(call);
  return {{call.result_dtype(q.dtype), {q.shape[0], q.shape[1], q.shape[2], v.shape[3]}}};
}

/// An operand of attention that broadcasts to its scores.
class ScoreOperand {
 public:
  /// If the call lacks the operand, it is `absent` throughout.
  ScoreOperand(const Call& call, std::size_t operand, double absent)
      : elements_{absent}, strides_(4, 0) {
    if (!AttentionForm(call).has_mask(operand)) return;
    elements_ = elements_of<double>(call.tensor(operand));
    strides_ = broadcast_strides(call.tensor(operand).shape(), 4);
  }

  double operator[](const Dims& position) const { return elements_[offset_of(position, strides_)]; }

 private:
  std::vector<double> elements_;
  Dims strides_;
};

class ReferenceAttention {
 public:
  explicit ReferenceAttention(const Call& call) : call_(call) {}

  /// Adds the result of one query to `out`. It is at [batch, query, head], and is number `row`.
  void attend(const Dims& at, std::int64_t row, double* out) const {
    const KeyWindow window =
        form_.window(call_.tensor(0).shape()[1], keys_[1], element(form_.lengths, at[0]),
                     element(form_.starts, at[0]));
    const std::int64_t first = window.first(at[1]), end = window.end(at[1]);
    if (first >= end) return;
    std::vector<double> scores(window.length);
    for (std::int64_t key = 0; key < window.length; ++key) {
      scores[key] = score(at, row, key);
      if (key < first || key >= end) scores[key] = form_.adds_window ? scores[key] + never : never;
    }
    const double peak = *std::ranges::max_element(scores);
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - peak);
    const bool cleared = std::isnan(total) && form_.zero_empty_rows;
    const std::int64_t features = call_.tensor(2).shape()[3];
    for (std::int64_t key = 0; key < window.length; ++key) {
      const double weight = cleared ? 0 : scores[key] / total;
      const double* value = v_.data() + key_row(at, key) * features;
      for (std::int64_t i = 0; i < features; ++i) out[i] += weight * value[i];
    }
  }

 private:
  static constexpr double never = -std::numeric_limits<double>::infinity();

  std::optional<std::int64_t> element(std::optional<std::size_t> operand,
                                      std::int64_t batch) const {
    if (!operand) return std::nullopt;
    const Tensor& list = call_.tensor(*operand);
    const std::int64_t at = list.size() == 1 ? 0 : batch;
    return list.dtype() == DType::int32 ? list.data<std::int32_t>()[at]
                                        : list.data<std::int64_t>()[at];
  }

  std::int64_t key_row(const Dims& at, std::int64_t key) const {
    const std::int64_t group = call_.tensor(0).shape()[2] / keys_[2];
    return (at[0] * keys_[1] + key) * keys_[2] + at[2] / group;
  }

  double score(const Dims& at, std::int64_t row, std::int64_t key) const {
    const Dims position{at[0], at[2], at[1], key};
    if (kept_[position] == 0) return fills_[position];
    const std::int64_t depth = keys_[3];
    const double* query = q_.data() + row * depth;
    double score = form_.scale * std::inner_product(query, query + depth,
                                                    k_.data() + key_row(at, key) * depth, 0.0);
    if (form_.softcap > 0) score = form_.softcap * std::tanh(score / form_.softcap);
    score += mask_[position];
    // A mask such as -1e9 swallows a score in float32, and models count on that.
    return call_.input(0).dtype == DType::float64 ? score : static_cast<float>(score);
  }

  const Call& call_;
  AttentionForm form_{call_};
  Dims keys_ = call_.tensor(1).shape();
  std::vector<double> q_ = elements_of<double>(call_.tensor(0)),
                      k_ = elements_of<double>(call_.tensor(1)),
                      v_ = elements_of<double>(call_.tensor(2));
  ScoreOperand mask_{call_, mask_operand, 0}, kept_{call_, kept_operand, 1},
      fills_{call_, fills_operand, 0};
};

void evaluate_attention(const Call& call, Results results) {
  const ReferenceAttention attention(call);
  const Dims& shape = results[0].shape();
  std::vector<double> output(results[0].size());
  Dims at(3, 0);
  for (std::int64_t row = 0; row * shape[3] < results[0].size(); ++row, next_index(at, shape))
    attention.attend(at, row, output.data() + row * shape[3]);
  store_elements(output, results[0]);
}

Types infer_mask_spans(const Call& call) {
  const Type& widest = call.input(call.inputs.size() / 2);
  bool fits = call.inputs.size() != 2 && widest.rank() == 4;
  for (std::size_t operand = 0; operand < call.inputs.size(); ++operand) {
    const Type& mask = call.input(operand);
    fits = fits && (operand == 1 ? mask.dtype == DType::boolean : is_float(mask.dtype)) &&
           (mask.shape == widest.shape || mask.shape == Shape(4, 1));
  }
  require(fits, "masks such as {} have no spans", to_string(widest));
  return {{DType::int32, {widest.shape[0], widest.shape[1], widest.shape[2], 4}}};
}

void evaluate_mask_spans(const Call& call, Results results) {
  constexpr float irregular = std::numeric_limits<float>::quiet_NaN();
  std::vector<std::vector<float>> masks;
  for (const Type* mask : call.inputs) masks.push_back(elements_of<float>(mask->value.value()));
  const bool has_fills = masks.size() > 1;
  const std::int64_t keys = call.tensor(masks.size() / 2).shape()[3];
  for (std::int64_t row = 0; 4 * row < results[0].size(); ++row) {
    std::int64_t first = std::numeric_limits<std::int32_t>::max(), end = keys, count = 0;
    std::optional<float> outside;
    for (std::int64_t key = 0; key < keys; ++key) {
      const auto at = [&](std::size_t i) {
        return masks[i][masks[i].size() > 1 ? row * keys + key : 0];
      };
      const bool is_kept = !has_fills || at(1) != 0;
      if (is_kept && at(0) == 0) {
        first = std::min(first, key), end = key + 1, ++count;
        continue;
      }
      const float number = !has_fills ? at(0) : is_kept || at(2) == 0 ? irregular : at(2);
      outside = outside.value_or(number) == number ? number : irregular;
    }
    if (count > 0 && count != end - first) outside = irregular;
    std::ranges::copy(
        std::array{
            static_cast<std::int32_t>(first), static_cast<std::int32_t>(keys - end),
            std::bit_cast<std::int32_t>(outside.value_or(-std::numeric_limits<float>::infinity())),
            0},
        results[0].data<std::int32_t>() + 4 * row);
  }
}

}  // namespace

AttentionForm::AttentionForm(const Call& call)
    : ahead(window_side(call.attributes, "ahead")),
      behind(window_side(call.attributes, "behind")),
      scale(call.attributes.real("scale")),
      softcap(call.attributes.has("softcap") ? call.attributes.real("softcap") : 0),
      zero_empty_rows(call.attributes.flag("zero_empty_rows")),
      adds_window(call.attributes.flag("adds_window")) {
  require(softcap >= 0, "attention cannot cap its scores at {}", softcap);
  while (end_of_masks < call.inputs.size() && !is_integer(call.input(end_of_masks).dtype))
    ++end_of_masks;
  std::size_t next = end_of_masks;
  if (has_mask() && next < call.inputs.size() && call.input(next).rank() == 4) spans = next++;
  if (next < call.inputs.size()) lengths = next++;
  if (next < call.inputs.size()) starts = next;
}

AttentionForm::AttentionForm(const Graph& graph, const Node& node)
    : AttentionForm(call_of_attention(graph, node)) {}

KeyWindow AttentionForm::window(std::int64_t queries, std::int64_t keys,
                                std::optional<std::int64_t> length,
                                std::optional<std::int64_t> start) const {
  const std::int64_t present = std::clamp<std::int64_t>(length.value_or(keys), 0, keys);
  const std::int64_t position =
      std::clamp(start.value_or(present - queries), -farthest_position, farthest_position);
  return {present, behind ? position - *behind : -queries, ahead ? position + *ahead + 1 : present};
}

std::vector<Primitive> attention_primitives() {
  return {{.op = Op::attention,
           .name = "attention",
           .category = Category::product,
           .operands = {3, 9},
           .attributes = {"scale", "zero_empty_rows", "softcap", "ahead", "behind", "adds_window",
                          "dtype"},
           .infer = infer_attention,
           .evaluate = evaluate_attention},
          {.op = Op::mask_spans,
           .name = "mask_spans",
           .category = Category::standalone,
           .operands = {1, 3},
           .infer = infer_mask_spans,
           .evaluate = evaluate_mask_spans}};
}

}  // namespace tenon::ir
