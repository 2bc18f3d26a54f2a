#include "ir/builder.h"

#include <algorithm>
#include <numeric>

#include "base/elements.h"
#include "base/error.h"
#include "base/text.h"
#include "ir/list_length.h"
#include "ir/shared_weights.h"

namespace tenon::ir {
namespace {

constexpr double folded_bytes_per_weight_byte = 64;

/// Folding must neither swell the engine nor keep the reference kernels busy. If it is worth doing,
/// this gives the bytes that it writes, or could write in the time that it takes.
std::optional<double> folding_cost(const Call& call, const Types& results) {
  constexpr double spare_elements = 1 << 16;
  constexpr double most_products = 1 << 28;
  if (is_control(call.op) || call.attributes.has("unfolded")) return std::nullopt;
  // Its work depends on the size of its regions.
  if (call.op == Op::roi_align) return std::nullopt;
  double read = 0;
  for (const Type* input : call.inputs) {
    if (!input->value) return std::nullopt;
    read += static_cast<double>(input->value->size());
  }
  double written = 0;
  for (const Type& result : results) {
    if (!is_static(result.shape)) return std::nullopt;
    written += static_cast<double>(result.count().number());
  }
  const bool heavy = is_product(call.op) || call.op == Op::pool;
  // Padding a filter's channels is the largest growth that passes rely on.
  if (written > (call.op == Op::pad ? 16 : 2) * read + spare_elements ||
      (heavy && read * written > most_products))
    return std::nullopt;
  if (call.op == Op::reshape) return 0;
  return written * static_cast<double>(size_of(results[0].dtype)) +
         (heavy ? read * written / 256 : 0);
}

std::optional<Shape> known_sizes(const Graph& graph, const Type& type) {
  Shape sizes;
  for (const std::optional<Size>& element : type.elements) {
    if (!element || !graph.can_compute(*element)) return std::nullopt;
    sizes.push_back(*element);
  }
  return sizes.empty() ? std::nullopt : std::optional(sizes);
}

}  // namespace

std::optional<Values> Builder::fold(const Call& call, const Types& results) {
  if (const std::optional<double> cost = folding_cost(call, results)) {
    *folding_allowance -= *cost;
    if (*folding_allowance < 0) {
      exhausted(
          "folding the model's constants would write more than 512 MB plus {} times its weights",
          folded_bytes_per_weight_byte);
    }
    Values values;
    for (const Tensor& tensor : SharedWeights::fold(call, results))
      values.push_back(shared_constant(tensor));
    return values;
  }
  const Type& result = results.front();
  const std::optional<Shape> list =
      results.size() == 1 ? known_sizes(graph_, result) : std::nullopt;
  if (list && is_static(*list))
    return Values{constant(make_tensor(result.dtype, result.dims(), to_dims(*list)))};
  if (list && result.dtype == DType::int64) return Values{sizes(*list, result.dims())};
  return std::nullopt;
}

Values Builder::shared_node(Op op, const Values& inputs, const Attributes& attributes,
                            Types results) {
  const std::string key =
      fmt::format("{} {} {}", static_cast<int>(op),
                  join(inputs, ",", [](Value input) { return std::to_string(input.id); }),
                  attributes.to_string());
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  return known_[key] = graph_.add_node(op, attributes, inputs, origins, std::move(results)).outputs;
}

Values Builder::add_node(Op op, const Values& inputs, const Attributes& attributes) {
  const Call call = graph_.call(op, attributes, inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (use_of(op, i) != Use::host || is_static(shape(inputs[i]))) continue;
    const std::optional<std::int64_t> length = intended_length(graph_, inputs[i]);
    if (!length) continue;
    Values pinned = inputs;
    pinned[i] = reshape(inputs[i], {*length});
    return add_node(op, pinned, attributes);
  }
  Types results = infer(call);
  // Large constants are not compared, so equal ranges would make all that reads them differ.
  if (op == Op::range && std::ranges::all_of(inputs, [&](Value x) { return is_constant(x); })) {
    const std::string key = fmt::format("range {} {} {}", inputs[0].id, inputs[1].id, inputs[2].id);
    if (!known_.contains(key)) known_[key] = fold(call, results).value_or(Values());
    if (!known_[key].empty()) return known_[key];
  }
  if (auto folded = fold(call, results)) return *folded;
  return shared_node(op, inputs, attributes, std::move(results));
}

Value Builder::constant(const Tensor& tensor) {
  *folding_allowance += folded_bytes_per_weight_byte * static_cast<double>(tensor.bytes());
  return shared_constant(tensor);
}

Value Builder::shared_constant(const Tensor& tensor) {
  if (tensor.size() > max_shape_elements) return graph_.add_constant(SharedWeights::intern(tensor));
  std::string key = fmt::format("{}{}", name_of(tensor.dtype()), tenon::to_string(tensor.shape()));
  key.append(tensor.data<char>(), tensor.data<char>() + tensor.bytes());
  Values& known = known_[key];
  if (known.empty()) known = {graph_.add_constant(tensor)};
  return known.front();
}

Value Builder::scalar(double number, DType dtype) {
  return constant(make_tensor<double>(dtype, {}, {number}));
}

Value Builder::sizes(const Shape& list, const Dims& dims) {
  if (is_static(list)) return constant(make_tensor(DType::int64, dims, to_dims(list)));
  std::vector<Size::SymbolId> symbols;
  Values inputs;
  Dims axes;
  Dims program;
  const auto operand = [&](Size::SymbolId symbol) -> std::int64_t {
    const auto found = std::ranges::find(symbols, symbol);
    if (found != symbols.end()) return found - symbols.begin();
    inputs.push_back(graph_.source(symbol).value);
    axes.push_back(graph_.source(symbol).axis);
    symbols.push_back(symbol);
    return std::ssize(symbols) - 1;
  };
  for (const Size& size : list) size.encode(operand, program);
  const Attributes attributes{{"program", program}, {"axes", axes}, {"shape", dims}};
  return shared_node(Op::sizes, inputs, attributes,
                     infer(graph_.call(Op::sizes, attributes, inputs)))
      .front();
}

Value Builder::cast(Value x, DType to) {
  return dtype(x) == to ? x : add(Op::cast, {x}, {{"dtype", std::string(name_of(to))}});
}

Value Builder::reshape(Value x, const Shape& target) {
  if (shape(x) == target) return x;
  // A product that grew too complicated to track is simply the rest.
  Shape list = target;
  const auto rest =
      std::ranges::find_if(list, [&](const Size& size) { return !graph_.can_compute(size); });
  if (rest != list.end()) *rest = -1;
  return add(Op::reshape, {x, sizes(list)}, {{"literal", 1}});
}

Value Builder::with_rank(Value x, std::int64_t target) {
  require(rank(x) <= target, "a tensor of rank {} does not broadcast to rank {}", rank(x), target);
  Shape padded = shape(x);
  padded.insert(padded.begin(), target - rank(x), 1);
  return reshape(x, padded);
}

Value Builder::transpose(Value x, const Dims& permutation) {
  return permutation == all_axes(rank(x)) ? x
                                          : add(Op::transpose, {x}, {{"permutation", permutation}});
}

Value Builder::move_axis(Value x, std::int64_t from, std::int64_t to) {
  check_axes({from}, rank(x));
  check_axes({to}, rank(x));
  Dims permutation = all_axes(rank(x));
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return transpose(x, permutation);
}

Value Builder::broadcast(Value x, const Shape& target) {
  return shape(x) == target ? x : add(Op::broadcast, {x, sizes(target)});
}

Value Builder::slice(Value x, std::int64_t axis, const Size& start, const Size& end,
                     std::int64_t step) {
  check_axes({axis}, rank(x));
  if (start == 0 && end == shape(x)[axis] && step == 1) return x;
  return add(Op::slice, {x, sizes({start}), sizes({end}), sizes({step})}, {{"axes", Dims{axis}}});
}

Value Builder::concat(const Values& parts, std::int64_t axis) {
  return parts.size() == 1 ? parts.front() : add(Op::concat, parts, {{"axis", axis}});
}

Value Builder::assign(Value x, Value part, const Shape& corner) {
  const std::int64_t count = std::ssize(corner);
  Values nested{x};
  for (std::int64_t axis = 0; axis + 1 < count; ++axis)
    nested.push_back(slice(nested.back(), axis, corner[axis], corner[axis] + shape(part)[axis]));
  for (std::int64_t axis = count; axis-- > 0;) {
    const Size end = corner[axis] + shape(part)[axis], size = shape(x)[axis];
    Values parts{part};
    if (corner[axis] != 0) parts.insert(parts.begin(), slice(nested[axis], axis, 0, corner[axis]));
    if (end != size) parts.push_back(slice(nested[axis], axis, end, size));
    part = concat(parts, axis);
  }
  return reshape(part, shape(x));
}

Value Builder::pad(Value x, const Shape& amounts) {
  if (std::ranges::all_of(amounts, [](const Size& amount) { return amount == 0; })) return x;
  return add(Op::pad, {x, sizes(amounts), scalar(0, dtype(x))}, {{"mode", "constant"}});
}

Value Builder::reduce(Value x, const std::string& kind, const Dims& axes) {
  Dims sorted = axes;
  std::ranges::sort(sorted);
  return axes.empty() ? x : add(Op::reduce, {x}, {{"kind", kind}, {"axes", sorted}});
}

Dims all_axes(std::int64_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dims inverse_of(const Dims& permutation) {
  Dims inverse(permutation.size());
  for (std::size_t axis = 0; axis < permutation.size(); ++axis)
    inverse[permutation[axis]] = static_cast<std::int64_t>(axis);
  return inverse;
}

}  // namespace tenon::ir
