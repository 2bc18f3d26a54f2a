#include "cuda/decoding/look_ahead.h"

#include <algorithm>
#include <span>
#include <utility>

#include "cuda/decoding/knob.h"

namespace tenon::cuda {
namespace {

/// A flag, and then an address and a size for each range.
constexpr std::size_t most_ranges = 4, look_ahead_words = 1 + 2 * most_ranges;

std::span<Word> look_ahead_words_of(Launch& launch) {
  return std::span(launch.words).last(look_ahead_words);
}

std::int64_t streamed_bytes(const Launch& launch) {
  std::int64_t bytes = 0;
  for (const Launch::Array& array : launch.streamed) bytes += array.bytes;
  return bytes;
}

/// Hands out the launches' streamed arrays in order, and each byte once.
class Prefetcher {
 public:
  explicit Prefetcher(const Launches& launches) : launches_(launches) {}

  /// Gives the launch `index` up to `most` bytes to ask for, unless `lead` are then waiting in L2.
  void assign(std::size_t index, std::int64_t most, std::int64_t lead, std::span<Word> words) {
    // What is needed later than this may be evicted before.
    constexpr std::size_t farthest = 8;
    if (next_ <= index) next_ = index + 1, done_ = 0;
    lead -= done_;
    for (std::size_t i = index + 1; i < next_; ++i) lead -= streamed_bytes(launches_[i]);
    std::int64_t left = std::min(most, lead);
    for (; left > 0 && next_ < std::min(launches_.size(), index + farthest); ++next_, done_ = 0) {
      const Launch& launch = launches_[next_];
      if (2 * launch.streamed.size() > words.size()) return;
      const std::int64_t total = streamed_bytes(launch), end = std::min(total, done_ + left);
      // All of a launch's arrays are in the order of its columns.
      for (const Launch::Array& array : launch.streamed) {
        const auto offset = [&](std::int64_t part) {
          const double share = static_cast<double>(part) / static_cast<double>(total);
          return static_cast<std::int64_t>(share * static_cast<double>(array.bytes)) / 16 * 16;
        };
        words[0] = array.first + offset(done_);
        words[1] = Word::number(offset(end) - offset(done_));
        words = words.subspan(2);
      }
      left -= end - std::exchange(done_, end);
      if (end < total) return;
    }
  }

 private:
  const Launches& launches_;
  /// The launch whose arrays come next, and the bytes of them that have been handed out.
  std::size_t next_ = 0;
  std::int64_t done_ = 0;
};

}  // namespace

void write_look_ahead(KernelWriter& writer) {
  for (std::size_t i = 0; i < look_ahead_words; ++i)
    writer.pointer("void", [](StepContext&) { return Word(); });
}

void look_ahead(Launches& launches, const Gpu& gpu) {
  if (!gpu.overlaps_kernels()) return;
  const std::int64_t mega = 1 << 20, lead = knob("LEAD", 24) * mega;
  const std::int64_t idle = knob("IDLE", 0) * mega, busy = knob("BUSY", 0) * mega;
  const int early = knob("EARLY", 0), idle_at = knob("IDLE_AT", 1), busy_at = knob("BUSY_AT", 2);
  Prefetcher prefetcher(launches);
  for (std::size_t index = 0; index + 1 < launches.size(); ++index) {
    if (!launches[index].looks_ahead) continue;
    const std::span<Word> words = look_ahead_words_of(launches[index]);
    const Launch& next = launches[index + 1];
    const bool idles = launches[index].module->entry != "tenon_gemv";
    // Other kernels count on all but the last one having ended when they start.
    const bool releases = next.looks_ahead && !next.joins_wave &&
                          (early & (idles                                ? 1
                                    : next.module->entry != "tenon_gemv" ? 2
                                                                         : 4)) != 0;
    words[0] = Word::number((releases ? 1 : 0) + 4 * (idles ? idle_at : busy_at));
    prefetcher.assign(index, idles ? idle : busy, lead, words.subspan(1));
  }
}

void stop_looking_ahead(Launch& launch) {
  if (launch.looks_ahead) std::ranges::fill(look_ahead_words_of(launch), Word());
}

}  // namespace tenon::cuda
