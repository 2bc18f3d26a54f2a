// The operations of the IR. Each is defined in ir/primitives/, with its type rule and its
// reference kernel.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/attributes.h"
#include "ir/type.h"

namespace tenon::ir {

/// Engine files hold the names, so the order here is free to change.
enum class Op {
  // Elementwise, with broadcasting.
  cast,
  bitcast,
  negate,
  absolute,
  sign,
  floor,
  ceil,
  round,
  sqrt,
  exp,
  log,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  tanh,
  erf,
  sigmoid,
  relu,
  gelu,
  gelu_tanh,
  is_nan,
  logical_not,
  add,
  subtract,
  multiply,
  divide,
  modulo,
  remainder,
  power,
  minimum,
  maximum,
  equal,
  less,
  less_or_equal,
  logical_and,
  logical_or,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  shift_left,
  shift_right,
  select,
  // Making and moving elements.
  sizes,
  range,
  reshape,
  transpose,
  broadcast,
  slice,
  concat,
  pad,
  gather,
  gather_elements,
  gather_nd,
  // Many elements to each result.
  reduce,
  softmax,
  normalize,
  pool,
  resize,
  convolution,
  matmul,
  attention,
  // Results that cannot be computed one element at a time.
  scatter,
  scan,
  sort,
  suppress,
  // What the runtime does itself, between the stages that a back end runs.
  branch,
  loop,
  draw,
  text,
  custom,
};

inline bool is_elementwise(Op op) { return op <= Op::select; }
inline bool is_control(Op op) { return op >= Op::branch; }
/// Whether it reads its operands from memory and writes its result there, with nothing fused.
inline bool stands_alone(Op op) { return op >= Op::scatter; }
/// Whether a pass must leave the types of its operands as they are.
inline bool has_fixed_types(Op op) { return op == Op::bitcast || op >= Op::scan; }

/// What a primitive needs of an operand.
enum class Use {
  data,   ///< Its elements, on the device.
  host,   ///< Its elements, on the host, because they decide the result's shape.
  shape,  ///< Only its shape.
};

/// One application of a primitive.
struct Call {
  Op op;
  const Attributes& attributes;
  std::vector<const Type*> inputs;

  const Type& input(std::size_t index) const { return *inputs[index]; }
  /// An operand's elements. Reference kernels are given all that they use.
  const Tensor& tensor(std::size_t index) const { return inputs[index]->value.value(); }
  /// The attribute "dtype", by which arithmetic rounds its result to another floating-point type,
  /// or else `natural`.
  DType result_dtype(DType natural) const;
  /// The attribute "axis", checked against `rank`.
  std::int64_t axis(std::int64_t rank) const;
};

using Types = std::vector<Type>;
using Results = std::span<const Tensor>;

struct Primitive {
  Op op;
  std::string_view name;
  std::size_t least_inputs;
  std::size_t most_inputs;
  /// Validates the call and gives its result types, on symbols or on numbers.
  Types (*infer)(const Call&);
  /// Fills results that have the inferred types. Plain, slow and exact. Null for what the runtime
  /// does.
  void (*evaluate)(const Call&, Results);
  /// The use of each operand; `Use::data` for those past the end.
  std::vector<Use> uses = {};
};

const Primitive& primitive(Op op);
Op parse_op(std::string_view name);
Use use_of(Op op, std::size_t operand);

/// Runs the type rule, and checks what all primitives have in common.
Types infer(const Call& call);
/// Allocates results of the given types, which are on numbers, and runs the reference kernel.
std::vector<Tensor> evaluate(const Call& call, const Types& results);

/// Throws unless the axes are distinct and below `rank`.
void check_axes(const Dims& axes, std::int64_t rank);

}  // namespace tenon::ir
