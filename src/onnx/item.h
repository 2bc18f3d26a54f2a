// The IR has only tensors of known rank. Sequences, optionals and tensors of unknown rank are
// packed into a few of those, in the way that tenon::Form describes, and so end with lowering.
#pragma once

#include <map>
#include <optional>

#include "onnx/array.h"
#include "onnx/model.h"

namespace tenon::onnx {

/// What is known of an item before it has a value.
struct Pattern {
  Form form = Form::tensor;
  DType dtype = DType::float32;
  /// For each rank that its tensors may have, their sizes, with -1 where those may differ.
  std::map<std::size_t, Dims> layouts;

  static Pattern of(const Input& declared);

  bool operator==(const Pattern&) const = default;
  bool is_sequence() const { return form == Form::sequence || form == Form::optional_sequence; }
  bool is_optional() const {
    return form == Form::optional_tensor || form == Form::optional_sequence;
  }
};

/// The narrowest pattern that fits both.
Pattern common_pattern(const Pattern& a, const Pattern& b);

/// Whatever a name in an ONNX graph can stand for.
struct Item {
  Item(Array tensor);  // NOLINT(google-explicit-constructor)
  Item(Pattern described, Arrays packed)
      : pattern(std::move(described)), parts(std::move(packed)) {}

  Array elements() const { return parts.at(0); }
  Array shapes() const { return parts.at(1); }
  Array present() const { return parts.at(2); }
  /// Throws unless it is a plain tensor.
  Array tensor() const;

  Pattern pattern;
  /// The tensor; or else the elements, the shapes and, for an optional, whether it is present.
  Arrays parts;
  /// A sequence's tensors, if their number is known. Those who use these leave the parts dead.
  std::optional<Arrays> list = {};
};

using Items = std::vector<Item>;

/// The same item, with a pattern that fits at least as much as its own.
Item widen(const Item& item, const Pattern& pattern);
/// A packed item with no tensors in it.
Item nothing(Builder& builder, const Pattern& pattern);
/// The one tensor that is packed into these; of any rank, unless there is only one layout.
Item unpack(const Pattern& pattern, Array elements, Array shapes);
/// An int64 scalar, for a tensor of any rank.
Array rank_of(const Item& item);

/// The names of the inputs or outputs that hold an item's parts.
std::vector<std::string> part_names(const std::string& name, const Pattern& pattern);

}  // namespace tenon::onnx
