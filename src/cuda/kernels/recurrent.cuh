// The cells of an RNN, GRU or LSTM, and the plainest kernel for them.
//
// The work goes in rounds. In each, every cell publishes one number, and the next round multiplies
// the weights by the vector of those. Round 0 publishes the initial state, and then each step takes
// `Problem::phases` rounds. A launch runs a range of rounds.
#pragma once

#include "scalar.cuh"

namespace tenon {

enum class CellKind { rnn, gru, lstm };

/// In the order of ir::GateActivation.
template <int Kind, class Element, class T>
TENON_INLINE T gate_activation(T x, T alpha, T beta) {
  // An exact division branches, which keeps a thread's gates from overlapping.
  if constexpr (Kind == 0 && is_half<Element>) return op::fast::sigmoid(x);
  if constexpr (Kind == 0) return op::sigmoid(x);
  if constexpr (Kind == 1) return op::tanh(x);
  if constexpr (Kind == 2) return op::relu(x);
  if constexpr (Kind == 3) return op::softplus(x);
  if constexpr (Kind == 4) return x / (1 + op::absolute(x));
  if constexpr (Kind == 5) return alpha * x + beta;
  if constexpr (Kind == 6) return x < 0 ? alpha * x : x;
  if constexpr (Kind == 7) return x > alpha ? x : T(0);
  if constexpr (Kind == 8) return alpha * op::tanh(beta * x);
  if constexpr (Kind == 9) return op::minimum(op::relu(alpha * x + beta), T(1));
  if constexpr (Kind == 10) return x < 0 ? alpha * op::expm1(x) : x;
}

template <class Problem>
struct Recurrence {
  using Element = typename Problem::Element;
  using Sum = Register<Element>;

  template <class Params>
  TENON_INLINE explicit Recurrence(const Params& p)
      : first_round(p.word[0]),
        end_round(p.word[1]),
        steps(p.word[2]),
        batch(p.word[3]),
        inputs(global<Element>(p.word[4])),
        weights(global<Element>(p.word[5])),
        extras(global<Sum>(p.word[6])),
        initial(global<Sum>(p.word[7])),
        lengths(global<typename Problem::Length>(p.word[8])),
        result(global<typename Problem::Result>(p.word[9])),
        published(global<Element>(p.word[10])),
        carried(global<Sum>(p.word[11])),
        counters(global<uint32>(p.word[12])),
        fault(Problem::fault(p)) {}

  /// The elements in one state.
  TENON_INLINE Index cells() const { return batch * Problem::directions * Problem::units; }
  TENON_INLINE Index rounds() const { return 1 + steps * Problem::phases; }

  Index first_round, end_round, steps, batch;
  const Element *inputs, *weights;
  const Sum *extras, *initial;
  const typename Problem::Length* lengths;
  typename Problem::Result* result;
  /// Scratch: the vectors of two rounds, the cells' states between launches, and grid barriers.
  Element* published;
  Sum* carried;
  uint32* counters;
  Fault fault;
};

/// One unit of one row of the batch, in one direction. One that lies outside the tensors touches no
/// memory, and publishes zeros.
template <class Problem>
class Cell {
  using Element = typename Problem::Element;
  using Sum = Register<Element>;
  using Layer = Recurrence<Problem>;
  static constexpr int gates = Problem::gates, units = Problem::units;
  static constexpr int states = Problem::kind == CellKind::lstm ? 2 : 1;

 public:
  TENON_INLINE void open(const Layer& layer, Index row, int direction, int unit) {
    exists_ = row < layer.batch && unit < units;
    direction_ = direction;
    const Index sequence = row * Problem::directions + direction;
    at_ = sequence * units + unit;
    input_at_ = sequence * gates * units + unit;
    if (!exists_) return;
    length_ = layer.steps;
    if constexpr (Problem::has_lengths) {
      const auto length = layer.lengths[row];
      if (length < 0 || length > layer.steps)
        layer.fault.raise();
      else
        length_ = Index(length);
    }
#pragma unroll
    for (int i = 0; i < Problem::extra_rows; ++i)
      extras_[i] = layer.extras[(direction * Problem::extra_rows + i) * units + unit];
    const Sum* from = layer.first_round == 0 ? layer.initial : layer.carried;
    hidden_ = from[at_];
    if (states == 2 || layer.first_round > 0) memory_ = from[layer.cells() + at_];
  }

  /// A GRU with two phases needs its last gate only in the second, and the others in the first.
  TENON_INLINE static bool needs(int gate, Index round) {
    return Problem::phases == 1 || (gate == gates - 1) == ((round & 1) == 0);
  }

  /// Starts to load what advance() needs in that round. A round is shorter than a wait for memory,
  /// so the next step's inputs are called for too.
  TENON_INLINE void fetch(const Layer& layer, Index round) {
    if (!exists_ || round >= layer.end_round) return;
    const auto at = [&](Index when) {
      return layer.inputs + time_of(layer, when) * layer.cells() * gates + input_at_;
    };
    const bool looks_ahead = at_ % 8 == 0 && round + Problem::phases < layer.rounds();
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
      if (!needs(gate, round)) continue;
      inputs_[gate] = at(round)[gate * units];
      if (looks_ahead) prefetch(at(round + Problem::phases) + gate * units);
    }
  }

  TENON_INLINE Sum hidden() const { return hidden_; }

  /// Takes the product of each gate's weights, and gives what the cell publishes. An idle cell
  /// works too, so that no branch lies between a thread's cells.
  TENON_INLINE Sum advance(const Layer& layer, Index round, const Lanes<Sum, gates>& sums) {
    const Sum hidden = hidden_, memory = memory_, published = step(round, sums);
    const bool is_idle = time_of(layer, round) >= length_;
    hidden_ = is_idle ? hidden : hidden_, memory_ = is_idle ? memory : memory_;
    return is_idle ? hidden : published;
  }

  /// Writes the result of a step that this round has ended.
  TENON_INLINE void record(const Layer& layer, Index round) const {
    if (!exists_ || round == 0 || round % Problem::phases != 0) return;
    const Index time = time_of(layer, round);
    write(layer, states + time, time < length_ ? hidden_ : Sum(0));
  }

  TENON_INLINE void close(const Layer& layer) const {
    if (!exists_) return;
    if (layer.end_round < layer.rounds()) {
      layer.carried[at_] = hidden_;
      layer.carried[layer.cells() + at_] = memory_;
      return;
    }
    const bool is_empty = Problem::has_lengths && length_ == 0;
    write(layer, 0, is_empty ? Sum(0) : hidden_);
    if constexpr (states == 2) write(layer, 1, is_empty ? Sum(0) : memory_);
  }

 private:
  TENON_INLINE Sum step(Index round, const Lanes<Sum, gates>& sums) {
    const auto gate = [&](int which) { return unpack(inputs_[which]) + sums[which]; };
    if constexpr (Problem::kind == CellKind::rnn) {
      hidden_ = activate<0>(gate(0));
    } else if constexpr (Problem::kind == CellKind::lstm) {
      const auto peeping = [&](int which) {
        return activate<0>(Problem::extra_rows > 0 ? gate(which) + extras_[which] * memory_
                                                   : gate(which));
      };
      const Sum input = peeping(0);
      const Sum forget = Problem::input_forget ? 1 - input : peeping(2);
      memory_ = forget * memory_ + input * activate<1>(gate(3));
      hidden_ = peeping(1) * Problem::template activate<2>(direction_, memory_);
    } else if constexpr (Problem::phases == 1) {
      const Sum past = activate<0>(gate(1)) * (sums[2] + extras_[0]);
      blend(activate<0>(gate(0)), activate<1>(unpack(inputs_[2]) + past));
    } else if (needs(0, round)) {
      memory_ = activate<0>(gate(0));
      return activate<0>(gate(1)) * hidden_;
    } else {
      blend(memory_, activate<1>(gate(2)));
    }
    return hidden_;
  }

  /// A short row that runs backwards is idle at first.
  TENON_INLINE Index time_of(const Layer& layer, Index round) const {
    const Index step = over(round - 1, Problem::phases);
    return Problem::reverse || direction_ == 1 ? layer.steps - 1 - step : step;
  }

  template <int Which>
  TENON_INLINE Sum activate(Sum x) const {
    return Problem::template activate<Which>(direction_, Problem::clip(x));
  }

  TENON_INLINE void blend(Sum update, Sum candidate) {
    hidden_ = (1 - update) * candidate + update * hidden_;
  }

  TENON_INLINE void write(const Layer& layer, Index row, Sum value) const {
    layer.result[row * layer.cells() + at_] = pack<typename Problem::Result>(value);
  }

  bool exists_;
  int direction_;
  Index at_, input_at_, length_ = 0;
  Sum hidden_ = 0;
  /// An LSTM's cell state, or a GRU's update gate between its two phases.
  Sum memory_ = 0;
  Sum extras_[3] = {};
  Element inputs_[gates] = {};
};

/// One round, with a warp for each cell. It is the referee of the others.
template <class Problem, class Params>
TENON_INLINE void plain_recurrent(const Params& p) {
  using Element = typename Problem::Element;
  using Sum = Register<Element>;
  constexpr int units = Problem::units, gates = Problem::gates;
  wait_for_earlier_kernels();
  const Recurrence<Problem> layer(p);
  const Index at = Index(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  if (at >= layer.cells()) return;
  const Index round = layer.first_round, sequence = at / units;
  const int lane = threadIdx.x % 32, unit = at % units, direction = sequence % Problem::directions;
  const Element* vector = layer.published + (round + 1) % 2 * layer.cells() + sequence * units;
  const auto sums = each<Sum, gates>([&](int gate) {
    const Element* row =
        layer.weights + (Index(direction * gates + gate) * units + unit) * Problem::pitch;
    Sum sum = 0;
    for (int k = lane; round > 0 && k < units; k += 32) sum += unpack(row[k]) * unpack(vector[k]);
    for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
    return sum;
  });
  if (lane != 0) return;
  Cell<Problem> cell;
  cell.open(layer, sequence / Problem::directions, direction, unit);
  if (round > 0) cell.fetch(layer, round);
  layer.published[round % 2 * layer.cells() + at] =
      pack<Element>(round == 0 ? cell.hidden() : cell.advance(layer, round, sums));
  cell.record(layer, round);
  cell.close(layer);
}

}  // namespace tenon
