#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "runtime/control/dictionary.h"
#include "runtime/executable.h"

namespace tenon::runtime {

/// Device memory that only grows.
struct Buffer {
  std::shared_ptr<void> memory;
  std::size_t bytes = 0;
};

/// A tensor as one stage hands it to another. The pointers are to the caller's or a stage's.
struct Operand {
  const void* data = nullptr;
  const Dims* shape = nullptr;
  std::size_t bytes = 0;
  bool usable_in_place = false;
  bool on_host = false;
  /// Whether it is host memory that a stream may still be filling.
  bool is_pinned = false;
  /// A copy of its elements on the host, if there is one, which saves waiting for the device.
  std::shared_ptr<const void> known = {};
};

/// What all the graphs of one session share: the model's, and the bodies within it.
struct Workspace {
  Workspace(std::shared_ptr<const Executable> whole, int threads, Progress report);

  /// Copies a tensor to the host, and waits for the device if that could be writing it.
  void read(const Operand& operand, void* to);
  /// The buffer, with room for `bytes`. If it has to grow, its contents are lost. With guards, it
  /// has room for one on both sides.
  Operand reserve(Buffer& buffer, const Dims* shape, std::size_t bytes);
  /// For memory that the back end has allocated.
  Operand local(const void* address, const Dims* shape, std::size_t bytes) const;
  /// The caller's memory if that has the room, and otherwise `arena`.
  Operand reserve_arena(std::size_t bytes);
  /// The operand if kernels can use it where it is, and otherwise a copy in `buffer`.
  Operand make_usable(const Operand& operand, Buffer& buffer);
  void keep_for_capture(const std::shared_ptr<const void>& resource);
  /// Throws if the run is being captured, which allows nothing new to be made.
  void refuse_capture() const;
  /// Tells `progress`, a few times a second, that a loop is still running. By throwing, the caller
  /// cancels it.
  void report_round(std::int64_t round, std::int64_t limit);

  std::shared_ptr<const Executable> executable;
  std::unique_ptr<Queue> queue;
  Progress progress;
  bool has_guards;
  Tuning tuning;
  Dictionary strings;
  /// Nothing in it outlives a stage.
  Buffer arena;
  bool has_warned_of_lent_arena = false;
  /// While a new session plans the shapes that stand for its hints.
  bool is_tuning_range = false;
  /// The target of a copy that is made only to be waited for.
  Buffer fence;
  /// What the caller's own graphs refer to, and so must outlive the caches.
  std::vector<std::shared_ptr<const void>> captured;

  // The current run.
  std::span<const Tensor> inputs;
  /// The usable part of the caller's working memory. Its address is null if none was given.
  std::span<std::byte> lent_arena;
  bool capturing = false;
  /// Missing until the run starts a loop.
  std::optional<std::chrono::steady_clock::time_point> next_report;
};

}  // namespace tenon::runtime
