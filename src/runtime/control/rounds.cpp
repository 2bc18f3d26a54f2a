#include "runtime/control/rounds.h"

#include <algorithm>

#include "base/elements.h"

namespace tenon::runtime {
namespace {

constexpr std::int64_t number_pitch = port_alignment / sizeof(std::int64_t);

const Dims& no_axes() {
  static const Dims none;
  return none;
}

}  // namespace

void NumberTable::cover(Workspace& workspace, std::int64_t first, std::int64_t count) {
  if (first == first_ && count <= count_) return;
  workspace.refuse_capture();
  Dims numbers(count * number_pitch);
  for (std::int64_t i = 0; i < count; ++i) numbers[i * number_pitch] = first + i;
  count_ = 0;
  workspace.make_usable({numbers.data(), nullptr, numbers.size() * sizeof(std::int64_t)}, buffer_);
  first_ = first;
  count_ = count;
}

Operand NumberTable::at(Workspace& workspace, std::int64_t number) {
  Operand operand = workspace.reserve(buffer_, &no_axes(), sizeof number);
  operand.data = static_cast<const std::int64_t*>(operand.data) + (number - first_) * number_pitch;
  return operand;
}

bool RoundGraph::load(std::span<const Operand> operands, Workspace& workspace) {
  static constexpr std::int64_t any_round = 0;
  std::vector<Operand> own;
  for (const ir::Value input : graph_.inputs()) {
    const std::size_t number = form_.input_number(input);
    own.push_back(number > 0 ? operands[number]
                             : Operand{&any_round, &no_axes(), sizeof any_round, false, true});
  }
  return inputs_.load(graph_, own, workspace);
}

void RoundGraph::set(std::size_t input, const Tensor& value) {
  const auto found = std::ranges::find(graph_.inputs(), form_.original->inputs()[input].value);
  if (found != graph_.inputs().end())
    inputs_.types[found - graph_.inputs().begin()] = ir::Type::of(value);
}

std::vector<Tensor> RoundGraph::evaluate(std::int64_t round) {
  set(0, make_tensor(DType::int64, {}, Dims{round}));
  return graph_.evaluate(inputs_.types);
}

void RoundCounter::load(std::span<const Operand> operands, Workspace& workspace) {
  if (!course_.load(operands, workspace)) return;
  counted_ = 0;
  has_ended_ = false;
}

std::int64_t RoundCounter::count_up_to(std::int64_t most) {
  for (; counted_ < most && !has_ended_; ++counted_) {
    const std::vector<Tensor> results = course_.evaluate(counted_);
    for (std::size_t i = 0; i < form_.counters.size(); ++i)
      course_.set(1 + form_.counters[i], results[1 + i]);
    has_ended_ = !holds(results[0]);
  }
  return std::min(counted_, most);
}

}  // namespace tenon::runtime
