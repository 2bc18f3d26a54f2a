// Feature extraction.
#include <algorithm>

#include "base/elements.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

/// How often each of the `grams`, [grams, length], occurs in each row with up to `skips` between
/// its tokens.
Array count_grams(Array rows, Array grams, std::int64_t skips) {
  Builder& builder = rows.builder();
  const Size& known = grams.size(0);
  if (known == 0) return filled(builder, {rows.size(0), 0}, 0, DType::int32);
  const Array gaps = iota(builder, grams.size(1) == 1 ? 1 : skips + 1).along(0, 3) + 1;
  const Array positions =
      iota(builder, rows.size(1)).along(1, 3) + gaps * iota(builder, grams.size(1));
  const Array windows = rows.gather(positions.at_most(rows.size(1) - 1), 1);
  const Shape shape(windows.shape().begin(), windows.shape().end() - 1);
  const Array firsts =
      first_equal_rows(concat({grams, windows.reshape(flattened(windows.shape(), 3))}, 0));
  // One more cell of each row takes the windows that match no gram, or reach past the end.
  const Array matches =
      firsts.gather(iota(builder, ir::product(shape)) + known).reshape(shape).at_most(known);
  const Array cells =
      where(positions.at(2, grams.size(1).number() - 1) < rows.size(1), matches, known) +
      iota(builder, rows.size(0)).along(0, 3) * (known + 1);
  return filled(builder, {rows.size(0) * (known + 1)}, 0, DType::int32)
      .scatter(cells, filled(builder, shape, 1, DType::int32), "add")
      .reshape({rows.size(0), known + 1})
      .gather(firsts.gather(iota(builder, known)), 1);
}

Values term_frequencies(Builder& builder, const Context& node) {
  const bool of_strings = node.input(0).dtype() == DType::string;
  const Array x = of_strings ? node.input(0) : node.input(0).cast(DType::int64);
  const Array rows = x.rank() == 1 ? x.insert_axis(0) : x.of_rank(2, "the input");
  const Array pool = of_strings
                         ? string_list(builder, node.get<std::vector<std::string>>("pool_strings"))
                         : integers(builder, ir::to_shape(node.integers("pool_int64s")));
  node.dismiss({of_strings ? "pool_int64s" : "pool_strings"});
  const Dims indices = node.integers("ngram_indexes");
  Dims starts = node.integers("ngram_counts");
  starts.push_back(pool.count().number());
  const std::int64_t shortest = node.integer("min_gram_length");
  const std::int64_t longest = node.integer("max_gram_length");
  const std::int64_t skips = node.integer("max_skip_count");
  Arrays counts;
  for (std::int64_t length = 1; length < std::ssize(starts); ++length) {
    const Array tokens = pool.slice(0, starts[length - 1], starts[length]);
    const Array grams = tokens.reshape({floor_divide(tokens.count(), length), length});
    counts.push_back(length >= shortest && length <= longest
                         ? count_grams(rows, grams, skips)
                         : filled(builder, {rows.size(0), grams.size(0)}, 0, DType::int32));
  }
  const Size width = indices.empty() ? 0 : Size(*std::ranges::max_element(indices)) + 1;
  Array y = filled(builder, {width, rows.size(0)}, 0, DType::float32)
                .scatter(integers(builder, ir::to_shape(indices)),
                         concat(counts, 1).cast(DType::float32).transpose({1, 0}), "add")
                .transpose({1, 0});
  const std::string mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = y.at_most(1);
  const auto weights = node.get<std::vector<float>>("weights", std::vector<float>());
  if (mode != "TF" && !weights.empty())
    y = y * Array(builder,
                  builder.constant(make_tensor(DType::float32, {std::ssize(weights)}, weights)));
  return {x.rank() == 1 ? y.flat() : y};
}

Values binarize(Builder& /*builder*/, const Context& node) {
  return {
      (node.input(0).cast(DType::float64) > node.real("threshold", 0)).cast(node.input(0).dtype())};
}

Values extract_features(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0);
  return {(x.rank() == 1 ? x.insert_axis(0) : x).gather(node.input(1).flat(), -1)};
}

}  // namespace

Operators feature_operators() {
  return {
      {"TfIdfVectorizer", term_frequencies},
      {"ai.onnx.ml.ArrayFeatureExtractor", extract_features},
      {"ai.onnx.ml.Binarizer", binarize},
  };
}

}  // namespace tenon::onnx
