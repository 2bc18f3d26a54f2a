// text(operands...): the "function" of strings that the attribute names. The host computes it, as a
// stage of its own. An element of a string tensor is a number in the session's dictionary, so all
// other primitives move and compare strings as they do integers.
//
//   decode(lengths, bytes): strings of the lengths' shape, from their bytes end to end.
//   encode(x): the lengths and the bytes.
//   format(numbers), and parse(x) to "dtype".
//   concatenate(a, b), of one shape.
//   lower_case(x) and upper_case(x).
//   match(x): whether all of each string matches "pattern", in RE2's syntax.
//   order(x): int64 numbers that compare as the strings do.
//   split(x): the pieces between the first "limit" of "delimiter", on a new last axis; and their
//     counts. An empty delimiter is any run of white space.
#pragma once

#include "ir/primitive.h"

namespace tenon::ir {

enum class TextFunction {
  decode,
  encode,
  format,
  parse,
  concatenate,
  lower_case,
  upper_case,
  match,
  order,
  split,
};

TextFunction text_function(const Attributes& attributes);

}  // namespace tenon::ir
