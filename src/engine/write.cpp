#include <algorithm>
#include <unordered_map>

#include "base/checked.h"
#include "engine/engine_file.h"
#include "engine/engine_generated.h"
#include "engine/header.h"

namespace tenon::engine {
namespace {

template <class Table>
using Offset = flatbuffers::Offset<Table>;

/// The constants, in the order of the file. Several bodies may share one.
class Weights {
 public:
  const std::vector<Tensor>& tensors() const { return tensors_; }

  std::uint64_t offset_of(const Tensor& tensor) {
    const auto [entry, added] = offsets_.try_emplace({tensor.data(), tensor.bytes()}, bytes_);
    if (added) {
      bytes_ += round_up(tensor.bytes(), weight_alignment);
      tensors_.push_back(tensor);
    }
    return entry->second;
  }

 private:
  std::vector<Tensor> tensors_;
  std::map<std::pair<const void*, std::size_t>, std::uint64_t> offsets_;
  std::uint64_t bytes_ = 0;
};

class Describer {
 public:
  Describer(const ir::Graph& graph, flatbuffers::FlatBufferBuilder& buffer, Weights& weights)
      : graph_(graph), buffer_(buffer), weights_(weights), numbers_(graph.value_count()) {}

  std::string describe(const Contents& contents) {
    std::vector<Offset<format::ShapeHint>> hints;
    for (const auto& [input, range] : contents.hints) {
      hints.push_back(build<format::ShapeHint>(format::CreateShapeHint, text(input),
                                               list(range.min), list(range.opt), list(range.max)));
    }
    const auto graph = write_graph();
    const auto metadata = entries(contents.metadata);
    const auto tuning = entries(contents.tuning);
    std::vector<Offset<format::PortForm>> forms;
    for (const auto& [name, form] : contents.forms)
      forms.push_back(
          build<format::PortForm>(format::CreatePortForm, text(name), static_cast<int>(form)));
    const auto source = contents.source != nullptr ? write_source(*contents.source) : 0;
    const auto general = contents.general_graph != nullptr
                             ? Describer(*contents.general_graph, buffer_, weights_).write_graph()
                             : 0;
    std::vector<Offset<format::AxisNames>> axis_names;
    for (const auto& [output, names] : contents.axis_names)
      axis_names.push_back(build<format::AxisNames>(format::CreateAxisNames, text(output),
                                                    buffer_.CreateVectorOfStrings(names)));
    const auto state = contents.state.empty() ? 0 : entries(contents.state);
    buffer_.Finish(build<format::Engine>(format::CreateEngine, text(contents.name),
                                         text(name_of(contents.precision)), graph, list(hints),
                                         metadata, tuning, list(forms), source, general,
                                         list(axis_names), state, contents.capacity));
    return {reinterpret_cast<const char*>(buffer_.GetBufferPointer()), buffer_.GetSize()};
  }

 private:
  template <class Table, class Create, class... Fields>
  Offset<Table> build(Create create, Fields... fields) {
    return create(buffer_, fields...);
  }

  Offset<flatbuffers::String> text(std::string_view value) {
    return buffer_.CreateSharedString(value.data(), value.size());
  }

  template <class T>
  Offset<flatbuffers::Vector<T>> list(const std::vector<T>& values) {
    return buffer_.CreateVector(values);
  }

  Offset<flatbuffers::Vector<Offset<format::Entry>>> entries(const Metadata& map) {
    std::vector<Offset<format::Entry>> written;
    for (const auto& [key, value] : map)
      written.push_back(build<format::Entry>(format::CreateEntry, text(key), text(value)));
    return list(written);
  }

  Offset<format::Input> write_input(const ir::Port& port) {
    numbers_[port.value.id] = next_number_++;
    Dims shape;
    for (const ir::Size& size : graph_.shape(port.value)) {
      if (!size.is_number() && std::ranges::count(symbols_, size) == 0) symbols_.push_back(size);
      shape.push_back(size.is_number() ? size.number()
                                       : symbols_.begin() - std::ranges::find(symbols_, size) - 1);
    }
    return build<format::Input>(format::CreateInput, text(port.name),
                                static_cast<int>(graph_.dtype(port.value)), list(shape));
  }

  Offset<format::Constant> write_constant(const Tensor& tensor) {
    return build<format::Constant>(format::CreateConstant, static_cast<int>(tensor.dtype()),
                                   list(tensor.shape()), weights_.offset_of(tensor));
  }

  Offset<format::Source> write_source(const Source& source) {
    std::vector<Offset<format::Constant>> tensors;
    for (const Tensor& tensor : source.tensors) tensors.push_back(write_constant(tensor));
    std::vector<Offset<flatbuffers::String>> kept;
    for (const std::string& name : source.keep_float32) kept.push_back(text(name));
    std::vector<Offset<format::Range>> ranges;
    for (const auto& [name, magnitude] : source.ranges)
      ranges.push_back(build<format::Range>(format::CreateRange, text(name), magnitude));
    const auto model = buffer_.CreateVector(
        reinterpret_cast<const std::uint8_t*>(source.model.data()), source.model.size());
    return build<format::Source>(format::CreateSource, model, list(tensors), list(kept),
                                 list(ranges));
  }

  std::vector<Offset<format::Constant>> write_constants() {
    std::vector<Offset<format::Constant>> constants;
    for (std::uint32_t id = 0; id < graph_.value_count(); ++id) {
      const std::optional<Tensor>& value = graph_.type({id}).value;
      if (!value) continue;
      numbers_[id] = next_number_++;
      constants.push_back(write_constant(*value));
    }
    return constants;
  }

  Offset<format::Attribute> write_attribute(const std::string& name, const ir::Attribute& value) {
    const auto* number = std::get_if<std::int64_t>(&value);
    const auto* real = std::get_if<double>(&value);
    const auto* words = std::get_if<std::string>(&value);
    const auto* numbers = std::get_if<Dims>(&value);
    const auto* body = std::get_if<ir::Body>(&value);
    buffer_.ForceDefaults(real != nullptr);  // Or -0 would be left out, as equal to the default.
    const auto attribute = build<format::Attribute>(
        format::CreateAttribute, text(name), static_cast<format::AttributeKind>(value.index()),
        number != nullptr ? *number : 0, real != nullptr ? *real : 0,
        words != nullptr ? text(*words) : 0, numbers != nullptr ? list(*numbers) : 0,
        body != nullptr ? Describer(**body, buffer_, weights_).write_graph() : 0);
    buffer_.ForceDefaults(false);
    return attribute;
  }

  Offset<format::Node> write_node(const ir::Node& node) {
    std::vector<Offset<format::Attribute>> attributes;
    for (const auto& [name, value] : node.attributes.entries())
      attributes.push_back(write_attribute(name, value));
    std::vector<std::uint32_t> inputs;
    for (const ir::Value input : node.inputs) inputs.push_back(numbers_[input.id]);
    for (const ir::Value output : node.outputs) numbers_[output.id] = next_number_++;
    std::vector<std::uint32_t> origins;
    for (const auto& origin : node.origins) {
      const auto [entry, added] = origin_numbers_.try_emplace(origin.get(), origins_.size());
      if (added)
        origins_.push_back(
            build<format::Origin>(format::CreateOrigin, text(origin->name), text(origin->op_type)));
      origins.push_back(entry->second);
    }
    return build<format::Node>(format::CreateNode, text(ir::primitive(node.op).name),
                               list(attributes), list(inputs), list(origins));
  }

  Offset<format::Graph> write_graph() {
    std::vector<Offset<format::Input>> inputs;
    for (const ir::Port& port : graph_.inputs()) inputs.push_back(write_input(port));
    const auto constants = write_constants();
    std::vector<Offset<format::Node>> nodes;
    for (const ir::Node& node : graph_.nodes()) nodes.push_back(write_node(node));
    std::vector<Offset<format::Output>> outputs;
    for (const ir::Port& port : graph_.outputs())
      outputs.push_back(
          build<format::Output>(format::CreateOutput, text(port.name), numbers_[port.value.id]));
    std::vector<Offset<flatbuffers::String>> symbols;
    for (const ir::Size& symbol : symbols_) symbols.push_back(text(symbol.name()));
    return build<format::Graph>(format::CreateGraph, list(symbols), list(inputs), list(constants),
                                list(origins_), list(nodes), list(outputs));
  }

  const ir::Graph& graph_;
  flatbuffers::FlatBufferBuilder& buffer_;
  Weights& weights_;
  std::vector<std::uint32_t> numbers_;
  std::uint32_t next_number_ = 0;
  ir::Shape symbols_;
  std::vector<Offset<format::Origin>> origins_;
  std::unordered_map<const ir::Origin*, std::uint32_t> origin_numbers_;
};

void write_weights(const std::vector<Tensor>& weights, const ByteSink& sink) {
  const std::string zeros(weight_alignment, '\0');
  for (const Tensor& weight : weights) {
    sink({weight.data<char>(), weight.bytes()});
    sink({zeros.data(), round_up(weight.bytes(), weight_alignment) - weight.bytes()});
  }
}

}  // namespace

void write_engine(const Contents& contents, const ByteSink& sink) {
  flatbuffers::FlatBufferBuilder buffer;
  Weights constants;
  std::string description = Describer(*contents.graph, buffer, constants).describe(contents);
  Header header;
  std::ranges::copy(signature, header.signature.begin());
  header.version = format_version;
  header.description_bytes = description.size();
  header.weights_offset = round_up(sizeof(Header) + description.size(), section_alignment);
  description.resize(header.weights_offset - sizeof(Header));
  header.description_checksum = checksum(description);
  RunningChecksum weights;
  write_weights(constants.tensors(), [&](std::string_view bytes) {
    weights.add(bytes);
    header.weights_bytes += bytes.size();
  });
  header.weights_checksum = weights.value();
  header.header_checksum = header.own_checksum();
  sink(header.bytes());
  sink(description);
  write_weights(constants.tensors(), sink);
}

}  // namespace tenon::engine
