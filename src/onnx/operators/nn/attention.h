// What the attention operators of all domains share. Heads are [batch, positions, heads, features].
#pragma once

#include <optional>

#include "onnx/array.h"

namespace tenon::onnx {

/// From [batch, positions, heads * features].
Array split_heads(Array x, std::int64_t heads);
Array join_heads(Array x);
/// Between heads and [batch, heads, positions, features], either way.
Array swap_heads(Array x);

struct Attention {
  Array queries;
  /// These may have fewer heads, each of which serves a group of the queries'.
  Array keys;
  Array values;
  /// 0 for one over the root of the number of features.
  double scale = 0;
  double softcap = 0;
  /// Added to the scores, which are [batch, heads, queries, keys].
  std::optional<Array> bias = {};
  /// Where this does not hold, a score is -infinity whatever the key is.
  std::optional<Array> visible = {};
  /// Whether a query with no key left has weights of zero, and not NaN.
  bool clears_empty_rows = false;
  /// As for the primitive, in ir/primitives/attention.h. The first two are lists of integers.
  std::optional<Array> lengths = {}, starts = {};
  std::optional<std::int64_t> ahead = {}, behind = {};
  bool adds_window = false;

  void add_bias(Array more);
  /// Adds `penalty` to the scores where `allowed` does not hold.
  void restrict_to(Array allowed, double penalty);
  void show_only(Array allowed);
  /// Gives each head one more score, which takes its share of the weights but has no value.
  void add_sinks(Array scores);
  /// How far each key lies behind each query, if the first query is at the position `offset`.
  Array distances(Array offset) const;

  /// The same, with the lengths and the window turned into masks.
  Attention spelled_out() const;

  Array scaled_scores() const;
  Array capped_scores() const;
  Array biased_scores() const;
  Array weights() const;
  Array weighted_values(Array weights) const;
  Array result() const;
};

/// Turns the first features of each head by angles that are [batch, positions, pairs].
Array rotate(Array heads, Array cosines, Array sines, bool interleaved);

}  // namespace tenon::onnx
