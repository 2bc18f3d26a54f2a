// The operations of the IR. Each is defined in ir/primitives/, with its type rule and its
// reference kernel.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/attributes.h"
#include "ir/type.h"

namespace tenon::ir {

/// Engine files hold the names, and nothing depends on the order here.
enum class Op {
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
  expm1,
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
  softplus,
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

  sizes,
  range,
  reshape,
  transpose,
  broadcast,
  slice,
  concat,
  pad,
  insert,
  gather,
  gather_elements,
  gather_nd,

  reduce,
  softmax,
  normalize,
  pool,
  resize,
  convolution,
  matmul,
  attention,
  packed_matmul,
  grid_sample,
  roi_align,
  mask_spans,

  scatter,
  scan,
  sort,
  suppress,
  top_k,
  compact,
  fourier,
  recurrent,
  update,

  branch,
  loop,
  draw,
  trim,
  text,
  custom,
};

/// How a result's elements depend on the operands', which decides what can be fused with it.
enum class Category {
  elementwise,  ///< On those at the same position, with broadcasting.
  generator,    ///< On their position alone.
  movement,     ///< Each is a copy of one element.
  window,       ///< On a few neighbours.
  reduction,    ///< On whole rows or axes.
  product,      ///< Each is a sum of products, whose factors are read from memory many times.
  standalone,   ///< They cannot be computed one at a time.
  control,      ///< The runtime computes them, between the stages that a back end runs.
};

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

/// Whether an operand may have this element type. The type rule can be stricter.
using Accepts = bool (*)(const Call&, DType);
/// All but strings and the compact types, which have no arithmetic.
bool numbers(const Call& call, DType dtype);

/// All that is known of one primitive, whichever device runs it.
struct Primitive {
  Op op;
  std::string_view name;
  Category category;
  struct {
    std::size_t least, most;
  } operands;
  /// The use of each operand; `Use::data` for those past the end.
  std::vector<Use> uses = {};
  /// A node with any other is refused, since ignoring it could change the result. A name that ends
  /// in a dot stands for all that begin so.
  std::vector<std::string_view> attributes = {};
  Accepts accepts = numbers;
  /// Whether a pass must leave the types of its operands as they are.
  bool has_fixed_types = false;
  /// Validates the call and gives its result types, on symbols or on numbers.
  Types (*infer)(const Call&);
  /// Fills results that have the inferred types. Plain, slow and exact. Null for `control`.
  void (*evaluate)(const Call&, Results) = nullptr;
};

const Primitive& primitive(Op op);
Op parse_op(std::string_view name);
Use use_of(Op op, std::size_t operand);

inline Category category_of(Op op) { return primitive(op).category; }
inline bool is_elementwise(Op op) { return category_of(op) == Category::elementwise; }
inline bool is_product(Op op) { return category_of(op) == Category::product; }
inline bool is_control(Op op) { return category_of(op) == Category::control; }
/// Whether it reads its operands from memory and writes its result there, with nothing fused.
inline bool stands_alone(Op op) {
  return category_of(op) == Category::standalone || is_control(op);
}
inline bool has_fixed_types(Op op) { return primitive(op).has_fixed_types; }

/// Runs the type rule, and checks what all primitives have in common.
Types infer(const Call& call);
/// Allocates results of the given types, which are on numbers, and runs the reference kernel.
std::vector<Tensor> evaluate(const Call& call, const Types& results);

/// Throws unless the axes are distinct and below `rank`.
void check_axes(const Dims& axes, std::int64_t rank);

}  // namespace tenon::ir
