// What lies between attention's two products, as exporters write it.
#pragma once

#include "passes/rewriter.h"

namespace tenon::passes {

/// In the primitive's form: softmax(kept ? scale x product + mask : fills).
struct Scores {
  /// The primitive's first two axes. The model may have more or fewer, and may change them on the
  /// way. All values here broadcast to these and two more.
  Shape batch_and_heads;
  /// The first product, and the batch axes that the model gives it.
  const Node* product = nullptr;
  Shape product_batch = {};
  double scale = 1;
  /// A further scale for each head, of at most 1.
  std::optional<Value> head_scales = {};
  std::optional<Value> mask = {}, kept = {}, fills = {};
  /// If the product goes through a tanh: the scale before that. `scale` is then the cap.
  std::optional<double> inner_scale = {};
  bool zeroes_empty_rows = false;
};

/// Finds the first product from the second, under a softmax and under scales, casts, reshapes,
/// added masks and masks that fill, in any order.
std::optional<Scores> match_scores(Rewriter& rewriter, const Node& second_product);

/// All axes but the last two.
Shape batch_axes(const Shape& shape);

/// Matrices that broadcast to the batch axes `from`, as ones that broadcast to `to`. They are
/// repeated only along axes that are joined or split.
Value rebatched(Rewriter& rewriter, Value x, const Shape& from, const Shape& to);

}  // namespace tenon::passes
