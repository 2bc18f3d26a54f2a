// Which axes each primitive works along, and which it only repeats its work over.
#include <algorithm>
#include <numeric>

#include "ir/builder.h"
#include "ir/primitives/attention.h"
#include "ir/primitives/ordering.h"
#include "ir/primitives/recurrent.h"
#include "ir/primitives/reduction.h"
#include "ir/primitives/slice.h"
#include "ir/primitives/text.h"
#include "passes/analysis/row_facts.h"

namespace tenon::passes {
namespace {

using ir::Call;
using ir::Op;

constexpr std::int64_t none = -1;

Dims all_but(const Dims& consumed, std::int64_t rank) {
  Dims axes = ir::all_axes(rank);
  for (const std::int64_t axis : consumed) axes[axis] = none;
  return axes;
}

Dims numbered_from(std::int64_t first, std::int64_t count) {
  Dims axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// An axis of size 1 is read from every position.
Dims broadcasting(Dims axes, const ir::Type& type) {
  for (std::int64_t axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] == 1) axes[axis] = none;
  }
  return axes;
}

Dims aligned(const ir::Type& type, std::int64_t rank) {
  return broadcasting(numbered_from(rank - type.rank(), type.rank()), type);
}

Dims unsliced_axes(const Call& call) {
  Dims axes;
  for (const ir::SliceAxis& slice : ir::slice_axes(call)) {
    const std::int64_t axis = std::ssize(axes);
    const bool is_whole = slice.start == 0 && slice.step == 1 &&  //
                          slice.length == call.input(0).shape[axis];
    axes.push_back(is_whole ? axis : none);
  }
  return axes;
}

Dims unpadded_axes(const Call& call, std::int64_t rank) {
  const ir::Elements amounts = call.input(1).sizes();
  Dims axes;
  for (std::int64_t axis = 0; axis < rank; ++axis)
    axes.push_back(amounts[axis] == 0 && amounts[axis + rank] == 0 ? axis : none);
  return axes;
}

Dims product_axes(const ir::Type& factor, bool is_left, std::int64_t rank) {
  Dims axes = aligned(factor, rank);
  axes[factor.rank() - 2] = is_left ? rank - 2 : rank - 1;
  axes.back() = none;
  return axes;
}

Dims attention_axes(const Call& call, std::size_t operand) {
  const ir::AttentionForm form(call);
  // A window follows the queries' positions, and a shared head serves several.
  const std::int64_t queries = form.has_window() ? none : 1;
  const std::int64_t heads = call.input(0).shape[2] == call.input(1).shape[2] ? 2 : none;
  switch (operand) {
    case 0: return {0, queries, heads, none};
    case 1: return {0, none, heads, none};
    case 2: return {0, none, heads, 3};
    default:
      return broadcasting(call.input(operand).rank() == 4 ? Dims{0, heads, queries, none} : Dims{0},
                          call.input(operand));
  }
}

/// Of a tensor in which `count` axes from `first` are indexed, and whose last axes are the
/// result's.
Dims around_indexed(const ir::Type& x, std::int64_t first, std::int64_t count, std::int64_t rank) {
  Dims axes = numbered_from(rank - x.rank(), x.rank());
  std::iota(axes.begin(), axes.begin() + first, 0);
  std::fill_n(axes.begin() + first, count, none);
  return axes;
}

Dims gather_axes(const Call& call, bool of_indices, std::int64_t rank) {
  const ir::Type& indices = call.input(1);
  if (call.op == Op::gather_nd) {
    if (of_indices) return all_but({indices.rank() - 1}, indices.rank());
    return around_indexed(call.input(0), call.attributes.integer("batch_axes"),
                          indices.shape.back().number(), rank);
  }
  const std::int64_t axis = call.attributes.integer("axis");
  if (call.op == Op::gather_elements) return all_but(of_indices ? Dims{} : Dims{axis}, rank);
  return of_indices ? numbered_from(axis, indices.rank())
                    : around_indexed(call.input(0), axis, 1, rank);
}

bool reads_each_string_alone(const Call& call) {
  using enum ir::TextFunction;
  const auto functions = {decode,      encode,     format,     parse,
                          concatenate, lower_case, upper_case, match};
  return std::ranges::count(functions, ir::text_function(call.attributes)) > 0;
}

}  // namespace

std::optional<Dims> carried_axes(const Call& call, std::size_t operand, std::int64_t rank) {
  const ir::Type& type = call.input(operand);
  if (ir::is_elementwise(call.op)) return aligned(type, rank);
  Dims axes(type.rank(), none);
  switch (call.op) {
    case Op::broadcast: return aligned(type, rank);
    case Op::transpose: return ir::inverse_of(call.attributes.integers("permutation"));
    case Op::slice: return unsliced_axes(call);
    case Op::pad: return operand == 0 ? unpadded_axes(call, rank) : axes;
    case Op::concat: return all_but({call.attributes.integer("axis")}, rank);
    case Op::gather:
    case Op::gather_elements:
    case Op::gather_nd: return gather_axes(call, operand == 1, rank);
    case Op::scatter: return operand == 1 ? axes : Dims{none, 1};
    case Op::reduce:
    case Op::resize: return all_but(call.attributes.integers("axes"), rank);
    case Op::softmax:
    case Op::normalize: return all_but(ir::mixed_axes(call), rank);
    case Op::sort:
    case Op::top_k: return operand == 0 ? all_but({rank - 1}, rank) : axes;
    case Op::scan: return all_but({ir::scan_axis(call)}, rank);
    case Op::grid_sample: axes[0] = 0; return axes;
    case Op::roi_align:
      if (operand > 0) axes[0] = 0;
      return axes;
    case Op::fourier:
    case Op::pool:
    case Op::convolution:
      if (operand == 0) axes[0] = 0;
      return axes;
    case Op::matmul: return product_axes(type, operand == 0, rank);
    case Op::packed_matmul: return operand == 0 ? all_but({rank - 1}, rank) : axes;
    case Op::update:
      if (operand < 2) return all_but({call.attributes.integer("axis")}, rank);
      return operand == 2 && call.attributes.integer("axis") > 0 ? aligned(type, 1) : axes;
    case Op::attention: return attention_axes(call, operand);
    case Op::recurrent:
      if (operand == ir::Recurrence::lengths) return Dims{1};
      if (operand == ir::Recurrence::inputs || operand == ir::Recurrence::initial) axes[1] = 1;
      return axes;
    case Op::text: return reads_each_string_alone(call) ? ir::all_axes(type.rank()) : axes;
    default: return std::nullopt;
  }
}

}  // namespace tenon::passes
