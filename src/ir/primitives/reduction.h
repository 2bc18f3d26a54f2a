// reduce(x): "kind" over "axes", which stay, with size 1. With "of_data", x is no shape
//   arithmetic, even if it is small and the result decides a shape.
//   The kinds argmax and argmin take one axis, and give the first position of the extreme, or with
//   "last" the last. A NaN is the extreme where there is one, and an empty axis gives 0.
// softmax(x): over "axes", or else over the last axis.
// normalize(x): to unit variance over the same, with "epsilon"; the mean is taken away first if
//   "centered" is set. With "group", each run of that many positions along "axis", which is not
//   among the axes, is normalized together. Scale and shift are ordinary elementwise nodes.
#pragma once

#include "ir/primitive.h"

namespace tenon::ir {

enum class Reduction { sum, mean, product, maximum, minimum, argmax, argmin };

inline bool gives_position(Reduction reduction) {
  return reduction == Reduction::argmax || reduction == Reduction::argmin;
}

Reduction reduction_of(const Attributes& attributes);

/// The elementwise primitive that folds one more element into a reduction.
Op combiner_of(Reduction reduction);

/// What a reduction starts from, as one element of `dtype`.
Tensor identity_of(Reduction reduction, DType dtype);

/// The operand of a softmax or normalization, with a grouped axis split in two.
struct RowAxes {
  Shape shape;
  /// Those that a row spans, in order.
  Dims axes;
};

RowAxes row_axes(const Call& call);

/// The operand's own axes along which a softmax or normalization mixes elements.
Dims mixed_axes(const Call& call);

}  // namespace tenon::ir
