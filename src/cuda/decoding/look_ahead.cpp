#include "cuda/decoding/look_ahead.h"

namespace tenon::cuda {

void write_look_ahead(KernelWriter& writer) {
  writer.pointer("void", [](StepContext&) { return Word(); });
}

void look_ahead(Launches& launches, const Gpu& gpu) {
  constexpr int releases_next = 1, inputs_are_ready = 2;
  // The first kernel lets the second start only after it has waited for all earlier work.
  if (!gpu.overlaps_kernels() || launches.empty() || launches.front().module == nullptr) return;
  for (std::size_t index = 1; index < launches.size(); ++index) {
    if (!launches[index].looks_ahead) continue;
    // Other kernels may count on all but the last one having ended when they start.
    const bool releases = index + 1 < launches.size() && launches[index + 1].looks_ahead &&
                          !launches[index + 1].joins_wave;
    launches[index].words.back() = Word::number(inputs_are_ready + (releases ? releases_next : 0));
  }
}

void stop_looking_ahead(Launch& launch) {
  if (launch.looks_ahead) launch.words.back() = Word();
}

}  // namespace tenon::cuda
