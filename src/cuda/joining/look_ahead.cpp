#include "cuda/joining/look_ahead.h"

namespace tenon::cuda {

void look_ahead(Launches& launches, const Gpu& gpu) {
  // The first kernel lets the second start only after it has waited for all earlier work.
  if (!gpu.overlaps_kernels() || launches.empty() || launches.front().module == nullptr) return;
  for (std::size_t index = 1; index < launches.size(); ++index) {
    if (!launches[index].looks_ahead) continue;
    // Other kernels may count on all but the last one having ended when they start.
    launches[index].order.releases_next = index + 1 < launches.size() &&
                                          launches[index + 1].looks_ahead &&
                                          !launches[index + 1].order.joins_wave;
    launches[index].order.inputs_are_ready = true;
  }
}

}  // namespace tenon::cuda
