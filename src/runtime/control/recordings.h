#pragma once

#include <list>

#include "runtime/gpu_queue.h"
#include "runtime/workspace.h"

namespace tenon::runtime {

/// Some rounds of a loop, as one piece of work for the GPU.
struct RecordedRounds {
  /// All the shapes and addresses that they depend on.
  Dims key;
  /// Null until it has been worth recording.
  std::unique_ptr<Recording> recording = {};
  std::vector<std::shared_ptr<const void>> resources = {};
  /// The shape and the bytes of what they add to each result that grows.
  std::vector<std::pair<Dims, std::size_t>> parts = {};

  /// Records `work` as if the caller were capturing it, so it throws where that would.
  void record(Workspace& workspace, const std::function<void()>& work);
};

/// The last few that a loop has asked for.
class Recordings {
 public:
  /// Also says whether that key is new.
  std::pair<RecordedRounds&, bool> find(const Dims& key);
  /// Forgets all if the arena has moved, since they would keep the old one alive.
  void follow(const Workspace& workspace);

 private:
  /// Most recently used first.
  std::list<RecordedRounds> entries_;
  const void* arena_ = nullptr;
};

}  // namespace tenon::runtime
