#include "cuda/codegen/kernel_writer.h"

#include <algorithm>
#include <bit>

#include "base/elements.h"
#include "base/hash.h"
#include "base/text.h"
#include "ir/quantized.h"

namespace tenon::cuda {

std::string storage_type(DType dtype) {
  if (is_compact(dtype)) return "uint8";
  if (dtype == DType::string) return "int64";
  return dtype == DType::boolean ? "boolean" : std::string(name_of(dtype));
}

std::string register_type(DType dtype) {
  if (is_compact(dtype)) return "uint8";
  if (dtype == DType::string) return "int64";
  return is_half(dtype) ? "float32" : std::string(name_of(dtype));
}

std::string literal(const Tensor& tensor) {
  if (is_compact(tensor.dtype())) return fmt::format("uint8({})", *tensor.data<std::uint8_t>());
  if (tensor.dtype() == DType::float64)
    return fmt::format("__longlong_as_double({:#x}ull)",
                       std::bit_cast<std::uint64_t>(*tensor.data<double>()));
  if (is_float(tensor.dtype()))
    return fmt::format("__uint_as_float({:#x}u)",
                       std::bit_cast<std::uint32_t>(elements_of<float>(tensor)[0]));
  return fmt::format("{}({:#x}ull)", register_type(tensor.dtype()),
                     elements_of<std::uint64_t>(tensor)[0]);
}

void KernelWriter::in_part(std::optional<std::size_t> part, const std::function<void()>& write) {
  part_ = part;
  write();
  part_.reset();
}

std::string KernelWriter::word(Argument argument) {
  require(arguments_.size() < most_words, "a kernel would need more than {} arguments", most_words);
  if (part_) {
    argument = [part = *part_, own = std::move(argument)](StepContext& whole) {
      return own(whole.parts[part]);
    };
  }
  arguments_.push_back(std::move(argument));
  return fmt::format("p.word[{}]", arguments_.size() - 1);
}

std::string KernelWriter::pointer(const std::string& type, Argument argument) {
  return fmt::format("global<{}>({})", type, word(std::move(argument)));
}

std::string KernelWriter::pointer(ir::Value value) {
  std::string& known = pointers_[value.id];
  if (known.empty())
    known = pointer(storage_type(graph().dtype(value)),
                    [value](StepContext& step) { return step.address(value); });
  return known;
}

std::string KernelWriter::size(const std::optional<ir::Size>& symbolic,
                               std::function<ir::Size(const StepContext&)> actual) {
  if (symbolic && symbolic->is_number()) return fmt::format("Index({})", symbolic->number());
  if (symbolic &&
      symbolic->all_symbols([&](auto id) { return std::ranges::count(fixed_, id) > 0; }))
    return fmt::format("Index({})", actual(step()).number());
  for (const auto& [known, text] : sizes_) {
    if (known == symbolic) return text;
  }
  std::string text = fmt::format("Index({})", word([actual = std::move(actual)](StepContext& step) {
                                   return Word::number(actual(step).number());
                                 }));
  if (symbolic) sizes_.emplace_back(*symbolic, text);
  return text;
}

std::string KernelWriter::scalar(ir::Value constant) {
  const Tensor& tensor = graph().type(constant).value.value();
  const bool quantizes = std::ranges::any_of(
      step().group.nodes, [](const ir::Node* node) { return ir::is_quantizing(*node); });
  if (!quantizes || register_type(tensor.dtype()) != "float32") return literal(tensor);
  const auto bits = std::bit_cast<std::uint32_t>(elements_of<float>(tensor)[0]);
  std::string& known = scalars_[constant.id];
  if (known.empty())
    known = fmt::format("__uint_as_float({})",
                        word([bits](StepContext&) { return Word::number(bits); }));
  return known;
}

std::string KernelWriter::dim(ir::Value value, std::int64_t axis) {
  return dims(value, axis, axis + 1);
}

std::string KernelWriter::dims(ir::Value value, std::int64_t first, std::int64_t end) {
  const auto span_of = [=](const ir::Shape& shape) {
    return ir::product(std::span(shape).subspan(first, end - first));
  };
  return size(span_of(graph().shape(value)),
              [=](const StepContext& step) { return span_of(step.sizing.type(value).shape); });
}

std::string KernelWriter::fault(const ir::Node& node, std::string_view what) {
  const int code =
      step().store.context->fault_code(fmt::format("{}: {}", describe(node.origins), what));
  const std::string flag = pointer("int", [](StepContext& step) { return step.fault_flag(); });
  return fmt::format("Fault{{{}, int({})}}", flag,
                     word([code](StepContext&) { return Word::number(code); }));
}

void KernelWriter::open_member(std::string_view type, std::string_view name,
                               std::string_view parameters) {
  open(fmt::format("TENON_INLINE static {} {}(const Params& p{}{})", type, name,
                   parameters.empty() ? "" : ", ", parameters));
}

void KernelWriter::member(std::string_view type, std::string_view name, std::string_view expression,
                          std::string_view parameters) {
  open_member(type, name, parameters);
  line("return {};", expression);
  close();
}

void KernelWriter::open(std::string_view head) {
  line("{} {{", head);
  scopes_.emplace_back();
}

void KernelWriter::close() {
  line("}}");
  scopes_.pop_back();
}

std::string KernelWriter::new_name() { return fmt::format("v{}", names_++); }

std::string KernelWriter::let(const std::string& expression) {
  if (expression.find(' ') == std::string::npos) return expression;
  if (const std::string* known = recall(expression)) return *known;
  std::string name = new_name();
  line("const Index {} = {};", name, expression);
  remember(expression, name);
  return name;
}

const std::string* KernelWriter::recall(const std::string& key) const {
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return &found->second;
  }
  return nullptr;
}

Kernel KernelWriter::finish(const Entry& entry) {
  std::string parameters;
  std::string passed;
  for (int map = 0; map < entry.tma_descriptors; ++map) {
    parameters += fmt::format(", const __grid_constant__ TmaDescriptor map{}", map);
    passed += fmt::format(", map{}", map);
  }
  const std::string settings =
      join(entry.settings, "", [](std::int64_t setting) { return fmt::format(", {}", setting); });
  const std::string prelude = fmt::format(
      "typedef {} Index;\n#include \"quantized.cuh\"\n#include \"pooling.cuh\"\n"
      "#include \"sampling.cuh\"\n#include \"{}\"\nusing namespace tenon;\n",
      whole_.needs_wide_indices() ? "long long" : "int", entry.header);
  const auto text_for = [&](const std::string& name) {
    return fmt::format(
        "namespace of_{0} {{\nstruct Params {{ LaunchOrder order; uint64 word[{1}]; }};\n"
        "struct Problem {{\n{2}}};\nextern \"C\" __global__ void __launch_bounds__({3}, {4}) "
        "{0}(const __grid_constant__ Params p{5}) {{\n"
        "tenon::{6}<Problem{7}>(p{8});\noutlast_wave(p);\n}}\n}}\n",
        name, arguments_.size(), text_, entry.threads, entry.blocks_per_sm, parameters,
        entry.function, settings, passed);
  };
  // Kernels that are compiled together need names of their own.
  const std::string name =
      fmt::format("tenon_{}_{:016x}", entry.function, checksum(prelude + text_for("")));
  return {std::make_shared<Module>(Module{{prelude, text_for(name)}, name}), std::move(arguments_)};
}

}  // namespace tenon::cuda
