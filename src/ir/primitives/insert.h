// insert(part, [whole]): a tensor that is "length" long along "axis", and has `part` from "start"
// on. The rest is `whole`'s, whose memory it takes over, or else means nothing. Only a back end's
// own passes make it, and they see to it that nothing needs what it overwrites.
#pragma once

#include "ir/primitive.h"

namespace tenon::ir {

/// Where a part lies in a whole, in elements: in runs that begin `pitch` apart.
struct Runs {
  std::int64_t first, length, pitch;

  std::int64_t offset_of(std::int64_t element) const {
    return first + element / length * pitch + element % length;
  }
};

/// For a call on numbers.
Runs inserted_runs(const Call& call);

}  // namespace tenon::ir
