#include "onnx/context.h"

#include <algorithm>

#include "base/elements.h"
#include "base/text.h"
#include "onnx/scope.h"

namespace tenon::onnx {

const std::string& Context::producer() const { return scope_.model().producer; }

const Item& Context::item(std::size_t index) const {
  if (!has_input(index)) fail("input {} is missing", index);
  return inputs_[index].value();
}

std::optional<Array> Context::optional_input(std::size_t index) const {
  return has_input(index) ? std::optional(input(index)) : std::nullopt;
}

Items Context::call(std::string_view name, Builder& builder, const Items& arguments) const {
  return scope_.call(*get<Subgraph>(name), builder, arguments);
}

Values Context::all_inputs() const {
  Values values{input(0)};
  for (std::size_t index = 1; index < inputs_.size(); ++index) values.push_back(input(index));
  return values;
}

Dims Context::bounded_list(std::string_view name, std::size_t count, std::int64_t least) const {
  Dims list = integers(name, Dims(count, least));
  const bool bounded = std::ranges::all_of(
      list, [&](std::int64_t value) { return value >= least && value < 1 << 24; });
  require(list.size() == count && bounded, "{} must be {} numbers of at least {}, not {}", name,
          count, least, to_string(list));
  return list;
}

std::int64_t Context::axis(Value x, std::optional<std::int64_t> otherwise) const {
  return from_front(integer("axis", otherwise), scope_.builder().rank(x));
}

std::optional<Dims> Context::signed_axes(std::size_t index) const {
  if (has("axes")) return integers("axes");
  const std::optional<Array> given = optional_input(index);
  if (!given) return std::nullopt;
  const ir::Type& type = given->type();
  if (type.count() == 0) return Dims();
  if (!type.value) fail("axes that are given at run time are not supported; make them a constant");
  return elements_of<std::int64_t>(*type.value);
}

std::optional<Array> Context::runtime_axes(std::size_t index) const {
  const std::optional<Array> given = optional_input(index);
  if (!given || given->type().value || given->count() == 0) return std::nullopt;
  require(given->count().is_number(), "the number of axes must be known when the engine is built");
  return given->flat().cast(DType::int64);
}

std::optional<Dims> Context::axes(std::size_t index, std::int64_t rank) const {
  std::optional<Dims> list = signed_axes(index);
  if (!list) return list;
  for (std::int64_t& axis : *list) axis = from_front(axis, rank);
  ir::check_axes(*list, rank);
  return list;
}

}  // namespace tenon::onnx
