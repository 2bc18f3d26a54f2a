#include "onnx/context.h"

#include "base/elements.h"

namespace tenon::onnx {

std::int64_t from_front(std::int64_t axis, std::int64_t rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for a tensor of rank {}", axis,
          rank);
  return axis < 0 ? axis + rank : axis;
}

std::optional<Value> Context::optional_input(std::size_t index) const {
  return index < inputs_.size() ? inputs_[index] : std::nullopt;
}

Value Context::input(std::size_t index) const {
  const std::optional<Value> value = optional_input(index);
  if (!value) fail("input {} is missing", index);
  return *value;
}

Values Context::all_inputs() const {
  Values values{input(0)};
  for (std::size_t index = 1; index < inputs_.size(); ++index) values.push_back(input(index));
  return values;
}

std::int64_t Context::axis(Value x, std::optional<std::int64_t> otherwise) const {
  return from_front(integer("axis", otherwise), builder_.rank(x));
}

std::optional<Dims> Context::signed_axes(std::size_t index) const {
  if (has("axes")) return integers("axes");
  const std::optional<Value> given = optional_input(index);
  if (!given) return std::nullopt;
  const ir::Type& type = builder_.type(*given);
  if (type.count() == 0) return Dims();
  if (!type.value) fail("axes that are given at run time are not supported; make them a constant");
  return elements_of<std::int64_t>(*type.value);
}

std::optional<Dims> Context::axes(std::size_t index, std::int64_t rank) const {
  std::optional<Dims> list = signed_axes(index);
  if (!list) return list;
  for (std::int64_t& axis : *list) axis = from_front(axis, rank);
  ir::check_axes(*list, rank);
  return list;
}

}  // namespace tenon::onnx
