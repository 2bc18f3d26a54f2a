#pragma once

#include <cstddef>

namespace tenon::testing {

/// Makes one event fail: an allocation, or a call into the driver.
struct Countdown {
  /// The events to let pass first. Negative if none is to fail, or once it has.
  std::ptrdiff_t left = -1;

  bool is_due() {
    if (left < 0) return false;
    return left-- == 0;
  }
};

inline Countdown countdown;

/// From now on, each of Tenon's own allocations on this thread counts down.
void count_allocations();

/// From now on, the memory, streams, events, graphs and modules that Tenon holds are counted.
void watch_driver();
std::ptrdiff_t live_driver_objects();
/// And each call into the driver counts down.
void count_driver_calls();

}  // namespace tenon::testing
