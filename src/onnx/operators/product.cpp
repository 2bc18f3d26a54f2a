#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

Value swap_last_axes(Builder& builder, Value x) {
  return builder.move_axis(x, builder.rank(x) - 1, builder.rank(x) - 2);
}

Values matmul(Builder& builder, const Context& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  require(builder.rank(a) > 0 && builder.rank(b) > 0, "a scalar is not a matrix");
  const bool a_is_vector = builder.rank(a) == 1;
  const bool b_is_vector = builder.rank(b) == 1;
  const Value product =
      builder.add(Op::matmul, {a_is_vector ? builder.with_rank(a, 2) : a,
                               b_is_vector ? builder.with_rank(b, 2) : swap_last_axes(builder, b)});
  Shape shape = builder.shape(product);
  if (a_is_vector) shape.erase(shape.end() - 2);
  if (b_is_vector) shape.pop_back();
  return {builder.reshape(product, shape)};
}

Value scaled(Builder& builder, Value x, double factor) {
  return factor == 1 ? x : builder.with_number(Op::multiply, x, factor);
}

Values gemm(Builder& builder, const Context& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  require(builder.rank(a) == 2 && builder.rank(b) == 2,
          "A and B must be matrices, but have shapes {} and {}", to_string(builder.shape(a)),
          to_string(builder.shape(b)));
  const Value product =
      builder.add(Op::matmul, {node.flag("transA") ? swap_last_axes(builder, a) : a,
                               node.flag("transB") ? b : swap_last_axes(builder, b)});
  const Value y = scaled(builder, product, node.real("alpha", 1));
  const std::optional<Value> c = node.optional_input(2);
  const double beta = node.real("beta", 1);
  return {c && beta != 0 ? builder.add(Op::add, {y, scaled(builder, *c, beta)}) : y};
}

}  // namespace

Operators product_operators() { return {{"Gemm", gemm}, {"MatMul", matmul}}; }

}  // namespace tenon::onnx
