#include "runtime/control/bodies.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace tenon::runtime {

void bind_checked(Runner& body, std::size_t index, const Operand& operand) {
  const ir::Shape& declared = body.graph().shape(body.graph().inputs()[index].value);
  if (!std::ranges::equal(declared, *operand.shape, ir::may_equal))
    fail("its body takes the shape {}, but is given {}", to_string(declared),
         tenon::to_string(*operand.shape));
  body.bind_input(index, operand);
}

void Outputs::fill(Runner& body, Workspace& workspace, std::vector<Step>* profile,
                   const Control::Targets& elsewhere) {
  const auto destination = [&](std::size_t index, const Dims& shape, std::size_t bytes) {
    shapes_[index] = shape;
    void* const address = elsewhere ? elsewhere(index, shape, bytes) : nullptr;
    return operands[index] = address != nullptr
                                 ? workspace.local(address, &shapes_[index], bytes)
                                 : workspace.reserve(buffers_[index], &shapes_[index], bytes);
  };
  body.run(std::cref(destination), profile);
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i].known = body.known_output(i);
}

bool HostInputs::load(const HostGraph& graph, std::span<const Operand> operands,
                      Workspace& workspace) {
  next_key_.clear();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!graph.reads(i)) continue;
    next_key_.resize(next_key_.size() + operands[i].bytes);
    workspace.read(operands[i], next_key_.data() + next_key_.size() - operands[i].bytes);
  }
  for (const Operand& operand : operands) {
    next_key_.append(reinterpret_cast<const char*>(operand.shape->data()),
                     operand.shape->size() * sizeof(std::int64_t));
  }
  if (key_ == next_key_) return false;
  key_.reset();
  types.clear();
  std::string_view elements = next_key_;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    types.push_back({graph.dtype(i), ir::to_shape(*operands[i].shape)});
    if (!graph.reads(i)) continue;
    const Tensor tensor(graph.dtype(i), *operands[i].shape);
    elements.remove_prefix(elements.copy(tensor.data<char>(), tensor.bytes()));
    types.back() = ir::Type::of(tensor);
  }
  key_ = next_key_;
  return true;
}

bool Decision::is_possible(std::span<const Operand> inputs) const {
  const std::span<const Operand> own = inputs.last(graph_.inputs().size());
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (graph_.reads(i) && own[i].data == nullptr) return false;
  }
  return true;
}

const std::vector<Tensor>& Decision::make(std::span<const Operand> inputs, Workspace& workspace) {
  std::vector<Tensor> last = std::exchange(results_, {});
  const bool is_new = inputs_.load(graph_, inputs.last(graph_.inputs().size()), workspace);
  return results_ = is_new || last.empty() ? graph_.evaluate(inputs_.types) : std::move(last);
}

}  // namespace tenon::runtime
