// Changes a model field by field, so that most results get past the wire format.
#include <cstring>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "fuzz/dice.h"
#include "fuzz/exercise.h"

namespace tenon::testing {
namespace {

using Wire = protozero::pbf_wire_type;

enum class Kind {
  plain,
  model,
  graph,
  node,
  attribute,
  tensor,
  sparse,
  port,
  type,
  holder,
  shape,
  dimension,
  function,
  opset
};

/// Which fields of ONNX's messages are messages.
Kind kind_of(Kind parent, std::uint32_t number) {
  using enum Kind;
  static const std::map<std::pair<Kind, std::uint32_t>, Kind> schema = {
      {{model, 7}, graph},        {{model, 8}, opset},     {{model, 25}, function},
      {{graph, 1}, node},         {{graph, 5}, tensor},    {{graph, 11}, port},
      {{graph, 12}, port},        {{graph, 15}, sparse},   {{node, 5}, attribute},
      {{attribute, 5}, tensor},   {{attribute, 6}, graph}, {{attribute, 14}, type},
      {{attribute, 22}, sparse},  {{sparse, 1}, tensor},   {{sparse, 2}, tensor},
      {{port, 2}, type},          {{type, 1}, holder},     {{holder, 2}, shape},
      {{shape, 1}, dimension},    {{function, 7}, node},   {{function, 9}, opset},
      {{function, 11}, attribute}};
  const auto found = schema.find({parent, number});
  return found != schema.end() ? found->second : plain;
}

struct Field {
  Kind parent = Kind::plain;
  std::uint32_t number = 0;
  Wire wire = Wire::length_delimited;
  std::uint64_t bits = 0;
  std::string bytes = {};
  Kind kind = Kind::plain;
  std::vector<Field> children = {};
};

std::vector<Field> parse(Kind kind, std::string_view bytes, int depth = 0) {
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
    Field& field = fields.emplace_back(Field{kind, reader.tag(), reader.wire_type()});
    if (field.wire == Wire::varint) field.bits = reader.get_uint64();
    if (field.wire == Wire::fixed32) field.bits = reader.get_fixed32();
    if (field.wire == Wire::fixed64) field.bits = reader.get_fixed64();
    if (field.wire != Wire::length_delimited) continue;
    field.bytes = reader.get_string();
    if (depth < 200) field.kind = kind_of(kind, field.number);
    if (field.kind != Kind::plain) field.children = parse(field.kind, field.bytes, depth + 1);
  }
  return fields;
}

std::string serialize(const std::vector<Field>& fields) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : fields) {
    if (field.wire == Wire::varint) writer.add_uint64(field.number, field.bits);
    if (field.wire == Wire::fixed32) writer.add_fixed32(field.number, field.bits);
    if (field.wire == Wire::fixed64) writer.add_fixed64(field.number, field.bits);
    if (field.wire == Wire::length_delimited)
      writer.add_string(field.number,
                        field.kind == Kind::plain ? field.bytes : serialize(field.children));
  }
  return bytes;
}

void list_fields(Field& field, std::vector<Field*>& all) {
  all.push_back(&field);
  for (Field& child : field.children) list_fields(child, all);
}

class Mutator {
 public:
  Mutator(std::string_view model, std::string_view donor, unsigned seed) : dice_(seed) {
    model_.children = parse(Kind::model, model);
    donor_.children = parse(Kind::model, donor);
  }

  std::string mutate() {
    do {
      std::vector<Field*> all;
      list_fields(model_, all);
      change(*dice_.pick(all));
    } while (dice_.one_in(3));
    return serialize(model_.children);
  }

 private:
  /// One of the donor's fields for which `test` holds.
  const Field* borrow(const std::function<bool(const Field&)>& test) {
    std::vector<Field*> all;
    list_fields(donor_, all);
    std::erase_if(all, [&](const Field* field) { return !test(*field); });
    return all.empty() ? nullptr : dice_.pick(all);
  }

  void change(Field& field) {
    if (field.kind != Kind::plain) return change_message(field);
    if (field.wire == Wire::varint)
      field.bits =
          dice_.one_in(8) ? dice_.below(29) : dice_.integer(static_cast<std::int64_t>(field.bits));
    if (field.wire == Wire::fixed32) field.bits = std::bit_cast<std::uint32_t>(dice_.real());
    if (field.wire != Wire::length_delimited) return;
    if (field.parent == Kind::tensor && field.number != 8) return change_element(field.bytes);
    if (field.parent == Kind::node && field.number == 4) {
      static const auto operators = supported_operators();
      const std::string& name = dice_.pick(dice_.pick(operators).second);
      field.bytes = name.substr(name.rfind('.') + 1);
      return;
    }
    // A node's input becomes any tensor, and other text becomes other text of its kind.
    const bool is_input = field.parent == Kind::node && field.number == 1;
    const Field* other = borrow([&](const Field& given) {
      return given.parent == field.parent &&
             (given.number == field.number || (is_input && given.number == 2));
    });
    field.bytes = other == nullptr || dice_.one_in(12) ? "" : other->bytes;
  }

  void change_message(Field& message) {
    if (dice_.one_in(2)) return dice_.rearrange(message.children);
    if (const Field* other =
            borrow([&](const Field& given) { return given.parent == message.kind; }))
      message.children.push_back(*other);
  }

  void change_element(std::string& bytes) {
    const std::int64_t integer = dice_.integer(0);
    const float real = dice_.real();
    const std::size_t width = bytes.size() % 8 == 0 && !dice_.one_in(4) ? 8 : 4;
    if (bytes.size() < width) return;
    std::memcpy(&bytes[dice_.below(bytes.size() / width) * width],
                width == 4 && dice_.one_in(2) ? static_cast<const void*>(&real) : &integer, width);
  }

  Dice dice_;
  Field model_{.kind = Kind::model};
  Field donor_{.kind = Kind::model};
};

/// 0 if a model is not well formed, or the result is too long.
std::size_t mutate(std::string_view model, std::string_view donor, unsigned seed, std::uint8_t* out,
                   std::size_t most) {
  try {
    const std::string result = Mutator(model, donor, seed).mutate();
    return result.size() <= most ? result.copy(reinterpret_cast<char*>(out), most) : 0;
  } catch (const protozero::exception&) {
    return 0;
  }
}

}  // namespace
}  // namespace tenon::testing

using tenon::testing::mutate, tenon::testing::view_of;

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  const std::size_t length =
      seed % 8 == 0 ? 0 : mutate(view_of(data, size), view_of(data, size), seed, data, most);
  return length > 0 ? length : LLVMFuzzerMutate(data, size, most);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second,
                                                 std::size_t second_size, std::uint8_t* out,
                                                 std::size_t most, unsigned seed) {
  return mutate(view_of(first, first_size), view_of(second, second_size), seed, out, most);
}
