// Sequences and optionals, on the packed form that item.h describes.
#include "onnx/body_builder.h"
#include "onnx/file/tensor_reader.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

/// What an optional holds; anything else is itself.
Item contents(const Item& item) {
  if (item.pattern.form == Form::optional_tensor)
    return unpack(item.pattern, item.elements(), item.shapes());
  if (item.pattern.form != Form::optional_sequence) return item;
  return {{Form::sequence, item.pattern.dtype, item.pattern.layouts},
          {item.elements(), item.shapes()}};
}

Item sequence_input(const Context& node, std::size_t index) {
  require(node.item(index).pattern.is_sequence(), "input {} must be a sequence", index);
  return contents(node.item(index));
}

Item empty_sequence(Builder& builder, DType dtype) {
  return nothing(builder, {Form::sequence, dtype, {}});
}

Item alone_in_sequence(const Item& tensor) {
  require(!tensor.pattern.is_sequence() && !tensor.pattern.is_optional(),
          "a sequence can only hold tensors");
  Item sequence = widen(tensor, {Form::sequence, tensor.pattern.dtype, tensor.pattern.layouts});
  if (tensor.pattern.form == Form::tensor) sequence.list = tensor.parts;
  return sequence;
}

Item joined(const Items& sequences) {
  Pattern pattern = sequences.at(0).pattern;
  for (const Item& sequence : sequences) pattern = common_pattern(pattern, sequence.pattern);
  Arrays elements;
  Arrays shapes;
  std::optional<Arrays> list = Arrays();
  for (const Item& sequence : sequences) {
    elements.push_back(widen(sequence, pattern).elements());
    shapes.push_back(sequence.shapes());
    if (!sequence.list) list.reset();
    if (list) list->insert(list->end(), sequence.list->begin(), sequence.list->end());
  }
  Item whole(pattern, {concat(elements, 0), concat(shapes, 0)});
  whole.list = list;
  return whole;
}

Item sequence_of(Builder& builder, DType dtype, std::span<const Array> tensors) {
  Items parts;
  for (const Array& tensor : tensors) parts.push_back(alone_in_sequence(tensor));
  return parts.empty() ? empty_sequence(builder, dtype) : joined(parts);
}

Array length_of(const Item& sequence) {
  return integer(sequence.shapes().builder(), sequence.shapes().size(0));
}

/// The tensors from `first` up to `end`, both of which are in range.
Item part_of(const Item& sequence, Array first, Array end) {
  Builder& builder = first.builder();
  if (sequence.list && first.type().value && end.type().value) {
    const auto skipped = static_cast<std::size_t>(first.type().scalar().value());
    return sequence_of(builder, sequence.pattern.dtype,
                       std::span(*sequence.list)
                           .first(static_cast<std::size_t>(end.type().scalar().value()))
                           .subspan(skipped));
  }
  const Array counts = sequence.shapes().apply(Op::absolute).reduce("product", {1});
  const auto offset = [&](Array position) {
    return where(iota(builder, counts.count()) < position, counts, 0).sum({0});
  };
  return {sequence.pattern,
          {sequence.elements().between(0, offset(first), offset(end)),
           sequence.shapes().between(0, first, end)}};
}

/// Where each tensor's elements start and end, as rows of two.
Array element_ranges(Array shapes) {
  const Array counts = shapes.apply(Op::absolute).reduce("product", {1});
  const Array ends = counts.apply(Op::scan);
  return stack({ends - counts, ends}, 1);
}

/// In a loop, this takes a time that does not depend on the sequence's length.
Item tensor_at(const Item& sequence, Array position) {
  const Size length = sequence.shapes().size(0);
  position = position.scalar().cast(DType::int64);
  if (sequence.list && position.type().value) {
    const double index = checked_indices(position, length).type().scalar().value();
    return sequence.list->at(static_cast<std::size_t>(index));
  }
  const auto& layouts = sequence.pattern.layouts;
  if (layouts.size() == 1 && std::ranges::count(layouts.begin()->second, -1) == 0) {
    Shape stacked = ir::to_shape(layouts.begin()->second);
    stacked.insert(stacked.begin(), length);
    return sequence.elements().reshape(stacked).gather(position);
  }
  const Array range = hoisted(sequence.shapes(), element_ranges).gather(position);
  return unpack(sequence.pattern, sequence.elements().between(0, range.at(0, 0), range.at(0, 1)),
                sequence.shapes().gather(position));
}

Items make_empty(Builder& builder, const Context& node) {
  return {empty_sequence(builder, element_type(node.integer("dtype", 1)))};
}

Items construct(Builder& /*builder*/, const Context& node) {
  Items parts{alone_in_sequence(node.item(0))};
  for (std::size_t i = 1; i < node.input_count(); ++i)
    parts.push_back(alone_in_sequence(node.item(i)));
  return {joined(parts)};
}

Items insert(Builder& builder, const Context& node) {
  const Item sequence = sequence_input(node, 0);
  const Item added = alone_in_sequence(node.item(1));
  if (!node.has_input(2)) return {joined({sequence, added})};
  const Array length = length_of(sequence);
  const Array given = node.input(2).scalar().cast(DType::int64);
  // The end is a position too, which a negative one cannot name.
  const Array position =
      checked_indices(select(given < 0, given - 1, given), sequence.shapes().size(0) + 1);
  return {joined({part_of(sequence, integer(builder, 0), position), added,
                  part_of(sequence, position, length)})};
}

Items erase(Builder& builder, const Context& node) {
  const Item sequence = sequence_input(node, 0);
  const Array position = checked_indices(
      node.optional_input(1).value_or(integer(builder, -1)).scalar(), sequence.shapes().size(0));
  return {joined({part_of(sequence, integer(builder, 0), position),
                  part_of(sequence, position + 1, length_of(sequence))})};
}

Items at(Builder& /*builder*/, const Context& node) {
  return {tensor_at(sequence_input(node, 0), node.input(1))};
}

Values length(Builder& /*builder*/, const Context& node) {
  return {length_of(sequence_input(node, 0))};
}

/// A sequence of what `make` gives for each number below `count`; several, if it gives several.
Items collect(Array count, std::size_t sequences,
              const std::function<Items(Builder&, Array number)>& make) {
  return loop(count, {}, Items(sequences, empty_sequence(count.builder(), DType::float32)),
              [&](BodyBuilder& inner, Array number, const Items& states) {
                const Items made = make(inner, number);
                require(made.size() == sequences, "its body gives {} outputs, not {}", made.size(),
                        sequences);
                Round round;
                for (std::size_t i = 0; i < sequences; ++i)
                  round.states.push_back(joined({states[i], alone_in_sequence(made[i])}));
                return round;
              });
}

Items split_to_sequence(Builder& builder, const Context& node) {
  constexpr std::int64_t most_unrolled = 1024;
  const Array x = node.input(0);
  const std::int64_t axis = node.axis(x, 0);
  const Array split = node.optional_input(1).value_or(integer(builder, 1)).cast(DType::int64);
  const Array lengths = split.rank() > 0
                            ? split
                            : split.broadcast(iota((split + (x.size(axis) - 1)) / split).shape());
  const Array ends = lengths.apply(Op::scan);
  const bool keeps_axis = node.flag("keepdims", true);
  if (const std::optional<Size> total = lengths.sum({0}).type().sizes()[0];
      total && split.rank() > 0) {
    require(may_equal(*total, x.size(axis)), "the parts add up to {}, but the axis has size {}",
            total->to_string(), x.size(axis).to_string());
  }
  const auto piece = [&](Builder& within, Array number) -> Items {
    const auto inner = [&](Array array) { return seen_from(within, array).tensor(); };
    if (!node.has_input(1)) return {inner(x).gather(keeps_axis ? number.flat() : number, axis)};
    const Array end = inner(ends).gather(number);
    return {inner(x).between(axis, end - inner(lengths).gather(number), end)};
  };
  const Size count = lengths.count();
  if (!count.is_number() || count.number() > most_unrolled)
    return collect(integer(builder, count), 1, piece);
  Arrays pieces;
  for (std::int64_t number = 0; number < count.number(); ++number)
    pieces.push_back(piece(builder, integer(builder, number))[0].tensor());
  return {sequence_of(builder, x.dtype(), pieces)};
}

Values concat_from_sequence(Builder& builder, const Context& node) {
  const Item sequence = sequence_input(node, 0);
  const std::int64_t axis = node.integer("axis");
  if (sequence.list) return {(node.flag("new_axis") ? stack : concat)(*sequence.list, axis)};
  const auto piece = [&](const Item& from, Array position) {
    const Array tensor = tensor_at(from, position).tensor();
    return node.flag("new_axis") ? tensor.insert_axis(axis) : tensor;
  };
  const auto append = [&](BodyBuilder& inner, Array number, const Items& states) -> Round {
    return {{concat({states[0].tensor(), piece(inner.import(sequence), number + 1)}, axis)}};
  };
  return {loop(length_of(sequence) - 1, {}, {piece(sequence, integer(builder, 0))}, append)[0]
              .tensor()};
}

Items map(Builder& /*builder*/, const Context& node) {
  return collect(
      length_of(sequence_input(node, 0)), node.output_count(), [&](Builder& inner, Array number) {
        Items arguments;
        for (std::size_t i = 0; i < node.input_count(); ++i) {
          const Item input = seen_from(inner, node.item(i));
          arguments.push_back(input.pattern.is_sequence() ? tensor_at(input, number) : input);
        }
        return node.call("body", inner, arguments);
      });
}

Items make_optional(Builder& builder, const Context& node) {
  if (node.has_input(0)) node.dismiss({"type"});
  Pattern pattern = node.has_input(0) ? node.item(0).pattern : Pattern::of(node.get<Input>("type"));
  pattern.form = pattern.is_sequence() ? Form::optional_sequence : Form::optional_tensor;
  return {node.has_input(0) ? widen(node.item(0), pattern)
                            : Item(pattern, nothing(builder, pattern).parts)};
}

Values has_element(Builder& builder, const Context& node) {
  if (node.has_input(0) && node.item(0).pattern.is_optional()) return {node.item(0).present()};
  return {builder.scalar(node.has_input(0) ? 1 : 0, DType::boolean)};
}

Items get_element(Builder& /*builder*/, const Context& node) {
  const Item& item = node.item(0);
  if (!item.pattern.is_optional()) return {item};
  return branch(
      item.present(), [&](BodyBuilder& inner) -> Items { return {contents(inner.import(item))}; },
      [](BodyBuilder&) -> Items { fail("the optional is empty"); });
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"Optional", make_optional},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", at},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", make_empty},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SequenceMap", map},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace tenon::onnx
