#include "cpu/simd/recurrent.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/recurrent.cpp"
#include <hwy/foreach_target.h>
// These must come after it.
#include "cpu/simd/exponential-inl.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using ir::GateActivation;
using ir::Recurrence;

/// Near zero, where the exponential's error would be large beside it, by its series.
HWY_INLINE Vector gate_tanh(Vector x) {
  const Vector size = hn::Abs(x), square = hn::Mul(x, x);
  Vector series = all(62.0F / 2835);
  TENON_UNROLL
  for (const float coefficient : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F})
    series = hn::MulAdd(series, square, all(coefficient));
  const Vector far = hn::Sub(all(1), logistic(all(2), hn::Mul(size, all(-2))));
  return hn::IfThenElse(hn::Lt(size, all(0.3F)), hn::Mul(x, series), hn::CopySign(far, x));
}

HWY_NOINLINE Vector any_activation(const GateActivation& activation, Vector x) {
  const Vector alpha = all(static_cast<float>(activation.alpha));
  const Vector beta = all(static_cast<float>(activation.beta));
  switch (activation.kind) {
    case GateActivation::sigmoid: return logistic(all(1), x);
    case GateActivation::tanh: return gate_tanh(x);
    case GateActivation::relu: return at_least(x, all(0));
    case GateActivation::softsign: return hn::Div(x, hn::Add(hn::Abs(x), all(1)));
    case GateActivation::affine: return hn::MulAdd(x, alpha, beta);
    case GateActivation::leaky_relu: return hn::IfThenElse(hn::Lt(x, all(0)), hn::Mul(x, alpha), x);
    case GateActivation::scaled_tanh: return hn::Mul(gate_tanh(hn::Mul(x, beta)), alpha);
    case GateActivation::hard_sigmoid: return clamp(hn::MulAdd(x, alpha, beta), all(0), all(1));
    default: break;
  }
  std::array<float, lanes> elements{};
  store(x, elements.data());
  for (float& element : elements) element = static_cast<float>(activation(element));
  return load(elements.data());
}

HWY_NOINLINE Vector load_last_cells(const float* from, std::int64_t count) {
  return load(from, count);
}

/// One vector of a run. The usual cell has ONNX's default activations, and no clip or peepholes.
template <bool is_usual>
struct CellVector {
  const Recurrence& form;
  const GateActivation* activations;
  const CellRun& run;
  std::int64_t at, count;

  HWY_INLINE Vector read(const float* from, int row = 0) const {
    from += row * run.stride + at;
    return HWY_LIKELY(count >= lanes) ? load(from) : load_last_cells(from, count);
  }
  HWY_INLINE Vector sum(int gate) const { return load(run.sums + gate * run.sum_stride + at); }
  HWY_INLINE Vector gate(int which) const { return hn::Add(read(run.inputs, which), sum(which)); }

  template <int which>
  HWY_INLINE Vector unclipped(Vector x) const {
    if constexpr (!is_usual)
      return any_activation(activations[which], x);
    else if constexpr (which == 0)
      return logistic(all(1), x);
    else
      return gate_tanh(x);
  }

  template <int which>
  HWY_INLINE Vector activate(Vector x) const {
    if (!is_usual && form.clip)
      x = clamp(x, all(-static_cast<float>(*form.clip)), all(static_cast<float>(*form.clip)));
    return unclipped<which>(x);
  }

  HWY_INLINE Vector peeping(int which, Vector memory) const {
    const Vector x = gate(which);
    const bool peeps = !is_usual && form.extra_rows > 0;
    return activate<0>(peeps ? hn::MulAdd(read(run.extras, which), memory, x) : x);
  }

  HWY_INLINE Vector lstm() const {
    Vector memory = read(run.memory);
    const Vector input = peeping(0, memory);
    const Vector forget = form.input_forget ? hn::Sub(all(1), input) : peeping(2, memory);
    memory = hn::MulAdd(forget, memory, hn::Mul(input, activate<1>(gate(3))));
    store(memory, run.memory + at, count);
    return hn::Mul(peeping(1, memory), unclipped<2>(memory));
  }

  HWY_INLINE Vector blend(Vector update, Vector candidate) const {
    return hn::MulAdd(hn::Sub(all(1), update), activate<1>(candidate),
                      hn::Mul(update, read(run.hidden)));
  }

  HWY_INLINE Vector gru(int phase) const {
    if (phase == 1) return blend(read(run.memory), hn::Add(read(run.inputs, 2), sum(0)));
    const Vector update = activate<0>(gate(0)), reset = activate<0>(gate(1));
    if (form.linear_before_reset)
      return blend(update,
                   hn::MulAdd(reset, hn::Add(sum(2), read(run.extras)), read(run.inputs, 2)));
    store(update, run.memory + at, count);
    return hn::Mul(reset, read(run.hidden));
  }
};

template <bool is_usual>
void advance_vectors(const Recurrence& form, const GateActivation* activations, int phase,
                     CellRun run) {
  for (std::int64_t at = 0; at < run.count; at += lanes) {
    const CellVector<is_usual> cells{form, activations, run, at, run.count - at};
    store(form.cell == Recurrence::lstm  ? cells.lstm()
          : form.cell == Recurrence::gru ? cells.gru(phase)
                                         : cells.template activate<0>(cells.gate(0)),
          run.out + at, run.count - at);
  }
}

}  // namespace

void advance_cells(const Recurrence& form, std::int64_t direction, int phase, const CellRun& run) {
  const GateActivation* activations = form.activations_of(direction);
  bool is_usual = !form.clip && (form.cell == Recurrence::gru || form.extra_rows == 0);
  for (int i = 0; i < form.activations_per_direction(); ++i)
    is_usual &= activations[i].kind == (i > 0 ? GateActivation::tanh : GateActivation::sigmoid);
  (is_usual ? advance_vectors<true> : advance_vectors<false>)(form, activations, phase, run);
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(advance_cells);

void advance_cells(const ir::Recurrence& form, std::int64_t direction, int phase,
                   const CellRun& run) {
  HWY_DYNAMIC_DISPATCH(advance_cells)(form, direction, phase, run);
}

}  // namespace tenon::cpu
#endif
