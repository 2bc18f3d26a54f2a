#pragma once

#include "api/check/dissection.h"

namespace tenon::checking {

/// A failed check, and the means to repeat it.
struct Failure {
  const Bench& bench;
  const Dissection& dissection;
  Setting setting;
  Deviation deviation;
  double tolerance;
  Progress progress;
};

struct Culprit {
  std::size_t position;
  /// The nodes that fail by themselves.
  Positions piece;
  /// A sentence or two for people.
  std::string explanation;
};

/// Nothing if the failure shows in no cut of the model.
std::optional<Culprit> locate(const Failure& failure);

/// The nodes that read or write finite numbers beyond the range of float16.
Positions nodes_beyond_float16(const Dissection& dissection);

}  // namespace tenon::checking
