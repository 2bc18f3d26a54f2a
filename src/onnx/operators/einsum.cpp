// Einsum, as matrix products of one pair of operands at a time.
#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

/// Letters stand for themselves, and the axes of an ellipsis count back from -1.
using Labels = Dims;

struct Term {
  Array array;
  Labels labels;

  bool has(std::int64_t label) const { return std::ranges::count(labels, label) > 0; }
  std::int64_t axis_of(std::int64_t label) const {
    return std::ranges::find(labels, label) - labels.begin();
  }
};

Labels parse_labels(std::string_view text, std::int64_t rank) {
  const std::size_t dots = text.find("...");
  Labels labels;
  for (std::size_t i = 0; i < text.size(); i += i == dots ? 3 : 1) {
    require(i == dots || std::isalpha(static_cast<unsigned char>(text[i])) != 0,
            "the term {} is malformed", quote(text));
    if (i != dots) labels.push_back(text[i]);
    for (std::int64_t label = std::ssize(text) - 3 - rank; i == dots && label < 0; ++label)
      labels.push_back(label);
  }
  require(std::ssize(labels) == rank, "the term {} does not fit a tensor of rank {}", quote(text),
          rank);
  return labels;
}

/// With its axes in the order of `labels`, and of size 1 for those that it lacks.
Array arranged(const Term& term, const Labels& labels) {
  Dims order;
  Shape shape;
  for (const std::int64_t label : labels) {
    if (term.has(label)) order.push_back(term.axis_of(label));
    shape.push_back(term.has(label) ? term.array.size(order.back()) : 1);
  }
  return term.array.transpose(order).reshape(shape);
}

Term without_repeats(Term term) {
  for (std::int64_t second = std::ssize(term.labels); second-- > 0;) {
    const std::int64_t first = term.axis_of(term.labels[second]);
    if (first == second) continue;
    const Size size = term.array.size(first);
    const Array paired = term.array.move_axis(second, first + 1);
    Shape shape = paired.shape();
    shape.erase(shape.begin() + first + 1);
    shape[first] = size * size;
    term.array = paired.reshape(shape).gather(iota(paired.builder(), size) * (size + 1), first);
    term.labels.erase(term.labels.begin() + second);
  }
  return term;
}

Term summed(const Term& term, const std::function<bool(std::int64_t)>& is_needed) {
  Dims axes;
  Labels kept;
  for (const std::int64_t label : term.labels) {
    if (is_needed(label))
      kept.push_back(label);
    else
      axes.push_back(term.axis_of(label));
  }
  return {term.array.sum(axes), kept};
}

Labels joined(Labels a, const Labels& b, const Labels& c) {
  a.insert(a.end(), b.begin(), b.end());
  a.insert(a.end(), c.begin(), c.end());
  return a;
}

Term contract(const Term& left, const Term& right,
              const std::function<bool(std::int64_t)>& is_needed) {
  const Term a =
      summed(left, [&](std::int64_t label) { return is_needed(label) || right.has(label); });
  const Term b =
      summed(right, [&](std::int64_t label) { return is_needed(label) || left.has(label); });
  Labels batch;
  Labels rows;
  Labels columns;
  Labels depth;
  for (const std::int64_t label : a.labels)
    (!b.has(label) ? rows : is_needed(label) ? batch : depth).push_back(label);
  std::ranges::copy_if(b.labels, std::back_inserter(columns),
                       [&](std::int64_t label) { return !a.has(label); });
  Shape depths;
  for (const std::int64_t label : depth)
    depths.push_back(broadcast(a.array.size(a.axis_of(label)), b.array.size(b.axis_of(label))));
  Shape free_sizes;
  const auto matrices = [&](const Term& term, const Labels& own) {
    const Array array = arranged(term, joined(batch, own, depth));
    Shape full = array.shape();
    std::ranges::copy(depths, full.end() - std::ssize(depths));
    const auto sizes = std::span(full).subspan(batch.size(), own.size());
    free_sizes.insert(free_sizes.end(), sizes.begin(), sizes.end());
    Shape shape(full.begin(), full.begin() + std::ssize(batch));
    shape.insert(shape.end(), {ir::product(sizes), ir::product(depths)});
    return array.broadcast(full).reshape(shape);
  };
  const Array first = matrices(a, rows);
  const Array product = matmul(first, matrices(b, columns));
  free_sizes.insert(free_sizes.begin(), product.shape().begin(), product.shape().end() - 2);
  return {product.reshape(free_sizes), joined(batch, rows, columns)};
}

Labels output_labels(const std::optional<std::string>& given, const std::vector<Term>& terms) {
  std::map<std::int64_t, int> counts;
  for (const Term& term : terms) {
    for (const std::int64_t label : term.labels) ++counts[label];
  }
  Labels labels;
  for (const auto& [label, count] : counts) {
    if (label < 0 || (count == 1 && !given)) labels.push_back(label);
  }
  if (!given) return labels;
  labels = parse_labels(
      *given,
      std::ssize(*given) + (given->find("...") == std::string::npos ? 0 : std::ssize(labels) - 3));
  for (const std::int64_t label : labels)
    require(counts.erase(label) == 1,
            "the output {} repeats a letter, or has one that no input has", quote(*given));
  return labels;
}

Values einsum(Builder& /*builder*/, const Context& node) {
  std::string equation = node.get<std::string>("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string inputs = equation.substr(0, arrow) + ",";
  std::vector<Term> terms;
  for (std::size_t start = 0; start < inputs.size(); start = inputs.find(',', start) + 1) {
    const Array operand = node.input(terms.size());
    terms.push_back({operand, parse_labels(inputs.substr(start, inputs.find(',', start) - start),
                                           operand.rank())});
  }
  require(terms.size() == node.input_count(), "the equation has {} terms for {} inputs",
          terms.size(), node.input_count());
  const Labels output = output_labels(
      arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)), terms);
  std::size_t next = 1;
  const auto is_needed = [&](std::int64_t label) {
    return std::ranges::count(output, label) > 0 ||
           std::ranges::any_of(std::span(terms).subspan(next),
                               [&](const Term& term) { return term.has(label); });
  };
  Term result = without_repeats(terms[0]);
  while (next < terms.size()) result = contract(result, without_repeats(terms[next++]), is_needed);
  return {arranged(summed(result, is_needed), output)};
}

}  // namespace

Operators einsum_operators() {
  return {
      {"Einsum", einsum},
  };
}

}  // namespace tenon::onnx
