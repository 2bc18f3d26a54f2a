#include "ir/primitives/reduction.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/elements.h"
#include "base/strided.h"
#include "ir/primitives/families.h"
#include "ir/primitives/scalar.h"

namespace tenon::ir {
namespace {

Types infer_reduce(const Call& call) {
  const Type& x = call.input(0);
  const Reduction reduction = reduction_of(call.attributes);
  const Dims& axes = call.attributes.integers("axes");
  check_axes(axes, x.rank());
  require(x.dtype != DType::boolean, "reduce is not defined for bool");
  Type result{call.result_dtype(x.dtype), x.shape};
  for (const std::int64_t axis : axes) result.shape[axis] = 1;
  if (gives_position(reduction)) {
    require(axes.size() == 1, "a position is found along one axis, not {}", axes.size());
    call.attributes.flag("last");
    return {{DType::int64, result.shape}};
  }
  // Exporters count elements with a product over a shape.
  const bool known = !x.elements.empty() && std::ranges::all_of(x.elements, [](const auto& size) {
    return size && !size->is_number();
  });
  if (reduction == Reduction::product && x.dtype == DType::int64 && result.count() == 1 && known) {
    Size total = 1;
    for (const std::optional<Size>& size : x.elements) total = total * *size;
    result.elements = {total};
  }
  return {result};
}

void find_positions(const Call& call, const Tensor& result) {
  const Tensor& x = call.tensor(0);
  const std::int64_t axis = call.attributes.integers("axes").front();
  const std::int64_t length = x.shape()[axis], inner = dense_strides(x.shape())[axis];
  const bool largest = reduction_of(call.attributes) == Reduction::argmax;
  const bool last = call.attributes.flag("last");
  with_arithmetic_type(x.dtype(), [&]<class T>(T) {
    const auto beats = [&](T a, T b) {
      return (largest ? a > b : a < b) || (std::isnan(a) && !std::isnan(b));
    };
    for (std::int64_t i = 0; i < result.size(); ++i) {
      std::int64_t& found = result.data<std::int64_t>()[i] = 0;
      T extreme = 0, value = 0;
      for (std::int64_t at = 0; at < length; ++at) {
        convert(
            x.data<char>() + ((i / inner * length + at) * inner + i % inner) * size_of(x.dtype()),
            x.dtype(), &value, DTypeOf<T>::value, 1);
        if (at > 0 && (last ? beats(extreme, value) : !beats(value, extreme))) continue;
        extreme = value;
        found = at;
      }
    }
  });
}

void evaluate_reduce(const Call& call, Results results) {
  const Tensor& x = call.tensor(0);
  const Tensor& result = results[0];
  const Reduction reduction = reduction_of(call.attributes);
  if (gives_position(reduction)) return find_positions(call, result);
  with_arithmetic_type(x.dtype(), [&]<class T>(T) {
    std::vector<T> totals(result.size(), elements_of<T>(identity_of(reduction, x.dtype()))[0]);
    const Dims strides = broadcast_strides(result.shape(), x.shape().size());
    const Op combiner = combiner_of(reduction);
    Dims index(strides.size(), 0);
    // A run of one row at a time: all of a large tensor would not fit in the wide type.
    const std::int64_t length = index.empty() ? 1 : x.shape().back();
    const std::int64_t step = index.empty() ? 0 : strides.back();
    if (!index.empty()) index.pop_back();
    std::vector<T> run(std::min<std::int64_t>(length, 4096));
    for (std::int64_t row = 0; row < x.size(); row += length) {
      T* total = &totals[offset_of(index, strides)];
      for (std::int64_t start = 0; start < length; start += std::ssize(run)) {
        const std::int64_t count = std::min(std::ssize(run), length - start);
        convert(x.data<char>() + (row + start) * size_of(x.dtype()), x.dtype(), run.data(),
                DTypeOf<T>::value, count);
        for (std::int64_t i = 0; i < count; ++i)
          total[(start + i) * step] = apply_scalar(combiner, total[(start + i) * step], run[i]);
      }
      next_index(index, x.shape());
    }
    const std::int64_t count = x.size() / result.size();
    if (reduction == Reduction::mean && (count > 0 || is_float(x.dtype()))) {
      for (T& total : totals) total /= static_cast<T>(count);
    }
    store_elements(totals, result);
  });
}

Types infer_rowwise(const Call& call) {
  const Type& x = call.input(0);
  if (!is_float(x.dtype) || x.rank() == 0)
    fail("{} needs floating-point rows, not {}", primitive(call.op).name, to_string(x));
  if (call.op == Op::normalize) {
    call.attributes.real("epsilon");
    call.attributes.flag("centered");
  }
  check_axes(mixed_axes(call), x.rank());
  if (call.attributes.has("group")) {
    const std::int64_t group = call.attributes.integer("group");
    const Size& size = x.shape[call.axis(x.rank())];
    require(group > 0 && size.is_number() && size.is_multiple_of(group),
            "an axis of size {} cannot be cut into groups of {}", size.to_string(), group);
  }
  return {{call.result_dtype(x.dtype), x.shape}};
}

void softmax(std::span<double> row) {
  const double peak = *std::ranges::max_element(row);
  double total = 0;
  for (double& value : row) total += value = std::exp(value - peak);
  for (double& value : row) value /= total;
}

void normalize(std::span<double> row, const Attributes& attributes) {
  const auto count = static_cast<double>(row.size());
  const double mean =
      attributes.flag("centered") ? std::accumulate(row.begin(), row.end(), 0.0) / count : 0;
  double squares = 0;
  for (double& value : row) {
    value -= mean;
    squares += value * value;
  }
  const double deviation = std::sqrt(squares / count + attributes.real("epsilon"));
  for (double& value : row) value /= deviation;
}

/// The offsets of all positions along the axes that a row spans, or else along the others.
Dims offsets_along(const RowAxes& rows, bool spanned) {
  Dims shape = to_dims(rows.shape);
  const Dims strides = dense_strides(shape);
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (std::ranges::binary_search(rows.axes, axis) != spanned) shape[axis] = 1;
  }
  Dims offsets, index(shape.size(), 0);
  for (bool more = true; more; more = next_index(index, shape))
    offsets.push_back(offset_of(index, strides));
  return offsets;
}

void evaluate_rowwise(const Call& call, Results results) {
  std::vector<double> values = elements_of<double>(call.tensor(0));
  if (values.empty()) return;
  const RowAxes rows = row_axes(call);
  const Dims members = offsets_along(rows, true);
  std::vector<double> row(members.size());
  for (const std::int64_t start : offsets_along(rows, false)) {
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = values[start + members[i]];
    if (call.op == Op::softmax)
      softmax(row);
    else
      normalize(row, call.attributes);
    for (std::size_t i = 0; i < row.size(); ++i) values[start + members[i]] = row[i];
  }
  store_elements(values, results[0]);
}

Dims whole_axes(const Call& call) {
  return call.attributes.has("axes") ? call.attributes.integers("axes")
                                     : Dims{call.input(0).rank() - 1};
}

}  // namespace

Reduction reduction_of(const Attributes& attributes) {
  return attributes.choice<Reduction>(
      "kind", {"sum", "mean", "product", "maximum", "minimum", "argmax", "argmin"});
}

Op combiner_of(Reduction reduction) {
  if (reduction == Reduction::product) return Op::multiply;
  if (reduction == Reduction::maximum || reduction == Reduction::argmax) return Op::maximum;
  return reduction == Reduction::minimum || reduction == Reduction::argmin ? Op::minimum : Op::add;
}

Tensor identity_of(Reduction reduction, DType dtype) {
  double value = reduction == Reduction::product ? 1 : 0;
  // Conversion saturates these to an integer type's limits.
  if (combiner_of(reduction) == Op::maximum) value = -std::numeric_limits<double>::infinity();
  if (combiner_of(reduction) == Op::minimum) value = std::numeric_limits<double>::infinity();
  return make_tensor<double>(dtype, {}, {value});
}

RowAxes row_axes(const Call& call) {
  RowAxes rows{call.input(0).shape, whole_axes(call)};
  if (call.attributes.has("group")) {
    const std::int64_t split = call.attributes.integer("axis");
    const std::int64_t group = call.attributes.integer("group");
    rows.shape[split] = rows.shape[split].number() / group;
    rows.shape.insert(rows.shape.begin() + split + 1, group);
    for (std::int64_t& axis : rows.axes) axis += axis > split ? 1 : 0;
    rows.axes.push_back(split + 1);
  }
  std::ranges::sort(rows.axes);
  return rows;
}

Dims mixed_axes(const Call& call) {
  Dims axes = whole_axes(call);
  if (call.attributes.has("group")) axes.push_back(call.attributes.integer("axis"));
  return axes;
}

std::vector<Primitive> reduction_primitives() {
  return {
      {.op = Op::reduce,
       .name = "reduce",
       .category = Category::reduction,
       .operands = {1, 1},
       .attributes = {"kind", "axes", "dtype", "of_data", "last"},
       .infer = infer_reduce,
       .evaluate = evaluate_reduce},
      {.op = Op::softmax,
       .name = "softmax",
       .category = Category::reduction,
       .operands = {1, 1},
       .attributes = {"axes", "dtype"},
       .infer = infer_rowwise,
       .evaluate = evaluate_rowwise},
      {.op = Op::normalize,
       .name = "normalize",
       .category = Category::reduction,
       .operands = {1, 1},
       .attributes = {"epsilon", "centered", "axes", "axis", "group", "dtype"},
       .infer = infer_rowwise,
       .evaluate = evaluate_rowwise},
  };
}

}  // namespace tenon::ir
