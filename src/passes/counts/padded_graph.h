// A graph in the making whose counted axes are padded to their upper bounds.
#pragma once

#include <map>
#include <optional>

#include "passes/rewriter.h"

namespace tenon::passes {

/// A size that only the device knows.
struct CountedSize {
  Size capacity;
  /// An int64 scalar.
  Value count;
};

/// What stands for a value of the old graph.
struct Padded {
  Value value;
  /// The axis of which only the first `count` positions are real. The others hold anything.
  std::optional<std::int64_t> axis = {};
  Value count = {};
  /// Whether it is shape arithmetic on a count, which the device now does.
  bool is_counted = false;
};

class PaddedGraph : public ir::Builder {
 public:
  explicit PaddedGraph(const Graph& old);

  const Graph& old() const { return old_; }
  const Padded& operator[](Value old);
  void set(Value old, const Padded& padded) { padded_[old.id] = padded; }

  /// The old value at its true shape. If it is padded or counted, the host must wait for a count.
  Value exact(Value old);
  /// The result of an old `sizes` node, worked out on the device.
  Value counted_sizes(const Node& sizes);
  /// Nothing, unless the old size rises with the counts in it.
  std::optional<CountedSize> extent_of(const Size& old);
  /// Whether there is a count in it. One whose axis has no value yet is taken to be.
  bool is_counted(const Size& old) const;
  /// An old size that has no count in it.
  Size plain(const Size& old) { return exact_size(old); }

  /// `x` with `fill` in its padding.
  Value masked(const Padded& x, Value fill);
  /// 0, 1, ..., size - 1
  Value iota(const Size& size);
  Value integer(const Size& size) { return sizes({size}, {}); }

 private:
  struct Term;

  Size symbol_for(Value count);
  Size exact_size(const Size& old);
  Term term_at(Value old, std::int64_t axis);
  std::vector<Term> evaluate(const Dims& program, const std::vector<Term>& operands);

  const Graph& old_;
  std::vector<std::optional<Padded>> padded_;
  std::map<std::uint32_t, Value> exact_;
};

/// An old node on padded operands, if there is a rule for it. `node` has one result.
std::optional<Padded> pad_node(PaddedGraph& graph, const Node& node);

/// A size's program, and for each symbol that it reads, where that is found in `graph`.
struct SizeSources {
  SizeSources(const Graph& graph, const Size& size);

  Dims program;
  std::vector<ir::SymbolSource> sources;
};

}  // namespace tenon::passes
