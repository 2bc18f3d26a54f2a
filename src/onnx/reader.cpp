#include "onnx/reader.h"

#include <algorithm>

#include "base/text.h"
#include "onnx/impostor.h"
#include "onnx/tensor_reader.h"
#include "onnx/wire.h"

namespace tenon::onnx {
namespace {

using Path = std::optional<std::string>;

NamedTensor read_tensor_field(Message& message, const Path& path) {
  const protozero::data_view view = message.get_view();
  return read_tensor({view.data(), view.size()}, path);
}

/// The value of an attribute that holds none: writers may leave out zeros and empty lists.
Attribute default_of_kind(std::int64_t kind) {
  switch (kind) {
    case 1: return 0.0F;
    case 2: return std::int64_t{0};
    case 3: return std::string();
    case 6: return std::vector<float>();
    case 7: return Dims();
    default: return {};
  }
}

void read_attribute(Message message, const Path& path, Node& node) {
  std::string name;
  Attribute value;
  std::int64_t kind = 0;
  Dims integers;
  std::vector<float> reals;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): name = message.get_string(); break;
      case float_field(2): value = message.get_float(); break;
      case varint_field(3): value = message.get_int64(); break;
      case bytes_field(4): value = message.get_string(); break;
      case bytes_field(5): value = read_tensor_field(message, path).tensor; break;
      case float_field(7):
      case bytes_field(7): append_reals(message, reals); break;
      case varint_field(8):
      case bytes_field(8): append_integers(message, integers); break;
      case varint_field(20): kind = message.get_int64(); break;
      default: message.skip();
    }
  }
  if (!integers.empty()) value = std::move(integers);
  if (!reals.empty()) value = std::move(reals);
  node.attributes[name] =
      std::holds_alternative<std::monostate>(value) ? default_of_kind(kind) : std::move(value);
}

Node read_node(Message message, const Path& path) {
  Node node;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): node.inputs.push_back(message.get_string()); break;
      case bytes_field(2): node.outputs.push_back(message.get_string()); break;
      case bytes_field(3): node.name = message.get_string(); break;
      case bytes_field(4): node.op_type = message.get_string(); break;
      case bytes_field(5): read_attribute(message.get_message(), path, node); break;
      case bytes_field(7): node.domain = message.get_string(); break;
      default: message.skip();
    }
  }
  if (node.domain == "ai.onnx") node.domain.clear();
  return node;
}

/// The last occurrence of a length-delimited field.
std::optional<Message> find_field(Message message, std::uint32_t number) {
  std::optional<Message> found;
  while (message.next(number, protozero::pbf_wire_type::length_delimited))
    found = message.get_message();
  return found;
}

std::string text_field(Message message, std::uint32_t number) {
  return message.next(number, protozero::pbf_wire_type::length_delimited) ? message.get_string()
                                                                          : "";
}

std::int64_t integer_field(Message message, std::uint32_t number, std::int64_t otherwise) {
  return message.next(number, protozero::pbf_wire_type::varint) ? message.get_int64() : otherwise;
}

Input read_input(const Message& message) {
  Input input{text_field(message, 1), {}, {}, {}};
  with_context(
      [&] { return "input " + quote(input.name); },
      [&] {
        const std::optional<Message> type =
            find_field(find_field(message, 2).value_or(Message()), 1);
        if (!type) fail("only tensors are supported, not sequences, maps or optionals");
        input.dtype = element_type(integer_field(*type, 1, 0));
        std::optional<Message> shape = find_field(*type, 2);
        if (!shape) return;
        input.shape.emplace();
        while (shape->next(1, protozero::pbf_wire_type::length_delimited)) {
          const Message dimension = shape->get_message();
          input.shape->push_back(std::max<std::int64_t>(integer_field(dimension, 1, -1), -1));
          input.labels.push_back(text_field(dimension, 2));
        }
      });
  return input;
}

void read_graph(Message message, const Path& path, Model& model) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): model.nodes.push_back(read_node(message.get_message(), path)); break;
      case bytes_field(2): model.name = message.get_string(); break;
      case bytes_field(5): {
        NamedTensor weight = read_tensor_field(message, path);
        model.weights[weight.name] = std::move(weight.tensor);
        break;
      }
      case bytes_field(11): model.inputs.push_back(read_input(message.get_message())); break;
      case bytes_field(12): model.outputs.push_back(text_field(message.get_message(), 1)); break;
      case bytes_field(15): fail("sparse initializers are not supported");
      default: message.skip();
    }
  }
  // Old exporters list their weights among the inputs.
  std::erase_if(model.inputs,
                [&](const Input& input) { return model.weights.contains(input.name); });
}

std::optional<std::int64_t> default_opset(Message message) {
  std::optional<std::int64_t> version;
  while (message.next(8, protozero::pbf_wire_type::length_delimited)) {
    const Message entry = message.get_message();
    const std::string domain = text_field(entry, 1);
    if (domain.empty() || domain == "ai.onnx") version = integer_field(entry, 2, 0);
  }
  return version;
}

}  // namespace

Model read_model(std::string_view bytes, const Path& path) {
  refuse_impostor(bytes);
  return translating_wire_errors([&] {
    const Message message(bytes.data(), bytes.size());
    const std::optional<Message> graph = find_field(message, 7);
    if (!graph) fail("this is not an ONNX model, or it is incomplete: it holds no graph");
    Model model;
    read_graph(*graph, path, model);
    const std::optional<std::int64_t> opset = default_opset(message);
    require(opset || std::ranges::none_of(model.nodes, &std::string::empty, &Node::domain),
            "the model does not say which opset it uses: the file may be truncated");
    model.opset = opset.value_or(newest_opset);
    return model;
  });
}

}  // namespace tenon::onnx
