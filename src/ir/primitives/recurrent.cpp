#include "ir/primitives/recurrent.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/elements.h"
#include "base/error.h"
#include "base/text.h"
#include "ir/primitives/families.h"

namespace tenon::ir {
namespace {

/// A NaN stays.
double clamped(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

GateActivation read_activation(const Attributes& attributes, std::int64_t index) {
  const std::string& name = attributes.text(fmt::format("activation.{}", index));
  const auto* found = std::ranges::find(GateActivation::names, name);
  require(found != GateActivation::names.end(), "the activation {} is not defined", quote(name));
  const auto parameter = [&](std::string_view which) {
    const std::string key = fmt::format("{}.{}", which, index);
    return attributes.has(key) ? attributes.real(key) : 0;
  };
  return {static_cast<GateActivation::Kind>(found - GateActivation::names.begin()),
          parameter("alpha"), parameter("beta")};
}

void check_recurrent_operand(const Type& type, DType dtype, const Shape& shape,
                             std::string_view role) {
  if (type.dtype != dtype || !std::ranges::equal(type.shape, shape, may_equal))
    fail("the {} must be {}, not {}", role, to_string(Type{dtype, shape}), to_string(type));
}

Types infer_recurrent(const Call& call) {
  const Recurrence form(call);
  const Type& inputs = call.input(Recurrence::inputs);
  require(is_float(inputs.dtype) && inputs.rank() == 5,
          "the gates' inputs must be floats with 5 axes");
  const Size& steps = inputs.shape[0];
  const Size& batch = inputs.shape[1];
  const Size& units = inputs.shape[4];
  const DType wide = is_half(inputs.dtype) ? DType::float32 : inputs.dtype;
  check_recurrent_operand(inputs, inputs.dtype,
                          {steps, batch, form.directions, form.gates(), units}, "gates' inputs");
  check_recurrent_operand(call.input(Recurrence::weights), inputs.dtype,
                          {form.directions, form.gates(), units, units}, "recurrent weights");
  const bool has_peepholes = form.cell == Recurrence::lstm && form.extra_rows > 0;
  const bool has_bias = form.cell == Recurrence::gru && form.linear_before_reset;
  check_recurrent_operand(call.input(Recurrence::extras), wide,
                          {form.directions, has_peepholes ? 3 : int{has_bias}, units},
                          "peepholes or biases");
  check_recurrent_operand(call.input(Recurrence::initial), wide,
                          {form.states(), batch, form.directions, units}, "initial states");
  if (form.has_lengths) {
    const Type& lengths = call.input(Recurrence::lengths);
    check_recurrent_operand(lengths, lengths.dtype == DType::int64 ? DType::int64 : DType::int32,
                            {batch}, "lengths");
  }
  const DType dtype = call.result_dtype(inputs.dtype);
  require(dtype == inputs.dtype || dtype == wide, "the result cannot be {}", name_of(dtype));
  return {{dtype, {steps + form.states(), batch, form.directions, units}}};
}

/// One row of the batch, in one direction.
struct ReferenceCells {
  const Recurrence& form;
  const GateActivation* activations;
  std::int64_t units;
  const double* weights;
  const double* extras;
  /// The hidden state, and then an LSTM's cell state.
  std::vector<double> states = {};

  double activate(int which, double x) const {
    return activations[which](form.clip ? clamped(x, -*form.clip, *form.clip) : x);
  }

  double feedback(const std::vector<double>& vector, int gate, std::int64_t unit) const {
    const double* row = weights + (gate * units + unit) * units;
    return std::inner_product(row, row + units, vector.begin(), 0.0);
  }

  void advance(const double* inputs) {
    const std::vector<double> before = states;
    const auto gate = [&](int which, std::int64_t unit) {
      return inputs[which * units + unit] + feedback(before, which, unit);
    };
    std::vector<double> reset(units);
    for (std::int64_t i = 0; form.cell == Recurrence::gru && i < units; ++i)
      reset[i] = activate(0, gate(1, i)) * (form.linear_before_reset ? 1 : before[i]);
    for (std::int64_t i = 0; i < units; ++i) {
      if (form.cell == Recurrence::rnn) {
        states[i] = activate(0, gate(0, i));
      } else if (form.cell == Recurrence::gru) {
        const double past = form.linear_before_reset
                                ? reset[i] * (feedback(before, 2, i) + extras[i])
                                : feedback(reset, 2, i);
        const double update = activate(0, gate(0, i));
        states[i] = (1 - update) * activate(1, inputs[2 * units + i] + past) + update * before[i];
      } else {
        double& memory = states[units + i];
        const auto peeping = [&](int which) {
          const double seen = form.extra_rows > 0 ? extras[which * units + i] * memory : 0;
          return activate(0, gate(which, i) + seen);
        };
        const double input = peeping(0);
        const double forget = form.input_forget ? 1 - input : peeping(2);
        memory = forget * memory + input * activate(1, gate(3, i));
        states[i] = peeping(1) * activations[2](memory);
      }
    }
  }
};

void evaluate_recurrent(const Call& call, Results results) {
  const Recurrence form(call);
  const Dims shape = call.input(Recurrence::inputs).dims();
  const std::int64_t steps = shape[0], sequences = shape[1] * form.directions, units = shape[4];
  const std::vector<double> inputs = elements_of<double>(call.tensor(Recurrence::inputs));
  const std::vector<double> weights = elements_of<double>(call.tensor(Recurrence::weights));
  const std::vector<double> extras = elements_of<double>(call.tensor(Recurrence::extras));
  const std::vector<double> initial = elements_of<double>(call.tensor(Recurrence::initial));
  const Dims lengths = form.has_lengths
                           ? elements_of<std::int64_t>(call.tensor(Recurrence::lengths))
                           : Dims(shape[1], steps);
  std::vector<double> result(results[0].size());
  for (std::int64_t sequence = 0; sequence < sequences; ++sequence) {
    const std::int64_t direction = sequence % form.directions;
    const std::int64_t length = lengths[sequence / form.directions];
    require(length >= 0 && length <= steps, "{}", bad_sequence_length);
    if (form.has_lengths && length == 0) continue;
    const auto row = [&](std::int64_t index) { return (index * sequences + sequence) * units; };
    ReferenceCells cells{form, form.activations_of(direction), units,
                         &weights[direction * form.gates() * units * units],
                         extras.data() + direction * form.extra_rows * units};
    for (int state = 0; state < form.states(); ++state)
      std::copy_n(&initial[row(state)], units, std::back_inserter(cells.states));
    for (std::int64_t step = 0; step < length; ++step) {
      const std::int64_t time = form.runs_backwards(direction) ? length - 1 - step : step;
      cells.advance(&inputs[row(time) * form.gates()]);
      std::copy_n(cells.states.begin(), units, &result[row(form.states() + time)]);
    }
    for (int state = 0; state < form.states(); ++state)
      std::copy_n(&cells.states[state * units], units, &result[row(state)]);
  }
  store_elements(result, results[0]);
}

}  // namespace

double GateActivation::operator()(double x) const {
  switch (kind) {
    case sigmoid: return 1 / (1 + std::exp(-x));
    case tanh: return std::tanh(x);
    case relu: return x < 0 ? 0 : x;
    case softplus: return (x < 0 ? 0 : x) + std::log1p(std::exp(-std::fabs(x)));
    case softsign: return x / (1 + std::fabs(x));
    case affine: return alpha * x + beta;
    case leaky_relu: return x < 0 ? alpha * x : x;
    case thresholded_relu: return x > alpha ? x : 0;
    case scaled_tanh: return alpha * std::tanh(beta * x);
    case hard_sigmoid: return clamped(alpha * x + beta, 0, 1);
    default: return x < 0 ? alpha * std::expm1(x) : x;
  }
}

Recurrence::Recurrence(const Call& call)
    : cell(call.attributes.choice<Cell>("cell", {"rnn", "gru", "lstm"})),
      reverse(call.attributes.flag("reverse")),
      linear_before_reset(call.attributes.flag("linear_before_reset")),
      input_forget(call.attributes.flag("input_forget")),
      has_lengths(call.inputs.size() > lengths) {
  const Shape& shape = call.input(extras).shape;
  require(shape.size() == 3 && (shape[0] == 1 || shape[0] == 2) && shape[1].is_number(),
          "the peepholes or biases must be fixed rows for one or two directions");
  directions = shape[0].number();
  extra_rows = shape[1].number();
  if (call.attributes.has("clip")) clip = call.attributes.real("clip");
  require(clip.value_or(0) >= 0, "the clip must not be negative");
  for (std::int64_t i = 0; i < directions * activations_per_direction(); ++i)
    activations.push_back(read_activation(call.attributes, i));
}

std::vector<Primitive> recurrent_primitives() {
  return {{.op = Op::recurrent,
           .name = "recurrent",
           .category = Category::standalone,
           .operands = {4, 5},
           .attributes = {"cell", "reverse", "linear_before_reset", "input_forget", "clip",
                          "activation.", "alpha.", "beta.", "dtype"},
           .infer = infer_recurrent,
           .evaluate = evaluate_recurrent}};
}

}  // namespace tenon::ir
