#include "cuda/step_context.h"

#include <algorithm>

#include "ir/quantized.h"
#include "passes/narrowing/positions.h"

namespace tenon::cuda {
namespace {

std::optional<passes::Strided> unpacked_view(const StepContext& step, std::size_t operand) {
  const ir::Node& node = step.anchor();
  if (node.op != ir::Op::packed_matmul || operand != 1) return std::nullopt;
  const ir::Shape& bytes = step.graph().shape(node.inputs[1]);
  const ir::Size depth = bytes[1] * (8 / node.attributes.integer("bits"));
  return passes::Strided{0, {bytes[0], depth}, {depth, 1}};
}

// Shallow products make angles and coordinates, and gain nothing from tensor cores.
bool may_round_to_tf32(const ir::Graph& graph, const ir::Node& product, Precision precision) {
  return precision == Precision::tf32 && !passes::is_shallow_product(graph, product);
}

}  // namespace

bool has_tensor_cores(const ir::Graph& graph, const ir::Node& product,
                      const Architecture& architecture, Precision precision) {
  // prepare() has widened those that the GPU cannot take.
  if (ir::is_quantized_product(product)) return true;
  switch (graph.dtype(product.inputs[0])) {
    case DType::float16: return architecture.has(Architecture::float16_mma);
    case DType::bfloat16: return architecture.has(Architecture::bfloat16_mma);
    case DType::float32:
      return may_round_to_tf32(graph, product, precision) &&
             architecture.has(Architecture::tf32_mma);
    default: return false;
  }
}

bool StepContext::allows_tf32() const {
  return may_round_to_tf32(graph(), anchor(), store.precision);
}

bool StepContext::has_tensor_cores() const {
  return cuda::has_tensor_cores(graph(), anchor(), gpu().architecture, store.precision);
}

Word StepContext::address(ir::Value value) {
  const runtime::Location location = memory.locate(value);
  if (!location.known) return {location.offset, location.slot, value};
  if (!graph().is_constant(*location.known))
    return upload(sizing.type(*location.known).value.value());
  return weights(*location.known, {}, [](const Tensor& tensor) { return tensor; });
}

Word StepContext::weights(ir::Value constant, const std::string& form,
                          const std::function<Tensor(const Tensor&)>& make) {
  const Tensor& tensor = graph().type(constant).value.value();
  return Word::address(uploads.emplace_back(store.context->weights(tensor, form, make)).get());
}

Word StepContext::scratch(std::size_t bytes) {
  const Word start{memory.arena_bytes() + scratch_bytes, 0};
  scratch_bytes += memory.room_for(bytes);
  scratch_blocks.push_back(bytes);
  return start;
}

const passes::Strided& StepContext::symbolic_view(std::size_t operand) const {
  return once_for_all_shapes(operand, [&]() -> passes::Strided {
    if (const auto unpacked = unpacked_view(*this, operand)) return *unpacked;
    return passes::resolve(group.views[operand],
                           [&](ir::Value value) -> const ir::Type& { return graph().type(value); })
        .value();
  });
}

const passes::Strided& StepContext::view(std::size_t operand) const {
  return once(operand, [&]() -> passes::Strided {
    if (const auto unpacked = unpacked_view(*this, operand)) return *unpacked;
    return passes::resolve(group.views[operand],
                           [&](ir::Value value) -> const ir::Type& { return sizing.type(value); })
        .value();
  });
}

Word StepContext::view_address(std::size_t operand) {
  const ir::Value base = group.views[operand].base;
  return address(base) + view(operand).offset.number() * size_of(graph().dtype(base));
}

bool StepContext::is_vectorizable(std::size_t operand, int width) const {
  return once(width * group.views.size() + operand, [&]() -> bool {
    const passes::Strided& strided = view(operand);
    for (std::size_t axis = 0; axis + 1 < strided.shape.size(); ++axis) {
      if (strided.shape[axis] != 1 && !strided.strides[axis].is_multiple_of(width)) return false;
    }
    return width == 1 ||
           (strided.strides.back() == 1 && strided.shape.back().is_multiple_of(width) &&
            strided.offset.is_multiple_of(width));
  });
}

bool StepContext::needs_wide_indices() const {
  return once(0, [&]() -> bool {
    // Half the range is left for tiles and windows that reach past the end, and for copies, which
    // count an element of 8 bytes twice.
    const auto is_large = [&](ir::Value value) { return sizing.count(value) >= 1'000'000'000; };
    // Packed weights are counted by the weight, and a byte may hold two.
    if (group.anchor != nullptr && anchor().op == ir::Op::packed_matmul &&
        sizing.count(anchor().inputs[1]) >= 500'000'000)
      return true;
    return std::ranges::any_of(group.inputs, is_large) ||
           std::ranges::any_of(group.nodes,
                               [&](const ir::Node* node) { return is_large(node->output()); });
  });
}

Launch StepContext::launch(const std::string& variant, const std::function<Kernel()>& generate,
                           const LaunchShape& shape) {
  require(shape.grid[0] <= std::numeric_limits<std::int32_t>::max() && shape.grid[1] <= 65535,
          "the tensors are too large for one kernel");
  const ProgramStore::Key key{group.output().id, variant + (needs_wide_indices() ? " wide" : "")};
  std::unique_lock lock(store.mutex);
  auto found = store.kernels.find(key);
  if (found == store.kernels.end()) {
    Kernel made = generate();
    made.module = store.modules.try_emplace(made.module->entry, made.module).first->second;
    found = store.kernels.emplace(key, std::move(made)).first;
  }
  const Kernel& kernel = found->second;
  lock.unlock();
  Launch result{kernel.module, shape};
  result.words.reserve(kernel.arguments.size());
  for (const Argument& argument : kernel.arguments) result.words.push_back(argument(*this));
  return result;
}

}  // namespace tenon::cuda
