#include "runtime/cost.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

namespace tenon::runtime {
namespace {

double elements_in(const Sizing& sizing, ir::Value value) {
  return static_cast<double>(sizing.count(value));
}

double last_size(const Sizing& sizing, ir::Value value) {
  const ir::Shape& shape = sizing.type(value).shape;
  return shape.empty() ? 1 : static_cast<double>(shape.back().number());
}

/// The elements of its first operand that one result of a convolution or pool is made from.
double window_size(const Sizing& sizing, const ir::Node& node) {
  if (node.op == ir::Op::convolution)
    return elements_in(sizing, node.inputs[1]) / std::max(1.0, last_size(sizing, node.output()));
  double taps = 1;
  for (const std::int64_t size : node.attributes.integers("taps"))
    taps *= static_cast<double>(size);
  return taps;
}

/// Which of its first two operands a node writes into the other, whose rest stays where it is.
std::optional<std::size_t> part_written(const ir::Node& node) {
  if (node.op == ir::Op::insert) return 0;
  if (node.op == ir::Op::update) return 1;
  return std::nullopt;
}

/// How many elements of an operand a node must read for `wanted` of its results. A gather of a few
/// rows does not read the whole table.
double elements_read(const Sizing& sizing, const ir::Node& node, std::size_t operand,
                     double wanted) {
  constexpr double corners = 4;
  const double all = elements_in(sizing, node.inputs[operand]);
  if (const auto part = part_written(node); part && operand == 1 - *part) return 0;
  if (operand > 0 && !ir::is_elementwise(node.op)) return all;
  if (node.op == ir::Op::pool) return wanted * window_size(sizing, node);
  if (node.op == ir::Op::convolution) {
    // The filters of a group share what they read.
    const double groups =
        last_size(sizing, node.inputs[0]) / std::max(1.0, last_size(sizing, node.inputs[1]));
    const double positions = wanted / std::max(1.0, last_size(sizing, node.output()));
    return positions * groups * window_size(sizing, node);
  }
  switch (ir::category_of(node.op)) {
    case ir::Category::elementwise:
    case ir::Category::movement: return wanted;
    case ir::Category::window: return corners * wanted;
    default: return all;
  }
}

double bytes_written(const Sizing& sizing, const ir::Node& node) {
  if (const auto part = part_written(node))
    return static_cast<double>(sizing.bytes(node.inputs[*part]));
  double bytes = 0;
  for (const ir::Value output : node.outputs) bytes += static_cast<double>(sizing.bytes(output));
  return bytes;
}

double attention_arithmetic(const Sizing& sizing, const ir::Node& node) {
  const auto keys = static_cast<double>(sizing.dims(node.inputs[1])[1]);
  const auto queries = static_cast<double>(sizing.dims(node.inputs[0])[1]);
  const auto reach = [&](std::string_view side) {
    return node.attributes.has(side) ? static_cast<double>(node.attributes.integer(side)) : keys;
  };
  // The queries are taken to be the last of the keys, and the middle one to be typical.
  const double position = std::max(0.0, keys - (queries + 1) / 2);
  const double seen =
      std::min(position, reach("behind")) + std::min(keys - position, 1 + reach("ahead"));
  return 2 * seen * (elements_in(sizing, node.inputs[0]) + elements_in(sizing, node.output()));
}

/// Each step of each sequence is multiplied by all the hidden state's weights.
double recurrent_arithmetic(const Sizing& sizing, const ir::Node& node) {
  return 2 * elements_in(sizing, node.inputs[0]) * last_size(sizing, node.inputs[1]);
}

/// A fast transform takes 5 log2(length) operations for each complex result.
double fourier_arithmetic(const Sizing& sizing, const ir::Node& node) {
  const Dims shape = sizing.dims(node.output());
  const double bins = std::max(1.0, static_cast<double>(shape[2]));
  return 2.5 * elements_in(sizing, node.output()) * std::log2(bins);
}

/// A multiplication and an addition count as two, and any other function as one.
double arithmetic_of(const Sizing& sizing, const ir::Node& node) {
  const double results = elements_in(sizing, node.outputs.front());
  if (node.op == ir::Op::attention) return attention_arithmetic(sizing, node);
  if (node.op == ir::Op::recurrent) return recurrent_arithmetic(sizing, node);
  if (node.op == ir::Op::fourier) return fourier_arithmetic(sizing, node);
  if (node.op == ir::Op::convolution) return 2 * results * window_size(sizing, node);
  if (node.op == ir::Op::pool) return results * window_size(sizing, node);
  switch (ir::category_of(node.op)) {
    case ir::Category::product: return 2 * results * last_size(sizing, node.inputs[0]);
    case ir::Category::reduction: return elements_in(sizing, node.inputs[0]);
    case ir::Category::elementwise:
    case ir::Category::window: return results;
    default: return 0;
  }
}

/// A radix sort moves what it keeps once for each byte of a key.
double passes_of(const Sizing& sizing, const ir::Node& node) {
  if (node.op != ir::Op::sort && node.op != ir::Op::top_k) return 1;
  const double kept =
      elements_in(sizing, node.output()) / std::max(1.0, elements_in(sizing, node.inputs[0]));
  return 1 + kept * static_cast<double>(size_of(sizing.type(node.inputs[0]).dtype) - 1);
}

bool is_same_work(const Step& first, const Step& second) {
  return first.operations == second.operations && first.nodes == second.nodes &&
         std::ranges::equal(first.outputs, second.outputs, {}, &TensorInfo::name,
                            &TensorInfo::name);
}

}  // namespace

void count_cost(Step& step, const Sizing& sizing, std::span<const ir::Node* const> nodes) {
  // Going backwards, this has what later nodes need of each value. At the end, those are in memory.
  std::map<std::uint32_t, double> needed;
  double passes = 1;
  step.arithmetic = step.bytes = 0;
  for (std::size_t index = nodes.size(); index-- > 0;) {
    const ir::Node& node = *nodes[index];
    const auto readers = needed.extract(node.outputs.front().id);
    const double wanted = readers ? readers.mapped() : elements_in(sizing, node.outputs.front());
    if (node.attributes.flag("seldom")) continue;
    if (!readers) step.bytes += bytes_written(sizing, node);
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (ir::use_of(node.op, operand) != ir::Use::data) continue;
      double& count = needed[node.inputs[operand].id];
      count = std::min(count + elements_read(sizing, node, operand, wanted),
                       elements_in(sizing, node.inputs[operand]));
    }
    step.arithmetic += arithmetic_of(sizing, node);
    passes = std::max(passes, passes_of(sizing, node));
  }
  for (const auto& [id, count] : needed)
    step.bytes += count * static_cast<double>(size_of(sizing.type({id}).dtype));
  step.bytes *= passes;
}

void add_round(std::vector<Step>& total, std::vector<Step> round) {
  auto next = total.begin();
  for (Step& step : round) {
    const auto same =
        std::find_if(next, total.end(), [&](const Step& each) { return is_same_work(each, step); });
    if (same == total.end()) {
      next = total.insert(next, std::move(step)) + 1;
      continue;
    }
    same->milliseconds += step.milliseconds;
    same->bytes += step.bytes;
    same->arithmetic += step.arithmetic;
    same->floor_milliseconds += step.floor_milliseconds;
    same->rounds += step.rounds;
    next = same + 1;
  }
}

}  // namespace tenon::runtime
