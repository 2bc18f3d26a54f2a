// Making every tensor an output would undo fusion and 16-bit storage, and with them most faults.
// So the model is cut after some node, which leaves all before the cut as it is in the engine, and
// bisection finds the cut at which the failure appears. That cut then loses all the nodes that it
// can, and takes their results from the reference.
#include "api/check/locate.h"

#include <fmt/core.h>

#include <algorithm>

#include "api/check/search.h"
#include "base/elements.h"
#include "base/log.h"
#include "base/text.h"

namespace tenon::checking {
namespace {

constexpr int most_questions = 48;
constexpr std::string_view phase = "locating the fault";

/// A tensor with finite elements that float16 cannot hold.
struct Excess {
  std::string tensor;
  double magnitude;
};

/// The least of them, because the largest tend to be masks, which are kept in float32.
std::optional<Excess> excess_among(const Dissection& dissection,
                                   const std::vector<std::string>& tensors) {
  std::optional<Excess> least;
  for (const std::string& name : tensors) {
    const Tensor* value = dissection.value_of(name);
    if (value == nullptr || value->dtype() != DType::float32) continue;
    const double magnitude = largest_magnitude(*value);
    if (magnitude > largest_finite(DType::float16) && (!least || magnitude < least->magnitude))
      least = {name, magnitude};
  }
  return least;
}

class Locator {
 public:
  explicit Locator(const Failure& failure) : failure_(failure), dissection_(failure.dissection) {}

  std::optional<Culprit> run() {
    const std::size_t count = dissection_.nodes().size();
    if (count == 0 || !fails(items_between(0, count))) return std::nullopt;
    const std::size_t end =
        least_sufficient(count, [&](std::size_t some) { return fails(items_between(0, some)); });
    const Positions piece = shrink(end);
    const Deviation deviation = measure(piece, failure_.setting);
    const bool is_precision =
        failure_.setting.precision != Precision::fp32 &&
        measure(piece, {Precision::fp32, {}, failure_.setting.rounds}).error <= failure_.tolerance;
    // bfloat16 has fewer digits than float16, so it does better only where the range is the cause.
    const bool is_range =
        is_precision && failure_.setting.precision == Precision::fp16 &&
        measure(piece, {Precision::bf16, failure_.setting.keep_float32, failure_.setting.rounds})
                .error < deviation.error;
    report(failure_.progress, phase, questions_, questions_);
    Culprit culprit{dissection_.producer_of(deviation.tensor).value_or(piece.back()), piece, ""};
    if (!is_range || !blame_overflow(culprit))
      culprit.explanation = explain(culprit, deviation, is_precision);
    return culprit;
  }

 private:
  Deviation measure(const Positions& piece, const Setting& setting) {
    ++questions_;
    report(failure_.progress, phase, questions_, questions_ + 1);
    return failure_.bench.measure(dissection_.cut(piece), setting);
  }

  /// A piece that throws says nothing about wrong numbers, nor the other way round.
  bool fails(const Positions& piece) {
    const Deviation deviation = measure(piece, failure_.setting);
    return deviation.error > failure_.tolerance &&
           deviation.tensor.empty() == failure_.deviation.tensor.empty();
  }

  /// Most faults need only the last few nodes, and small pieces are quick to try.
  Positions shrink(std::size_t end) {
    std::size_t length = 1;
    while (length < end && !fails(items_between(end - length, end))) length *= 2;
    return small_sufficient_subset(
        items_between(end - std::min(length, end), end),
        [&](const Positions& piece) { return fails(piece); }, most_questions);
  }

  /// An output is never narrowed, so an overflow may show only after the node that it happens in.
  bool blame_overflow(Culprit& culprit) const {
    std::optional<Excess> excess;
    for (const std::size_t position : culprit.piece) {
      excess = excess_among(dissection_, dissection_.nodes()[position]->inputs);
      if (!excess) excess = excess_among(dissection_, dissection_.nodes()[position]->outputs);
      if (!excess) continue;
      culprit.position = position;
      break;
    }
    if (!excess) return false;
    bool is_result = false;
    for (auto earlier = excess; earlier;) {
      const std::optional<std::size_t> producer = dissection_.producer_of(earlier->tensor);
      if (!producer) break;
      excess = earlier;
      culprit.position = *producer;
      is_result = true;
      earlier = excess_among(dissection_, dissection_.nodes()[*producer]->inputs);
    }
    culprit.explanation = fmt::format(
        "The first to go wrong is {}, which overflows: its {} {} reaches {:.3g}, and float16 ends "
        "at {}.",
        dissection_.describe({culprit.position}), is_result ? "result" : "operand",
        quote(excess->tensor), excess->magnitude, largest_finite(DType::float16));
    return true;
  }

  std::string explain(const Culprit& culprit, const Deviation& deviation, bool is_precision) const {
    const std::string company =
        culprit.piece.size() == 1
            ? "It fails by itself, on the reference's inputs"
            : fmt::format(
                  "It fails only together with others, fused or adding up their errors: "
                  "the {} {}",
                  culprit.piece.size(), dissection_.describe(culprit.piece));
    const std::string cause =
        is_precision ? "In fp32 it is right, so the cause is the precision or a kernel for it."
                     : "That is so in fp32, so either a kernel is wrong or the arithmetic there is "
                       "ill-conditioned.";
    return fmt::format("The first to go wrong is {}: {}. {}. {}",
                       dissection_.describe({culprit.position}), deviation.text, company, cause);
  }

  const Failure& failure_;
  const Dissection& dissection_;
  std::size_t questions_ = 0;
};

}  // namespace

std::optional<Culprit> locate(const Failure& failure) { return Locator(failure).run(); }

Positions nodes_beyond_float16(const Dissection& dissection) {
  Positions positions;
  for (std::size_t position = 0; position < dissection.nodes().size(); ++position) {
    const onnx::Node& node = *dissection.nodes()[position];
    if (excess_among(dissection, node.inputs) || excess_among(dissection, node.outputs))
      positions.push_back(position);
  }
  return positions;
}

}  // namespace tenon::checking
