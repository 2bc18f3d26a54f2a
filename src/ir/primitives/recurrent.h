// recurrent(inputs, weights, extras, initial, [lengths]): an RNN, GRU or LSTM over all its steps.
//
//   inputs   [steps, batch, directions, gates, units]  each step's part in its gates, with biases
//   weights  [directions, gates, units, units]         the hidden state's part, with the depth last
//   extras   [directions, rows, units]                 an LSTM's three peepholes, or the bias that
//                                                      a GRU's reset gate scales, or no rows
//   initial  [states, batch, directions, units]        the hidden state, and an LSTM's cell state
//   lengths  [batch]                                   from 0 to the steps
//   result   [states + steps, batch, directions, units]
//
// The result is the last states, and then the hidden state after each step. That is zero past a
// row's length, and a row of length 0 has last states of zero. The attribute "cell" is "rnn", "gru"
// or "lstm", with gates in ONNX's order; "clip", "linear_before_reset" and "input_forget" are as in
// ONNX. The second direction runs backwards, and with "reverse" so does the first. The activations
// of all directions are "activation.0" and on, each with an "alpha.0" and "beta.0" if it needs
// them.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/primitive.h"

namespace tenon::ir {

/// One of the functions that ONNX allows in a recurrent layer.
struct GateActivation {
  enum Kind {
    sigmoid,
    tanh,
    relu,
    softplus,
    softsign,
    affine,
    leaky_relu,
    thresholded_relu,
    scaled_tanh,
    hard_sigmoid,
    elu,
  };
  static constexpr std::array<std::string_view, 11> names{
      "sigmoid",     "tanh",         "relu",       "softplus",
      "softsign",    "affine",       "leaky_relu", "thresholded_relu",
      "scaled_tanh", "hard_sigmoid", "elu"};

  Kind kind = sigmoid;
  double alpha = 0, beta = 0;

  double operator()(double x) const;
};

/// What a node's attributes and types say.
struct Recurrence {
  enum Cell { rnn, gru, lstm };
  enum Operand { inputs, weights, extras, initial, lengths };

  explicit Recurrence(const Call& call);

  int gates() const { return cell == lstm ? 4 : cell == gru ? 3 : 1; }
  int states() const { return cell == lstm ? 2 : 1; }
  int activations_per_direction() const { return cell + 1; }
  /// The products in a step. A GRU that resets its state before the candidate's product has two.
  int phases() const { return cell == gru && !linear_before_reset ? 2 : 1; }
  bool runs_backwards(std::int64_t direction) const { return reverse || direction == 1; }
  const GateActivation* activations_of(std::int64_t direction) const {
    return &activations[direction * activations_per_direction()];
  }

  Cell cell;
  bool reverse, linear_before_reset, input_forget, has_lengths;
  std::int64_t directions = 0, extra_rows = 0;
  std::optional<double> clip;
  std::vector<GateActivation> activations;
};

inline constexpr std::string_view bad_sequence_length =
    "a sequence's length is negative, or more than the number of steps";

}  // namespace tenon::ir
