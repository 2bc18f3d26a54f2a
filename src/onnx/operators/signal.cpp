#include <numbers>

#include "onnx/file/tensor_reader.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

constexpr double turn = 2 * std::numbers::pi;

/// In the type that the primitive takes.
Array as_signal(Array x) {
  return x.cast(x.dtype() == DType::float64 ? DType::float64 : DType::float32);
}

Values discrete_fourier(Builder& builder, const Context& node) {
  const Array x = node.input(0);
  const Array axis = node.optional_input(2).value_or(
      integer(builder, node.integer("axis", node.opset() < 20 ? 1 : -2)));
  const Array split = around_axis(x, axis);
  const Size after = floor_divide(split.size(2), x.size(-1));
  Array signal = as_signal(split)
                     .reshape({split.size(0), split.size(1), after, x.size(-1)})
                     .move_axis(1, 2)
                     .reshape({split.size(0) * after, split.size(1), x.size(-1)});
  const bool inverse = node.flag("inverse");
  const bool to_real = inverse && node.flag("onesided");
  const Array length =
      node.optional_input(1)
          .value_or(integer(builder, to_real ? (split.size(1) - 1) * 2 : split.size(1)))
          .scalar()
          .cast(DType::int64);
  if (to_real) {
    // Each bin stands for its mirror image too, unless it is its own.
    const Array twice = iota(builder, split.size(1)).insert_axis(1) * 2;
    signal = where(twice <= length, select((twice > 0) & (twice < length), signal * 2, signal), 0);
  }
  const bool is_halved = node.flag("onesided") && !inverse;
  const Array bins = is_halved ? length / 2 + 1 : length;
  const Array spectrum(
      builder, builder.add(Op::fourier, {signal, length, integer(builder, 0)},
                           {{"inverse", inverse ? 1 : 0}, {"onesided", is_halved ? 1 : 0}}));
  const Array y = spectrum.reshape({split.size(0), after, spectrum.size(2), 2})
                      .slice(3, 0, to_real ? 1 : 2)
                      .move_axis(2, 1);
  Shape shape = x.shape();
  shape.back() = y.size(3);
  const Array sizes =
      select(iota(builder, x.rank()).equals(checked_indices(axis.scalar(), x.rank())), bins,
             integers(builder, shape));
  return {y.reshape_to(sizes).cast(x.dtype())};
}

Values short_time_fourier(Builder& builder, const Context& node) {
  const Array signal =
      as_signal(node.input(0).rank() == 2 ? node.input(0).insert_axis(2) : node.input(0))
          .of_rank(3, "the signal");
  const Array step = node.input(1).scalar().cast(DType::int64);
  const Array length =
      node.has_input(3)
          ? node.input(3).scalar().cast(DType::int64)
          : integer(builder, node.has_input(2) ? node.input(2).count() : signal.size(1));
  require(step.type().scalar().value_or(1) > 0, "frame_step must be positive");
  // The primitive would take a step of 0 to mean one frame.
  Values operands{signal, length, step.type().value ? step : where(step > 0, step, -1)};
  if (node.has_input(2)) operands.push_back(node.input(2).flat().cast(signal.dtype()));
  const ir::Attributes attributes{{"onesided", node.flag("onesided", true) ? 1 : 0}};
  return {builder.cast(builder.add(Op::fourier, operands, attributes), node.input(0).dtype())};
}

/// A sum of cosines with these weights.
Lowering window(double constant, double first, double second) {
  return [=](Builder& /*builder*/, const Context& node) -> Values {
    const Array period =
        node.input(0).scalar().cast(DType::float64) - (node.flag("periodic", true) ? 0 : 1);
    const Array angles = iota(node.input(0)).cast(DType::float64) * turn / period;
    return {(angles.apply(Op::cos) * first + (angles * 2).apply(Op::cos) * second + constant)
                .cast(element_type(node.integer("output_datatype", 1)))};
  };
}

Values mel_weights(Builder& /*builder*/, const Context& node) {
  const auto number = [&](std::size_t index) {
    return node.input(index).scalar().cast(DType::float64);
  };
  const auto mel = [&](std::size_t index) { return (number(index) / 700 + 1).apply(Op::log); };
  const Array bands = iota(node.input(0)).cast(DType::float64);
  const auto edge = [&](int which) {
    const Array hertz =
        (((bands + which) * ((mel(4) - mel(3)) / (number(0) + 2)) + mel(3)).apply(Op::exp) - 1) *
        700;
    return (hertz * (number(1) + 1) / number(2)).apply(Op::floor);
  };
  const Array bins = iota(node.input(1) / 2 + 1).cast(DType::float64).insert_axis(1);
  const Array slopes = select(bins < edge(1), (bins - edge(0)) / (edge(1) - edge(0)),
                              (edge(2) - bins) / (edge(2) - edge(1)));
  return {where(!bins.equals(edge(1)), slopes.at_least(0), 1)
              .cast(element_type(node.integer("output_datatype", 1)))};
}

}  // namespace

Operators signal_operators() {
  return {
      {"BlackmanWindow", window(0.42, -0.5, 0.08)},
      {"DFT", discrete_fourier},
      {"HammingWindow", window(25.0 / 46, -21.0 / 46, 0)},
      {"HannWindow", window(0.5, -0.5, 0)},
      {"MelWeightMatrix", mel_weights},
      {"STFT", short_time_fourier},
  };
}

}  // namespace tenon::onnx
