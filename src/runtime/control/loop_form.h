// How a loop is run. The engine holds the body as the model has it; this takes out of it what the
// runtime does better itself.
#pragma once

#include <optional>

#include "runtime/host_graph.h"

namespace tenon::runtime {

struct LoopForm {
  explicit LoopForm(const ir::Node& loop);

  /// A result that each round adds to: a scan output, or a state to which the body only appends.
  struct Growing {
    /// Among the loop's results.
    std::size_t result;
    bool is_state;
    /// Whether a state of length 0 takes on the other sizes of its first part.
    bool may_be_placeholder = false;
    /// Whether the body depends on what a state holds so far, or on its length.
    bool is_seen = false;
  };

  /// As the engine holds it.
  ir::Body original;
  /// It takes the original's inputs, and then the results of `lookups`. It gives new values for the
  /// `replaced` states, then the next part of each that is `growing`, and then the condition if the
  /// loop `asks_device`. Any other state never changes.
  ir::Body body;
  std::vector<std::size_t> replaced;
  std::vector<Growing> growing;
  bool asks_device = false;
  bool reads_round = false;
  /// Whether nothing in the body needs the host in each round, as far as its graph tells.
  bool is_recordable = false;

  /// Sizes that the body looks up by the round's number, in tensors that the loop does not change.
  /// The host fetches those tensors once, and so need not wait in each round.
  std::optional<HostGraph> lookups;
  /// For a loop that goes on while a counter says so: the condition, and then the next values of
  /// the states in `counters`, on which it depends. The host can thus count the rounds ahead.
  std::optional<HostGraph> course;
  std::vector<std::size_t> counters;

  /// The position of one of the original's inputs.
  std::size_t input_number(ir::Value value) const;
};

}  // namespace tenon::runtime
