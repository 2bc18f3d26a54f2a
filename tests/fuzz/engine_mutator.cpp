// Changes an engine's graph and weights, and writes a well-formed file around them.
#include <cstring>
#include <optional>

#include "base/checked.h"
#include "engine/header.h"
#include "engine_objects/engine_generated.h"
#include "fuzz/dice.h"
#include "fuzz/exercise.h"
#include "ir/primitive.h"

namespace tenon::testing {
namespace {

using namespace engine::format;
using engine::Header;

class Mutator {
 public:
  explicit Mutator(unsigned seed) : dice_(seed) {}

  std::optional<std::string> mutate(std::string_view file) {
    Header header;
    if (file.size() < sizeof header) return std::nullopt;
    std::memcpy(&header, file.data(), sizeof header);
    const auto* description = reinterpret_cast<const std::uint8_t*>(file.data()) + sizeof header;
    flatbuffers::Verifier verifier(description, file.size() - sizeof header);
    if (header.weights_offset > file.size() || !VerifyEngineBuffer(verifier)) return std::nullopt;
    const std::unique_ptr<EngineT> engine(GetEngine(description)->UnPack());
    weights_ = file.substr(header.weights_offset);
    do change(*engine->graph);
    while (dice_.one_in(3));
    flatbuffers::FlatBufferBuilder buffer;
    buffer.Finish(engine::format::Engine::Pack(buffer, engine.get()));
    header.description_bytes = buffer.GetSize();
    header.weights_offset = round_up(sizeof header + buffer.GetSize(), engine::section_alignment);
    header.weights_bytes = weights_.size();
    std::string result(header.bytes());
    result += view_of(buffer.GetBufferPointer(), buffer.GetSize());
    result.resize(header.weights_offset);
    return result + weights_;
  }

 private:
  void change(GraphT& graph) {
    const std::size_t values =
        graph.inputs.size() + graph.constants.size() + graph.nodes.size() + 1;
    const std::size_t part = dice_.below(10);
    if (part < 2 && !graph.inputs.empty()) return change_tensor(*dice_.pick(graph.inputs));
    if (part < 3 && !graph.constants.empty()) return change_tensor(*dice_.pick(graph.constants));
    if (part < 5 && !graph.constants.empty()) return change_element(*dice_.pick(graph.constants));
    if (part < 6 && !graph.outputs.empty()) dice_.pick(graph.outputs)->value = dice_.below(values);
    if (part >= 6 && !graph.nodes.empty())
      change(*dice_.pick(graph.nodes), *dice_.pick(graph.nodes), values);
  }

  template <class Table>
  void change_tensor(Table& tensor) {
    if (dice_.one_in(3))
      tensor.dtype = static_cast<int>(dice_.below(29));
    else
      change(tensor.shape);
  }

  void change_element(const ConstantT& constant) {
    const std::int64_t integer = dice_.integer(0);
    const float real = dice_.real();
    const bool is_real = constant.dtype == static_cast<int>(DType::float32);
    const std::size_t width = constant.dtype == static_cast<int>(DType::int64) ? 8 : 4;
    const std::size_t at = constant.offset + dice_.below(dice_.one_in(2) ? 1 : 8) * width;
    if (at < weights_.size() && width <= weights_.size() - at)
      std::memcpy(&weights_[at], is_real ? static_cast<const void*>(&real) : &integer, width);
  }

  void change(Dims& list) {
    if (list.empty()) return list.push_back(dice_.integer(0));
    if (dice_.one_in(3)) return dice_.rearrange(list);
    std::int64_t& number = dice_.pick(list);
    number = dice_.integer(number);
  }

  void change(NodeT& node, const NodeT& other, std::size_t values) {
    const std::size_t part = dice_.below(10);
    if (part < 5 && !node.attributes.empty()) return change(*dice_.pick(node.attributes));
    if (part < 6 && !other.attributes.empty())
      return node.attributes.push_back(std::make_unique<AttributeT>(*dice_.pick(other.attributes)));
    if (part < 7) return dice_.rearrange(node.inputs);
    if (part < 9 && !node.inputs.empty())
      dice_.pick(node.inputs) = dice_.below(values);
    else
      node.primitive = ir::primitive(static_cast<ir::Op>(dice_.below(primitives))).name;
  }

  void change(AttributeT& attribute) {
    if (attribute.body != nullptr) return change(*attribute.body);
    if (attribute.kind == AttributeKind::numbers) return change(attribute.numbers);
    attribute.number = dice_.integer(attribute.number);
    attribute.real = dice_.real();
    if (attribute.kind == AttributeKind::text) attribute.text = dice_.pick(words);
  }

  static constexpr std::size_t primitives = static_cast<std::size_t>(ir::Op::custom) + 1;
  static constexpr auto words =
      std::to_array<const char*>({"float32",    "float16",       "bfloat16",   "float64",
                                  "int64",      "int8",          "uint64",     "bool",
                                  "string",     "int4",          "sum",        "mean",
                                  "product",    "maximum",       "minimum",    "padded_mean",
                                  "add",        "multiply",      "replace",    "constant",
                                  "reflect",    "edge",          "wrap",       "explicit",
                                  "same_upper", "same_lower",    "nearest",    "linear",
                                  "cubic",      "align_corners", "asymmetric", "tf_crop_and_resize",
                                  "ceil",       "decode",        "encode",     "format",
                                  "parse",      "order",         "split",      "concatenate"});

  Dice dice_;
  std::string weights_;
};

}  // namespace
}  // namespace tenon::testing

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  using namespace tenon::testing;
  const auto result = seed % 8 == 0 ? std::nullopt : Mutator(seed).mutate(view_of(data, size));
  if (!result || result->size() > most) return LLVMFuzzerMutate(data, size, most);
  return result->copy(reinterpret_cast<char*>(data), most);
}
