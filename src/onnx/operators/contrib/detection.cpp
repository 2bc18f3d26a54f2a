// Non-maximum suppression with results of a fixed size, so that no run waits for the host.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/elements.h"
#include "onnx/operators/contrib/tensorrt.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// In float32: boxes as [images, boxes, 1 or classes, 4], and scores as [images, boxes, classes].
std::pair<Array, Array> boxes_and_scores(const Context& node) {
  Array boxes = node.input(0);
  Array scores = node.input(1);
  require(is_float(boxes.dtype()) && is_float(scores.dtype()),
          "the boxes and scores must be floating-point numbers");
  if (boxes.rank() == 3) boxes = boxes.insert_axis(2);
  if (scores.rank() == 4 && scores.size(3) == 1) scores = scores.at(3, 0);
  if (boxes.rank() != 4 || scores.rank() != 3 || !may_equal(boxes.size(0), scores.size(0)) ||
      !may_equal(boxes.size(1), scores.size(1)) || !may_equal(boxes.size(3), 4) ||
      !(may_equal(boxes.size(2), 1) || may_equal(boxes.size(2), scores.size(2)))) {
    fail(
        "the boxes must be [images, boxes, 4] or [images, boxes, 1 or classes, 4], and the scores "
        "[images, boxes, classes], but they are {} and {}",
        to_string(node.input(0).shape()), to_string(node.input(1).shape()));
  }
  return {boxes.reshape({scores.size(0), scores.size(1), boxes.size(2), 4}).cast(DType::float32),
          scores.cast(DType::float32)};
}

/// The scores, with -infinity for those that did not pass and for the background.
Array eligible_scores(Array scores, Array passes, double background) {
  const Array classes = iota(scores.builder(), scores.size(2)).cast(DType::float32);
  return where(passes & !classes.equals(background), scores, -infinity);
}

/// The positions of the `most` highest along the last axis, from the highest down.
Array best_of(Array scores, std::int64_t most) {
  Shape shape = scores.shape();
  shape.back() = minimum(shape.back(), most);
  return scores.top_k(integer(scores.builder(), shape.back())).reshape(shape);
}

/// For each image, the rows at the positions that `coordinates` give along the next axes.
Array pick(Array x, const Arrays& coordinates) {
  return {x.builder(),
          x.builder().add(Op::gather_nd, {x, stack(coordinates, -1)}, {{"batch_axes", 1}})};
}

/// The boxes at `positions` for `classes`, whether or not the classes share them.
Array pick_boxes(Array boxes, Array positions, Array classes) {
  return pick(boxes, {positions, where(classes.like(boxes.size(2)) > 1, classes, 0)});
}

Array lower_half(Array boxes) { return boxes.slice(-1, 0, 2); }
Array upper_half(Array boxes) { return boxes.slice(-1, 2, 4); }

/// Any two opposite corners become the lower and the upper one, which moves out by `margin`.
Array ordered(Array boxes, double margin = 0) {
  const Array a = lower_half(boxes);
  const Array b = upper_half(boxes);
  return concat({a.at_most(b), a.at_least(b) + margin}, -1);
}

/// Which of the `eligible` [images, groups, candidates] are kept. Groups do not affect each other.
Array suppress(Array boxes, Array eligible, double threshold, std::int64_t limit) {
  Builder& builder = boxes.builder();
  const Shape& shape = eligible.shape();
  const Size rows = shape[0] * shape[1];
  const Array all = boxes.broadcast({shape[0], shape[1], shape[2], 4}).reshape({rows, shape[2], 4});
  return Array(builder, builder.add(Op::suppress, {all, eligible.reshape({rows, shape[2]}),
                                                   all.like(threshold), integer(builder, limit)}))
      .reshape(shape);
}

struct Detections {
  /// [images, candidates, 4], and then [images, candidates].
  Array boxes;
  Array scores;
  Array classes;
};

/// The number of detections for each image and the best `count` of them, filled up with zeros and
/// `no_class`. Candidates that were not kept have the score -infinity.
std::pair<Array, Detections> best_detections(const Detections& all, std::int64_t count,
                                             double no_class) {
  Builder& builder = all.boxes.builder();
  const Array order = best_of(all.scores, count);
  const Array scores = all.scores.gather_elements(order, 1);
  const Array is_real = scores > -infinity;
  const auto filled_up = [&](Array x, Array mask) {
    Shape amounts(2 * x.rank(), 0);
    amounts[x.rank() + 1] = Size(count) - x.size(1);
    Shape shape = x.shape();
    shape[1] = count;
    return Array(builder, builder.pad(where(mask, x, 0), amounts)).reshape(shape);
  };
  return {is_real.cast(DType::int32).sum({1}).insert_axis(1),
          {filled_up(pick(all.boxes, {order}), is_real.insert_axis(2)), filled_up(scores, is_real),
           filled_up(all.classes.gather_elements(order, 1) - no_class, is_real) + no_class}};
}

/// EfficientNMS's boxes as corners. With anchors, the boxes are corrections to those.
Array decode(const Context& node, double coding, Array boxes, Array positions,
             const Shape& scores) {
  require(coding == 0 || coding == 1, "box_coding must be 0 or 1, not {}", coding);
  if (node.has_input(2)) {
    const Array given = node.input(2).of_rank(3, "the anchors").cast(DType::float32);
    const Array anchors = pick(given.broadcast({scores[0], scores[1], 4}), {positions});
    const Array size = upper_half(anchors);
    boxes = coding == 0 ? ordered(boxes) + ordered(anchors)
                        : concat({lower_half(boxes) * size + lower_half(anchors),
                                  upper_half(boxes).apply(Op::exp) * size},
                                 -1);
  }
  if (coding == 0) return boxes;
  const Array half = upper_half(boxes) * 0.5;
  return concat({lower_half(boxes) - half, lower_half(boxes) + half}, -1);
}

double logit(double probability) {
  if (probability <= 0 || probability >= 1) return probability <= 0 ? -infinity : infinity;
  return std::log(probability / (1 - probability));
}

/// What the variants of EfficientNMS set in their own ways.
struct EfficientRules {
  double score_threshold;
  std::int64_t most_of_a_class;
  double coding = 0;
  double background = -1;
  bool is_agnostic = false;
};

/// Each image's best candidates. In place of a class, each has box * classes + class.
Detections efficient_candidates(const Context& node, const EfficientRules& rules) {
  constexpr std::int64_t most_candidates = 4096;
  const auto [boxes, given] = boxes_and_scores(node);
  const Size& class_count = given.size(2);
  const Array all_scores = eligible_scores(given, given >= rules.score_threshold, rules.background)
                               .reshape(flattened(given.shape(), 1));
  const Array order = best_of(all_scores, most_candidates);
  const Array scores = all_scores.gather_elements(order, 1);
  const Array positions = order / maximum(class_count, 1);
  const Array classes = order % maximum(class_count, 1);
  const Array corners =
      decode(node, rules.coding, pick_boxes(boxes, positions, classes), positions, given.shape());
  Array eligible = (scores > -infinity).insert_axis(1);
  if (!rules.is_agnostic) {
    eligible =
        eligible & classes.insert_axis(1).equals(iota(boxes.builder(), class_count).along(1, 3));
  }
  const Array kept = suppress(ordered(corners).insert_axis(1), eligible,
                              setting(node, "iou_threshold", 0.5), rules.most_of_a_class);
  return {corners, where(kept.cast(DType::int32).sum({1}) > 0, scores, -infinity), order};
}

Values efficient_outputs(const Context& node, Array found, const Detections& best) {
  const DType dtype = node.input(0).dtype();
  return {found, best.boxes.cast(dtype), best.scores.cast(dtype),
          (best.classes % maximum(node.input(1).size(2), 1)).cast(DType::int32)};
}

Values efficient_nms(Builder& builder, const Context& node) {
  const std::int64_t count = count_setting(node, "max_output_boxes", 100);
  const bool are_logits = setting(node, "score_activation", 0) != 0;
  const double threshold = setting(node, "score_threshold", 0);
  const EfficientRules rules{are_logits ? logit(threshold) : threshold, count,
                             setting(node, "box_coding", 0), setting(node, "background_class", -1),
                             setting(node, "class_agnostic", 0) != 0};
  auto [found, best] = best_detections(efficient_candidates(node, rules), count, 0);
  if (are_logits) {
    const Array is_real = iota(builder, count).cast(DType::int32) < found;
    best.scores = where(is_real, best.scores.apply(Op::sigmoid), 0);
  }
  return efficient_outputs(node, found, best);
}

/// TensorFlow's CombinedNonMaxSuppression.
Values combined_nms(Builder& /*builder*/, const Context& node) {
  std::int64_t count = count_setting(node, "max_total_size", 100);
  const bool limits_classes = setting(node, "max_output_size_per_class", -1) >= 0;
  const std::int64_t each =
      limits_classes ? count_setting(node, "max_output_size_per_class") : count;
  const Detections all = efficient_candidates(node, {setting(node, "score_threshold", 0.5), each});
  if (setting(node, "pad_per_class", 0) != 0 && limits_classes) {
    require(node.input(1).size(2).is_number(), "pad_per_class needs a fixed number of classes");
    count = minimum(node.input(1).size(2) * each, count).number();
  }
  auto [found, best] = best_detections(all, count, 0);
  if (setting(node, "clip_boxes", 0) != 0) best.boxes = best.boxes.at_least(0).at_most(1);
  return efficient_outputs(node, found, best);
}

/// Rows of an image, a class and a box. The last that is real fills those that are left.
Values indexed_nms(Builder& builder, const Context& node) {
  const std::int64_t count = count_setting(node, "max_output_boxes_per_class");
  const EfficientRules rules{setting(node, "score_threshold", 0.5), count,
                             setting(node, "center_point_box", 0)};
  const auto [found, best] = best_detections(efficient_candidates(node, rules), count, 0);
  const Array is_filler = (iota(builder, count).cast(DType::int32) >= found).flat();
  const Array total = found.flat().cast(DType::int64).sum({0});
  const Array places =
      is_filler.cast(DType::int32)
          .sort()
          .gather(iota(builder, is_filler.count()).at_most((total - 1).at_least(0)));
  const Array candidates = best.classes.flat().gather(places);
  const Size classes = maximum(node.input(1).size(2), 1);
  return {stack({places / Size(count), candidates % classes, candidates / classes}, 1)
              .cast(DType::int32)};
}

/// The plugins of the implicit batch give each image's count as a scalar.
Lowering with_scalar_counts(const Lowering& lowering) {
  return [lowering](Builder& builder, const Context& node) {
    Values results = lowering(builder, node);
    results[0] = Array(builder, results[0]).flat();
    return results;
  };
}

/// What the plugins that come from Caffe's SSD name in their own ways.
struct CaffeRules {
  double score_threshold;
  double overlap_threshold;
  bool clips;
};

/// Suppresses among each class's best "topK", and gives each image's best "keepTopK".
std::pair<Array, Detections> detect_by_class(const Context& node, Array boxes, Array given,
                                             const CaffeRules& rules) {
  node.dismiss({"scoreBits"});  // It lets a sort be rough.
  const std::int64_t count = count_setting(node, "keepTopK");
  const Size& class_count = given.size(2);
  require(!node.has("numClasses") || may_equal(class_count, count_setting(node, "numClasses")),
          "numClasses does not fit the scores, which are {}", to_string(given.shape()));
  require(!node.has("shareLocation") ||
              may_equal(boxes.size(2), setting(node, "shareLocation") != 0 ? 1 : class_count),
          "shareLocation does not fit the boxes, which are {}", to_string(boxes.shape()));
  const Array by_class =
      eligible_scores(given, given > rules.score_threshold, setting(node, "backgroundLabelId", -1))
          .move_axis(2, 1);
  const Array order = best_of(by_class, count_setting(node, "topK"));
  const Array scores = by_class.gather_elements(order, 2);
  const Array classes = iota(boxes.builder(), class_count).along(1, 3).broadcast(order.shape());
  Array corners = pick_boxes(boxes, order, classes);
  // In pixels, Caffe counts both ends of a side.
  const bool counts_pixels =
      setting(node, "isNormalized", 1) == 0 && setting(node, "caffeSemantics", 1) != 0;
  const Array kept = suppress(ordered(corners, counts_pixels ? 1 : 0), scores > -infinity,
                              rules.overlap_threshold, count);
  if (rules.clips) corners = corners.at_least(0).at_most(1);
  const Shape flat = flattened(order.shape(), 1);
  return best_detections({corners.reshape({flat[0], flat[1], 4}),
                          where(kept, scores, -infinity).reshape(flat), classes.reshape(flat)},
                         count, -1);
}

Values batched_nms(Builder& /*builder*/, const Context& node) {
  const auto [boxes, scores] = boxes_and_scores(node);
  const auto [found, best] =
      detect_by_class(node, boxes, scores,
                      {setting(node, "scoreThreshold", 0), setting(node, "iouThreshold"),
                       setting(node, "clipBoxes", 1) != 0});
  const DType dtype = node.input(0).dtype();
  return {found, best.boxes.cast(dtype), best.scores.cast(dtype), best.classes.cast(dtype)};
}

/// Corners, from corrections to the priors' corners or to their centers and sizes. The priors are
/// [images, 2, boxes, 1, 4], with the boxes first and then their variances.
Array correct_priors(const Context& node, Array corrections, Array priors) {
  enum Coding : std::uint8_t { corner, center, corner_size, tensorflow_center };
  const std::int64_t coding = count_setting(node, "codeType", corner, 0);
  require(coding <= tensorflow_center, "codeType must be from 0 to 3, not {}", coding);
  if (coding == tensorflow_center)
    corrections = corrections.gather(integers(priors.builder(), {1, 0, 3, 2}), 3);
  if (setting(node, "varianceEncodedInTarget", 0) == 0 || coding == tensorflow_center)
    corrections = corrections * priors.at(1, 1);
  const Array boxes = priors.at(1, 0);
  const Array sizes = upper_half(boxes) - lower_half(boxes);
  if (coding == corner) return boxes + corrections;
  if (coding == corner_size) return boxes + corrections * concat({sizes, sizes}, -1);
  const Array centers = lower_half(boxes) + (lower_half(corrections) + 0.5) * sizes;
  const Array halves = upper_half(corrections).apply(Op::exp) * sizes / 2;
  return concat({centers - halves, centers + halves}, -1);
}

/// SSD's DetectionOutput. Each row is an image, a class, a score and a box.
Values detection_output(Builder& builder, const Context& node) {
  const std::vector<double> order =
      node.has("inputOrder") ? settings(node, "inputOrder") : std::vector<double>{0, 1, 2};
  require(std::ranges::is_permutation(order, std::array{0., 1., 2.}),
          "inputOrder must have 0, 1 and 2");
  const auto by_image = [&](std::size_t role) {
    const Array x = node.input(static_cast<std::size_t>(order[role]));
    return x.cast(DType::float32).reshape(flattened(x.shape(), from_front(1, x.rank())));
  };
  const Size images = by_image(0).size(0);
  const Size count = floor_divide(by_image(2).size(1), 8);
  const Array corrections =
      by_image(0).reshape({images, count, floor_divide(by_image(0).size(1), count * 4), 4});
  Array scores = by_image(1).reshape({images, count, floor_divide(by_image(1).size(1), count)});
  if (setting(node, "confSigmoid", 0) != 0) scores = scores.apply(Op::sigmoid);
  Array priors = by_image(2).reshape({by_image(2).size(0), 2, count, 1, 4});
  if (setting(node, "isBatchAgnostic", 1) != 0) priors = priors.slice(0, 0, 1);
  const auto [found, best] =
      detect_by_class(node, correct_priors(node, corrections, priors), scores,
                      {setting(node, "confidenceThreshold"), setting(node, "nmsThreshold"), true});
  const Array image = iota(builder, images).insert_axis(1).broadcast(best.scores.shape());
  const Array labels =
      stack({image.cast(DType::float32), best.classes.cast(DType::float32), best.scores}, 2);
  return {concat({labels, best.boxes}, 2).insert_axis(1).cast(node.input(0).dtype()),
          found.along(0, 4)};
}

}  // namespace

Operators detection_operators() {
  return {
      {"BatchedNMSDynamic_TRT", batched_nms},
      {"BatchedNMS_TRT", with_scalar_counts(batched_nms)},
      {"EfficientNMS_Explicit_TF_TRT", combined_nms},
      {"EfficientNMS_Implicit_TF_TRT", with_scalar_counts(combined_nms)},
      {"EfficientNMS_ONNX_TRT", indexed_nms},
      {"EfficientNMS_TRT", efficient_nms},
      {"NMSDynamic_TRT", detection_output},
      {"NMS_TRT", detection_output},
  };
}

}  // namespace tenon::onnx
