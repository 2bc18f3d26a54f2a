// attention(q, k, v, [mask, [kept, fills], [spans]], [lengths, [starts]]) is softmax(scores) v,
// where
//
//     scores = kept ? capped("scale" q k') + mask : fills
//
// q, k, v and the result are [batch, positions, heads, features]. k and v may have fewer heads,
// each of which serves a group of neighbouring heads of q. The three masks broadcast to
// [batch, heads, queries, keys], and `kept` is bool. A fill cannot be added in its place: that
// would not hide a NaN or a huge score. With "softcap" c, capped(x) is c tanh(x / c). With
// "zero_empty_rows", a query whose softmax is not a number has weights of zero.
//
// `lengths` and `starts` are lists of integers, with one for each sequence or one for
// all. Keys from the length on are absent, whatever they and their values hold. Query i is at the
// position start + i; by default the last query is at that of the last key. It sees keys up to
// "ahead" positions later, which is 0 for causal attention, and "behind" positions earlier. A query
// that sees no key gives zeros.
//
// The score of a key outside that window becomes -infinity or, with "adds_window", has it added.
// Kernels may skip such a key, and so need not show a NaN in it or in its value.
//
// mask_spans(mask, [kept, fills]) sums up masks of [batch, 1, queries, keys] in four int32 for each
// row, which attention's kernels may read in their place. A key is plain if it is kept and its mask
// is 0. A row is regular if its plain keys are neighbours, and the others all have one mask or, if
// there are fills, one fill other than 0. The numbers are the count of keys before the plain ones,
// or the largest int32 if there are none; the count after them; the bits of that one float32, which
// are a NaN if the row is not regular; and 0.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "ir/graph.h"

namespace tenon::ir {

inline constexpr std::size_t mask_operand = 3, kept_operand = 4, fills_operand = 5;

/// No tensor is this long, and sums of a few such numbers do not overflow.
inline constexpr std::int64_t farthest_position = std::int64_t{1} << 60;

/// The keys that the queries of one sequence see.
struct KeyWindow {
  std::int64_t length;
  /// The first key and the end for query 0, before they are cut to the length.
  std::int64_t low, high;

  std::int64_t first(std::int64_t query) const {
    return std::clamp<std::int64_t>(low + query, 0, length);
  }
  std::int64_t end(std::int64_t query) const {
    return std::clamp<std::int64_t>(high + query, 0, length);
  }
};

/// A node's attributes, and which of the optional operands it has.
struct AttentionForm {
  explicit AttentionForm(const Call& call);
  AttentionForm(const Graph& graph, const Node& node);

  bool has_mask(std::size_t operand = mask_operand) const { return operand < end_of_masks; }
  bool has_window() const { return ahead || behind; }
  /// `length` and `start` are the sequence's elements of those operands.
  KeyWindow window(std::int64_t queries, std::int64_t keys, std::optional<std::int64_t> length,
                   std::optional<std::int64_t> start) const;

  std::size_t end_of_masks = mask_operand;
  std::optional<std::size_t> spans, lengths, starts;
  std::optional<std::int64_t> ahead, behind;
  double scale;
  /// 0 for none.
  double softcap;
  bool zero_empty_rows, adds_window;
};

/// The part of the scale that kernels apply to the queries, so that no sum overflows where the
/// score does not. It is a power of two, and so changes no other result.
inline double query_scale(double scale) {
  return std::isnormal(scale) && std::fabs(scale) < 1 ? std::exp2(std::logb(scale)) : 1;
}

}  // namespace tenon::ir
