#include "ir/state/update.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "base/error.h"
#include "ir/primitives/control.h"
#include "ir/primitives/families.h"

namespace tenon::ir {
namespace {

Types infer_update(const Call& call) {
  const Type& cache = call.input(0);
  const Type& fresh = call.input(1);
  const Type& starts = call.input(2);
  const std::int64_t axis = call.axis(cache.rank());
  bool fits = fresh.dtype == cache.dtype && fresh.rank() == cache.rank();
  for (std::int64_t i = 0; fits && i < cache.rank(); ++i)
    fits = i == axis || may_equal(fresh.shape[i], cache.shape[i]);
  require(fits, "{} cannot be written into the cache {} along axis {}", to_string(fresh),
          to_string(cache), axis);
  require(starts.dtype == DType::int64 && starts.rank() == 1 &&
              (may_equal(starts.shape[0], 1) ||
               (axis > 0 && may_equal(starts.shape[0], cache.shape[0]))),
          "the positions {} do not fit the cache {}", to_string(starts), to_string(cache));
  call.attributes.flag("appends");
  Type result{cache.dtype, cache.shape};
  if (call.inputs.size() > update_size_operand) {
    const Type& size = call.input(update_size_operand);
    require(size.dtype == DType::int64 && size.shape == Shape{1},
            "a cache's length must be one int64, not {}", to_string(size));
    result.shape[axis] = maximum(cache.shape[axis], or_fresh(size.sizes()[0]));
  }
  return {result};
}

void evaluate_update(const Call& call, Results results) {
  const Tensor& cache = call.tensor(0);
  const Tensor& fresh = call.tensor(1);
  const Dims& shape = results[0].shape();
  const std::int64_t axis = call.attributes.integer("axis");
  const std::int64_t length = shape[axis], old = cache.shape()[axis], added = fresh.shape()[axis];
  const std::span starts(call.tensor(2).data<const std::int64_t>(), call.tensor(2).size());
  for (const std::int64_t start : starts) {
    require(added == 0 || (start >= 0 && start <= length - added),
            "{} positions from {} on do not fit into a cache of {}", added, start, length);
  }
  const std::int64_t rows = tenon::product(Dims(shape.begin(), shape.begin() + axis));
  const auto bytes = static_cast<std::int64_t>(results[0].bytes()) / rows / length;
  const bool is_in_place = results[0].data() == cache.data();
  const bool appends = call.attributes.flag("appends");
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t start =
        std::clamp<std::int64_t>(starts[row / (rows / std::ssize(starts))], 0, length);
    char* const to = results[0].data<char>() + row * length * bytes;
    if (!is_in_place) {
      const std::int64_t kept = appends ? std::min(old, start) : old;
      std::copy_n(cache.data<char>() + row * old * bytes, kept * bytes, to);
      std::memset(to + kept * bytes, 0, (length - kept) * bytes);
    }
    std::copy_n(fresh.data<char>() + row * added * bytes, added * bytes, to + start * bytes);
  }
}

bool all_but_strings(const Call& /*call*/, DType dtype) { return dtype != DType::string; }

/// One of the updates, if each side of the branch has one that keeps the cache's size.
const Node* update_in_sides(const Node& branch, Value input, Value output) {
  const std::size_t operand = std::ranges::find(branch.inputs, input) - branch.inputs.begin();
  const std::size_t result = std::ranges::find(branch.outputs, output) - branch.outputs.begin();
  if (operand == 0 || operand == branch.inputs.size()) return nullptr;
  const Node* found = nullptr;
  for (const auto& [name, body] : bodies_of(branch.attributes)) {
    const Node* update =
        update_in_place(*body, body->inputs()[operand - 1].value, body->outputs()[result].value);
    if (update == nullptr || update->inputs.size() > update_size_operand) return nullptr;
    if (found == nullptr || !update->attributes.flag("appends")) found = update;
  }
  return found;
}

}  // namespace

const Node* update_in_place(const Graph& graph, Value input, Value output) {
  const Node* update = graph.producer(output);
  if (update != nullptr && update->op == Op::branch)
    update = update_in_sides(*update, input, output);
  else if (update != nullptr && (update->op != Op::update || update->inputs[0] != input))
    update = nullptr;
  if (update == nullptr || std::ranges::count(graph.outputs(), input, &Port::value) > 0)
    return nullptr;
  std::ptrdiff_t reads = 0;
  for (const Node& node : graph.nodes())
    reads += node.op == Op::sizes ? 0 : std::ranges::count(node.inputs, input);
  return reads == 1 ? update : nullptr;
}

std::vector<Primitive> update_primitives() {
  return {
      {.op = Op::update,
       .name = "update",
       .category = Category::standalone,
       .operands = {3, 4},
       .uses = {Use::data, Use::data, Use::data, Use::host},
       .attributes = {"axis", "appends"},
       .accepts = all_but_strings,
       .infer = infer_update,
       .evaluate = evaluate_update},
  };
}

}  // namespace tenon::ir
