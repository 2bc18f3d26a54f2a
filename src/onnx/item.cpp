#include "onnx/item.h"

#include "base/error.h"

namespace tenon::onnx {
namespace {

std::string_view describe(Form form) {
  if (form == Form::sequence) return "a sequence";
  return form == Form::any_rank ? "a tensor of unknown rank" : "an optional";
}

Array shape_row(Array tensor) {
  require(tensor.rank() <= packed_rank,
          "a tensor of rank {} cannot be in a sequence or an optional, or vary in rank; the limit "
          "is {}",
          tensor.rank(), packed_rank);
  Shape row = tensor.shape();
  row.insert(row.begin(), packed_rank - tensor.rank(), -1);
  return {tensor.builder(), tensor.builder().sizes(row, {1, packed_rank})};
}

}  // namespace

Pattern Pattern::of(const Input& declared) {
  Pattern pattern{declared.form, declared.dtype, {}};
  if (declared.shape) pattern.layouts[declared.shape->size()] = *declared.shape;
  for (std::size_t rank = 0; !declared.shape && rank <= packed_rank; ++rank)
    pattern.layouts[rank] = Dims(rank, -1);
  return pattern;
}

Pattern common_pattern(const Pattern& a, const Pattern& b) {
  require(a.is_sequence() == b.is_sequence(), "a value cannot be both a tensor and a sequence");
  require(a.dtype == b.dtype || a.layouts.empty() || b.layouts.empty(),
          "a value cannot be both {} and {}", name_of(a.dtype), name_of(b.dtype));
  Pattern both{Form::tensor, a.layouts.empty() ? b.dtype : a.dtype, a.layouts};
  for (const auto& [rank, sizes] : b.layouts) {
    Dims& known = both.layouts.try_emplace(rank, sizes).first->second;
    for (std::size_t axis = 0; axis < rank; ++axis)
      known[axis] = known[axis] == sizes[axis] ? known[axis] : -1;
  }
  if (a.is_optional() || b.is_optional())
    both.form = a.is_sequence() ? Form::optional_sequence : Form::optional_tensor;
  else if (a.is_sequence())
    both.form = Form::sequence;
  else if (both.layouts.size() > 1)
    both.form = Form::any_rank;
  return both;
}

Item::Item(Array tensor)
    : pattern{Form::tensor,
              tensor.dtype(),
              {{tensor.shape().size(), ir::known_dims(tensor.shape())}}},
      parts{tensor} {}

Array Item::tensor() const {
  require(pattern.form == Form::tensor, "a plain tensor is needed, not {}", describe(pattern.form));
  return parts[0];
}

Item widen(const Item& item, const Pattern& pattern) {
  Item wider(pattern, item.parts);
  if (pattern.form == Form::tensor) return wider;
  if (item.pattern.form == Form::tensor)
    wider.parts = {item.tensor().flat(), shape_row(item.tensor())};
  // Only an item with no tensors can be of another type.
  if (wider.elements().dtype() != pattern.dtype)
    wider.parts[0] = filled(wider.elements().builder(), {0}, 0, pattern.dtype);
  if (pattern.is_optional() && !item.pattern.is_optional())
    wider.parts.push_back(filled(wider.elements().builder(), {}, 1, DType::boolean));
  return wider;
}

Item nothing(Builder& builder, const Pattern& pattern) {
  Item item(
      {pattern.form, pattern.dtype, {}},
      {filled(builder, {0}, 0, pattern.dtype), filled(builder, {0, packed_rank}, 0, DType::int64)});
  if (pattern.is_optional()) item.parts.push_back(filled(builder, {}, 0, DType::boolean));
  if (pattern.form == Form::sequence) item.list.emplace();
  return item;
}

Item unpack(const Pattern& pattern, Array elements, Array shapes) {
  require(!pattern.layouts.empty(), "the sequence or optional is empty");
  const Array row = shapes.reshape({1, packed_rank});
  if (pattern.layouts.size() > 1)
    return {{Form::any_rank, pattern.dtype, pattern.layouts}, {elements, row}};
  const Dims& layout = pattern.layouts.begin()->second;
  Builder& builder = elements.builder();
  const Array known = integers(builder, ir::to_shape(layout));
  return elements.reshape_to(
      select(known < 0, row.flat().slice(0, packed_rank - std::ssize(layout), packed_rank), known));
}

Array rank_of(const Item& item) { return (item.shapes() >= 0).cast(DType::int64).sum({0, 1}); }

std::vector<std::string> part_names(const std::string& name, const Pattern& pattern) {
  std::vector<std::string> names{name};
  if (pattern.form != Form::tensor) names.push_back(name + "#shapes");
  if (pattern.is_optional()) names.push_back(name + "#present");
  return names;
}

}  // namespace tenon::onnx
