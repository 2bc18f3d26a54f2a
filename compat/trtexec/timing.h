#pragma once

#include <deque>
#include <string>
#include <vector>

#include "trtexec/lane.h"

namespace tenon::compat::trtexec {

/// In milliseconds, from the start of the warm-up.
struct Interval {
  double start = 0;
  double length = 0;

  double end() const { return start + length; }
};

struct Query {
  Interval enqueue;
  Interval upload;
  Interval compute;
  Interval download;

  double latency() const { return upload.length + compute.length + download.length; }
};

struct Trace {
  std::size_t warm_up_count = 0;
  /// In the order in which they started.
  std::vector<Query> queries;
};

Trace time_queries(std::deque<Lane>& lanes, const RunFlags& flags, int device);

struct LayerTimes {
  std::string name;
  /// One for each run.
  std::vector<double> milliseconds;
};

std::vector<LayerTimes> time_layers(Lane& lane, int runs);

}  // namespace tenon::compat::trtexec
