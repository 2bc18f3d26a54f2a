#pragma once

#include <array>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cuda/driver/compiler.h"
#include "cuda/driver/gpu.h"
#include "runtime/memory_plan.h"

namespace tenon::cuda {

/// The runtime's bindings, followed by the addresses of the session's fault flag and of the plan's
/// tables.
using runtime::Bindings;

/// One 64-bit argument: a number, or an offset from an address that each run binds.
struct Word {
  static constexpr std::size_t no_slot = std::numeric_limits<std::size_t>::max();

  std::uint64_t value = 0;
  std::size_t slot = no_slot;
  /// Set if it points into that tensor, in the arena or at a port.
  std::optional<ir::Value> tensor = {};

  static Word number(std::int64_t number) { return {static_cast<std::uint64_t>(number)}; }
  static Word address(const void* address) { return {reinterpret_cast<std::uintptr_t>(address)}; }

  Word operator+(std::size_t bytes) const { return {value + bytes, slot, tensor}; }
  /// Whether it is one of the caller's buffers, which may move on every run.
  bool is_port() const { return slot != no_slot && slot != 0; }
  std::uint64_t bits(const Bindings& bindings) const {
    return value + (slot == no_slot ? 0 : device_pointer(bindings[slot]));
  }
  void* pointer(const Bindings& bindings) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(bits(bindings));
  }
};

/// Generated source and, once it has been compiled and loaded, its kernel.
struct Module {
  KernelSource source;
  std::string entry;
  Owned<CUmodule> handle = {};
  CUfunction function = nullptr;
  /// For each thread.
  int registers = 0;
};

/// A descriptor for TMA. It holds an address, so it is made again when that moves.
struct TmaDescriptor {
  Word base;
  std::function<void(CUtensorMap&, void* base)> encode;
};

struct LaunchShape {
  std::array<std::int64_t, 2> grid{1, 1};
  std::array<int, 2> block{1, 1};
  int shared_bytes = 0;
  /// Blocks in a cluster, along x.
  int cluster = 1;
  /// Whether all blocks must run at once, because they wait for each other.
  bool cooperative = false;

  bool operator==(const LaunchShape&) const = default;
};

/// What a plan tells a kernel about the others. kernels/common.cuh has the same struct.
struct LaunchOrder {
  /// It needs nothing from the kernels since the last one that lacks this flag, and shares no
  /// memory with them but what all only read.
  bool joins_wave = false;
  /// It should take its tiles from last to first.
  bool backwards = false;
  /// It may let the next kernel start before it has waited itself.
  bool releases_next = false;
  /// All that wrote the stage's inputs has ended by the time it starts.
  bool inputs_are_ready = false;
};

/// One of our kernels or, if `library_call` is set, a call into a vendor library. Any thread
/// may make that call, on any stream.
struct Launch {
  std::shared_ptr<Module> module = {};
  LaunchShape shape = {};
  std::vector<Word> words = {};
  std::vector<TmaDescriptor> descriptors = {};
  std::function<void(const Bindings&, CUstream)> library_call = {};
  LaunchOrder order = {};
  /// Whether the kernel can be in a chain of joining/look_ahead.h.
  bool looks_ahead = false;

  /// The bindings that a kernel's arguments depend on.
  std::vector<std::size_t> slots() const;
  void issue(const Gpu& gpu, const Bindings& bindings, CUstream stream) const;
  /// Puts a kernel into `graph`, after the node `before` unless that is null.
  CUgraphNode add_node(const Gpu& gpu, CUgraph graph, CUgraphNode before,
                       const Bindings& bindings) const;
  /// Gives the node that add_node() made other addresses.
  void update(CUgraphExec graph, CUgraphNode node, const Bindings& bindings) const;
};

using Launches = std::vector<Launch>;

void issue_all(const Gpu& gpu, std::span<const Launch> launches, const Bindings& bindings,
               CUstream stream);

/// What a kernel may declare besides its dynamic shared memory.
inline constexpr int static_shared_bytes = 1024;

/// The most arguments that a kernel may have: CUDA's limit is 4 KB, with the TMA descriptors.
inline constexpr std::size_t most_words = 448;

}  // namespace tenon::cuda
