// Operators that sort, or whose sizes depend on the elements.
#include <algorithm>
#include <cmath>

#include "onnx/body_builder.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

/// The offsets at which the mask holds, and then zeros.
Array padded_positions(Array mask, const Size& capacity) {
  Builder& builder = mask.builder();
  return {builder, builder.add(Op::compact, {mask.flat(), integer(builder, capacity)})};
}

Array count_of(Array mask) {
  return mask.flat()
      .cast(DType::int64)
      .apply(Op::reduce, {{"kind", "sum"}, {"axes", Dims{0}}, {"of_data", 1}});
}

Array first_of(Array list, Array count) { return list.between(0, count.like(0), count); }

Values nonzero(Builder& builder, const Context& node) {
  const Array x = node.input(0);
  const Array offsets = true_positions(x.cast(DType::boolean));
  if (x.rank() == 0) return {filled(builder, {0, offsets.count()}, 0, DType::int64)};
  Arrays coordinates;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const Array steps = offsets / flattened(x.shape(), axis + 1)[1];
    coordinates.push_back(axis == 0 ? steps : steps % x.size(axis));
  }
  return {stack(coordinates, 0)};
}

Values compress(Builder& /*builder*/, const Context& node) {
  const Array x = node.has("axis") ? node.input(0) : node.input(0).flat();
  return {x.gather(true_positions(node.input(1)), node.integer("axis", 0))};
}

Values top_k(Builder& builder, const Context& node) {
  const std::int64_t axis = node.axis(node.input(0), -1);
  const Array x = node.input(0).move_axis(axis, -1);
  const Array count = node.has("k") ? integer(builder, node.integer("k")) : node.input(1);
  node.dismiss({"sorted"});  // They always are.
  const Array indices = x.top_k(count, node.flag("largest", true));
  return {x.gather_elements(indices, -1).move_axis(-1, axis), indices.move_axis(-1, axis)};
}

/// Sorts by each column in turn, from the last: the sort is stable.
Array order_of_rows(Array rows) {
  constexpr std::int64_t most_unrolled = 8;
  if (rows.size(1).is_number() && rows.size(1) != 0 && rows.size(1).number() <= most_unrolled) {
    Array order = rows.at(1, rows.size(1).number() - 1).sort();
    for (std::int64_t column = rows.size(1).number() - 1; column-- > 0;)
      order = order.gather(rows.at(1, column).gather(order).sort());
    return order;
  }
  Builder& builder = rows.builder();
  const auto by_column = [&](BodyBuilder& inner, Array round, const Items& states) -> Round {
    const Array order = states[0].tensor();
    return {{order.gather(inner.import(rows).gather(-round - 1, 1).gather(order).sort())}};
  };
  return loop(integer(builder, rows.size(1)), {}, {iota(builder, rows.size(0))}, by_column)[0]
      .tensor();
}

/// The rows of a matrix in sorted order, where equal ones make a run.
struct Runs {
  explicit Runs(Array matrix)
      : rows(matrix.dtype() == DType::string ? text("order", {matrix})[0].reshape(matrix.shape())
                                             : matrix) {}

  Array rows;
  Array order = order_of_rows(rows);
  Array ranks = iota(rows.builder(), rows.size(0));
  /// Whether a run starts at each rank, and then the ranks at which one does.
  Array starts = ranks.equals(0) | differs_from_last();
  Array places = padded_positions(starts, ranks.count());

  Array run_of_each_row() const {
    return (starts.cast(DType::int64).apply(Op::scan) - 1).permute(order);
  }

 private:
  Array differs_from_last() const {
    const Array sorted = rows.gather(order);
    const Array differs = !sorted.equals(sorted.gather((ranks - 1).at_least(0)));
    return rows.size(1) == 1 ? differs.flat() : differs.cast(DType::int32).sum({1}) > 0;
  }
};

Values unique(Builder& /*builder*/, const Context& node) {
  const Array x = node.has("axis") ? node.input(0) : node.input(0).flat();
  const std::int64_t axis = node.axis(x, 0);
  const Array moved = x.move_axis(axis, 0);
  const Runs runs(moved.reshape(flattened(moved.shape(), 1)));
  const Array& places = runs.places;
  const Size total = places.count();
  // No run but the first starts at 0, so the zeros that fill up the list mark the last.
  const Array next = places.gather((runs.ranks + 1).at_most(total - 1));
  const Array found = first_of(iota(x.builder(), total), count_of(runs.starts));
  Array firsts = runs.order.gather(places).gather(found);
  Array counts = (where(next > places, next, total) - places).gather(found);
  Array inverse = runs.run_of_each_row();
  if (!node.flag("sorted", true)) {
    const Array by_first = firsts.sort();
    inverse = by_first.sort().gather(inverse);
    counts = counts.gather(by_first);
    firsts = firsts.gather(by_first);
  }
  return {x.gather(firsts, axis), firsts, inverse, counts};
}

Array box_bounds(const Context& node) {
  const Array boxes = node.input(0).of_rank(3, "the boxes").cast(DType::float32);
  require(may_equal(boxes.size(2), 4), "a box must be 4 numbers, not {}",
          boxes.size(2).to_string());
  const Array a = boxes.slice(2, 0, 2);
  const Array b = boxes.slice(2, 2, 4);
  return node.flag("center_point_box") ? concat({a - b / 2, a + b / 2}, 2)
                                       : concat({a.at_most(b), a.at_least(b)}, 2);
}

Values non_max_suppression(Builder& builder, const Context& node) {
  const Array scores = node.input(1).of_rank(3, "the scores");
  const auto setting = [&](std::size_t index, DType dtype) {
    return node.optional_input(index).value_or(integer(builder, 0)).scalar().cast(dtype);
  };
  const Array boxes = box_bounds(node);
  if (!may_equal(boxes.size(0), scores.size(0)) || !may_equal(boxes.size(1), scores.size(2))) {
    fail("the boxes {} do not fit the scores {}", to_string(boxes.shape()),
         to_string(scores.shape()));
  }
  const Size& count = scores.size(2);
  const Shape by_row{scores.size(0) * scores.size(1), count};
  Array keys = scores.reshape(by_row);
  if (node.has_input(4)) {
    // Scores that fail are made equal, which costs a sort little.
    keys = where(keys > setting(4, scores.dtype()), keys, -HUGE_VAL);
  }
  const Array order = keys.sort(true);
  const Array eligible = node.has_input(4) ? scores.reshape(by_row).gather_elements(order, 1) >
                                                 setting(4, scores.dtype())
                                           : filled(builder, by_row, 1, DType::boolean);
  const Array limit = setting(2, DType::int64);
  const Array chosen(builder,
                     builder.add(Op::suppress, {boxes.reshape({scores.size(0), count, 4}), eligible,
                                                setting(3, DType::float32), limit, order}));
  const double known = std::max(limit.type().scalar().value_or(HUGE_VAL), 0.);
  const Size most = known < INT32_MAX ? minimum(count, static_cast<std::int64_t>(known)) : count;
  const Array kept = true_positions(chosen, by_row[0] * most);
  return {stack(
      {kept / count / scores.size(1), kept / count % scores.size(1), order.flat().gather(kept)},
      1)};
}

Lowering cumulative(bool product) {
  return [product](Builder& builder, const Context& node) -> Values {
    const Array x = node.input(0);
    Array rows = around_axis(x, node.input(1)).widened();
    if (size_of(rows.dtype()) < 4) rows = rows.cast(DType::int32);
    const Shape shape = rows.shape();
    const auto in_direction = [&](Array y) {
      return node.flag("reverse") ? y.slice(1, -1, INT64_MIN, -1).reshape(shape) : y;
    };
    rows = in_direction(rows);
    if (node.flag("exclusive")) {
      const Array first = rows.like(product ? 1 : 0).broadcast({shape[0], 1, shape[2]});
      rows = Array(builder, builder.pad(concat({first, rows}, 1), {0, 0, 0, 0, -1, 0}));
    }
    return {in_direction(rows.apply(Op::scan, {{"product", product ? 1 : 0}, {"axis", 1}}))
                .cast(x.dtype())
                .reshape(x.shape())};
  };
}

}  // namespace

Array true_positions(Array mask, const std::optional<Size>& most) {
  const Array positions = padded_positions(mask, most.value_or(mask.count()));
  if (positions.count() == mask.count()) return first_of(positions, count_of(mask));
  // The list is the shorter to count in. Only its first entry can be a 0 that is no filler.
  const Array may_be_real = (positions > 0) | iota(mask.builder(), positions.count()).equals(0);
  return first_of(positions, count_of(may_be_real & mask.flat().gather(positions)));
}

Array first_equal_rows(Array matrix) {
  const Runs runs(matrix);
  return runs.order.gather(runs.places.gather(runs.run_of_each_row()));
}

Operators selection_operators() {
  return {
      {"Compress", compress},
      {"CumProd", cumulative(true)},
      {"CumSum", cumulative(false)},
      {"NonMaxSuppression", non_max_suppression},
      {"NonZero", nonzero},
      {"TopK", top_k},
      {"Unique", unique},
  };
}

}  // namespace tenon::onnx
