// custom(operands...): the user's operator "name", "version" and "namespace", for the model's node
//   "node". Its kernel takes the first "inputs" operands. The last ones are constants that hold its
//   state, one for each attribute "state.KEY", which gives the kind of value. Those in between only
//   lend their shapes. "types" and "ranks" describe the results, and "program" is an encoded list
//   of all their sizes, whose symbols count along the axes of all operands.
// So the type rule needs none of the user's code.
#pragma once

#include "ir/primitive.h"
#include "tenon/custom.h"

namespace tenon::ir {

std::vector<Primitive> custom_primitives();

OperatorId operator_of(const Attributes& attributes);

/// Adds the attributes for a state, and gives the constants.
std::vector<Tensor> pack_state(const NodeAttributes& state, Attributes& attributes);
NodeAttributes unpack_state(const Call& call);

}  // namespace tenon::ir
