#include <algorithm>
#include <cstring>

#include "base/elements.h"
#include "base/error.h"
#include "base/file_signatures.h"
#include "base/text.h"
#include "engine/engine_file.h"
#include "engine/engine_generated.h"
#include "engine/header.h"
#include "ir/primitives/control.h"

namespace tenon::engine {
namespace {

void check_signature(std::string_view file) {
  require(!file.empty(), "the engine is empty (0 bytes)");
  require(!file.starts_with("ftrt") && !file.starts_with("ptrt"),
          "this is a TensorRT plan, which only TensorRT can load; build an engine from the ONNX "
          "model with 'tenon build', or with Tenon's trtexec or builder");
  require(!file.starts_with('\x08'),
          "this looks like an ONNX model, not an engine; build it first");
  if (has_engine_signature(file)) return;
  if (const auto kind = foreign_kind(file)) fail("this is not a Tenon engine: it is {}", *kind);
  fail("this is not a Tenon engine, or its first bytes are damaged");
}

Header read_header(std::string_view file) {
  check_signature(file);
  require(file.size() >= sizeof(Header), "the engine is truncated: it has only {} bytes",
          file.size());
  Header header;
  std::memcpy(&header, file.data(), sizeof header);
  require(header.header_checksum == header.own_checksum(),
          "the engine's header is damaged: its checksum does not match");
  require(header.version >= 1 && header.version <= format_version,
          "the engine has format version {}, but this release of Tenon reads up to {}; upgrade "
          "Tenon or build the engine again",
          header.version, format_version);
  require(header.weights_offset <= file.size() &&
              header.weights_bytes <= file.size() - header.weights_offset,
          "the engine is truncated: it has {} of {} bytes", file.size(),
          header.weights_offset + header.weights_bytes);
  require(header.weights_offset + header.weights_bytes == file.size(),
          "the engine has {} stray bytes at its end",
          file.size() - header.weights_offset - header.weights_bytes);
  require(header.weights_offset >= sizeof(Header) &&
              header.weights_offset % section_alignment == 0 &&
              header.description_bytes <= header.weights_offset - sizeof(Header) &&
              header.description_bytes < FLATBUFFERS_MAX_BUFFER_SIZE,
          "the engine's header is inconsistent");
  require(header.description_checksum ==
              checksum(file.substr(sizeof(Header), header.weights_offset - sizeof(Header))),
          "the engine's graph is damaged: its checksum does not match");
  require(header.weights_checksum == checksum(file.substr(header.weights_offset)),
          "the engine's weights are damaged: their checksum does not match");
  return header;
}

/// Copies bytes, since the verifier does not check the alignment of a vector's elements.
Dims read_dims(const flatbuffers::Vector<std::int64_t>* list) {
  Dims dims(list != nullptr ? list->size() : 0);
  if (!dims.empty()) std::memcpy(dims.data(), list->Data(), dims.size() * sizeof(std::int64_t));
  return dims;
}

std::string read_text(const flatbuffers::String* text) {
  std::string value = text != nullptr ? text->str() : "";
  require(is_utf8(value), "the name {} is not UTF-8 text", quote(value));
  return value;
}

Metadata read_entries(const flatbuffers::Vector<flatbuffers::Offset<format::Entry>>* entries) {
  Metadata map;
  if (entries == nullptr) return map;
  for (const format::Entry* entry : *entries) map[entry->key()->str()] = entry->value()->str();
  return map;
}

DType read_dtype(int number) {
  const std::optional<DType> dtype = dtype_from_number(number);
  if (!dtype) fail("the element type {} is unknown", number);
  return *dtype;
}

ir::Body read_graph(const format::Graph& stored, const Blob& file, const Header& header);

ir::Attribute read_attribute(const format::Attribute& attribute, const Blob& file,
                             const Header& header) {
  switch (attribute.kind()) {
    case format::AttributeKind::number: return attribute.number();
    case format::AttributeKind::real: return attribute.real();
    case format::AttributeKind::text: return read_text(attribute.text());
    case format::AttributeKind::numbers: return read_dims(attribute.numbers());
    case format::AttributeKind::body:
      require(attribute.body() != nullptr, "a body is missing");
      return read_graph(*attribute.body(), file, header);
  }
  fail("an attribute is of an unknown kind");
}

void read_inputs(const format::Graph& stored, ir::Graph& graph) {
  ir::Shape symbols;
  for (const flatbuffers::String* name : *stored.symbols())
    symbols.push_back(ir::Size::fresh(read_text(name)));
  for (const format::Input* input : *stored.inputs()) {
    ir::Shape shape;
    for (const std::int64_t size : read_dims(input->shape())) {
      require(size >= -std::ssize(symbols), "an input has a size that is not defined");
      shape.push_back(size >= 0 ? size : symbols[-size - 1]);
    }
    graph.add_input(read_text(input->name()), read_dtype(input->dtype()), shape);
  }
}

Tensor read_constant(const format::Constant& constant, const Blob& file, const Header& header) {
  const std::uint64_t offset = constant.offset();
  require(offset <= header.weights_bytes && offset % weight_alignment == 0,
          "a weight has the bad offset {}", offset);
  Tensor tensor(read_dtype(constant.dtype()), read_dims(constant.shape()),
                file.view().data() + header.weights_offset + offset, file.memory);
  require(tensor.bytes() <= header.weights_bytes - offset,
          "a weight reaches past the end of the file");
  return tensor;
}

void read_nodes(const format::Graph& stored, const Blob& file, const Header& header,
                ir::Graph& graph) {
  ir::Origins all_origins;
  for (const format::Origin* origin : *stored.origins())
    all_origins.push_back(std::make_shared<const ir::Origin>(
        ir::Origin{read_text(origin->name()), read_text(origin->op_type())}));
  for (const format::Node* node : *stored.nodes()) {
    ir::Attributes attributes;
    for (const format::Attribute* attribute : *node->attributes())
      attributes.set(read_text(attribute->name()), read_attribute(*attribute, file, header));
    ir::Values inputs;
    for (const std::uint32_t id : *node->inputs()) inputs.push_back({id});
    ir::Origins origins;
    for (const std::uint32_t number : *node->origins()) {
      require(number < all_origins.size(), "a node has an origin that is not defined");
      origins.push_back(all_origins[number]);
    }
    with_context([&] { return describe(origins); },
                 [&] {
                   const ir::Op op = ir::parse_op(read_text(node->primitive()));
                   require(op != ir::Op::insert, "an engine cannot hold the primitive insert");
                   graph.add_node(op, attributes, inputs, origins);
                 });
  }
}

ir::Body read_graph(const format::Graph& stored, const Blob& file, const Header& header) {
  ir::Graph graph;
  read_inputs(stored, graph);
  for (const format::Constant* constant : *stored.constants())
    graph.add_constant(read_constant(*constant, file, header));
  read_nodes(stored, file, header, graph);
  for (const format::Output* output : *stored.outputs())
    graph.add_output(read_text(output->name()), {output->value()});
  return std::make_shared<const ir::Graph>(std::move(graph));
}

std::map<std::string, Form> read_forms(const format::Engine& stored) {
  std::map<std::string, Form> forms;
  if (stored.forms() == nullptr) return forms;
  for (const format::PortForm* port : *stored.forms()) {
    require(port->form() >= 0 && port->form() <= static_cast<int>(Form::part),
            "an input or output is of the unknown form {}", port->form());
    forms[read_text(port->name())] = static_cast<Form>(port->form());
  }
  return forms;
}

std::shared_ptr<const Source> read_source(const format::Source& stored, const Blob& file,
                                          const Header& header) {
  Source source;
  source.model.assign(reinterpret_cast<const char*>(stored.model()->Data()),
                      stored.model()->size());
  for (const format::Constant* constant : *stored.tensors()) {
    source.tensors.push_back(read_constant(*constant, file, header));
    require(source.tensors.back().dtype() != DType::string, "a weight of the model holds strings");
  }
  for (const flatbuffers::String* name : *stored.keep_float32())
    source.keep_float32.push_back(name->str());
  for (const format::Range* range : *stored.ranges())
    source.ranges[range->tensor()->str()] = range->magnitude();
  return std::make_shared<const Source>(std::move(source));
}

Contents read_contents(const format::Engine& stored, const Blob& file, const Header& header) {
  Contents contents{read_text(stored.name()),
                    parse_precision(read_text(stored.precision())),
                    read_graph(*stored.graph(), file, header),
                    {}};
  for (const format::ShapeHint* hint : *stored.hints()) {
    contents.hints[read_text(hint->input())] = {read_dims(hint->least()), read_dims(hint->usual()),
                                                read_dims(hint->most())};
  }
  contents.metadata = read_entries(stored.metadata());
  contents.tuning = read_entries(stored.tuning());
  contents.state = read_entries(stored.state());
  contents.capacity = stored.capacity();
  contents.file = file.memory;
  contents.forms = read_forms(stored);
  if (stored.source() != nullptr) contents.source = read_source(*stored.source(), file, header);
  ir::verify(*contents.graph);
  if (stored.general_graph() != nullptr) {
    contents.general_graph = read_graph(*stored.general_graph(), file, header);
    ir::verify(*contents.general_graph);
    require(have_same_ports(*contents.graph, *contents.general_graph),
            "its two graphs differ in their inputs or outputs");
  }
  if (stored.axis_names() != nullptr) {
    for (const format::AxisNames* port : *stored.axis_names()) {
      std::vector<std::string>& names = contents.axis_names[read_text(port->output())];
      for (const flatbuffers::String* name : *port->names()) names.push_back(read_text(name));
    }
  }
  check_hints(*contents.graph, contents.hints);
  return contents;
}

}  // namespace

bool has_engine_signature(std::string_view bytes) {
  return !bytes.empty() && signature.starts_with(bytes.substr(0, signature.size()));
}

Contents read_engine(const Blob& file) {
  const Header header = read_header(file.view());
  const auto* description =
      reinterpret_cast<const std::uint8_t*>(file.view().data()) + sizeof(Header);
  constexpr flatbuffers::uoffset_t most_depth =
      4 * ir::max_nesting;  // A body is three tables deep.
  flatbuffers::Verifier verifier(description, header.description_bytes, most_depth,
                                 static_cast<flatbuffers::uoffset_t>(header.description_bytes));
  require(format::VerifyEngineBuffer(verifier), "the engine's graph is malformed");
  return with_context([] { return "the engine is not valid"; },
                      [&] { return read_contents(*format::GetEngine(description), file, header); });
}

}  // namespace tenon::engine
