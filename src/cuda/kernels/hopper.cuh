// Hopper's TMA, transaction barriers, clusters and warpgroup products. Addresses are
// offsets into shared memory.
#pragma once

#include "common.cuh"

namespace tenon {

struct alignas(64) TmaDescriptor {
  uint64 opaque[16];
};

TENON_INLINE void prefetch_descriptor(const TmaDescriptor& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

struct Barrier {
  uint32 address;

  TENON_INLINE void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  TENON_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  /// Arrives at the barrier at this address in block `rank` of the cluster.
  TENON_INLINE void arrive_in_block(int rank) const {
    asm volatile(
        "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, "
        "[a]; }" ::"r"(address),
        "r"(rank)
        : "memory");
  }
  /// Arrives, and holds the barrier until copies have brought that many bytes.
  TENON_INLINE void expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// Waits until the phase of that parity is over.
  TENON_INLINE void wait(uint32 parity) const {
    uint32 done;
    do {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, "
          "0, p; }"
          : "=r"(done)
          : "r"(address), "r"(parity)
          : "memory");
    } while (!done);
  }
};

/// Tells the last of several warps that it is the last, and then starts again.
struct Countdown {
  uint32 address;

  TENON_INLINE void initialize() const {
    asm volatile("st.shared.u32 [%0], 0;" ::"r"(address) : "memory");
  }
  /// Relaxed, since it orders only reads by wgmma, which have been waited for.
  TENON_INLINE bool is_last_of(uint32 count) const {
    uint32 before;
    asm volatile("atom.relaxed.cta.shared.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "r"(address), "r"(count - 1)
                 : "memory");
    return before == count - 1;
  }
};

/// A position in a ring of stages, with the parity of its barriers' phase.
template <int Stages>
struct RingCursor {
  int stage = 0;
  uint32 parity = 0;

  TENON_INLINE void advance() {
    if (++stage == Stages) stage = 0, parity ^= 1;
  }
  TENON_INLINE void skip(int steps) {
    parity ^= (stage + steps) / Stages % 2;
    stage = (stage + steps) % Stages;
  }
};

/// The shuffle shows the compiler that all lanes agree, so descriptors stay in uniform registers.
TENON_INLINE int uniform_warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

/// Makes the thread's stores to shared memory visible to TMA and wgmma. A fence that does not name
/// the memory waits for the whole GPU.
TENON_INLINE void publish_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Makes initialized barriers visible to TMA, and to the cluster once that has met.
TENON_INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  publish_stores();
}

#define TENON_COPY(rank, mode) \
  "cp.async.bulk.tensor." rank ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes"

TENON_INLINE void copy_box(uint32 to, const TmaDescriptor& map, Barrier done, int i, int j) {
  asm volatile(TENON_COPY("2d", "") " [%0], [%1, {%3, %4}], [%2];" ::"r"(to), "l"(&map),
               "r"(done.address), "r"(i), "r"(j)
               : "memory");
}

TENON_INLINE void copy_box(uint32 to, const TmaDescriptor& map, Barrier done, int i, int j, int k) {
  asm volatile(TENON_COPY("3d", "") " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to), "l"(&map),
               "r"(done.address), "r"(i), "r"(j), "r"(k)
               : "memory");
}

/// To the same address, and with the same barrier, in both blocks of a cluster.
TENON_INLINE void copy_box_to_pair(uint32 to, const TmaDescriptor& map, Barrier done, int i, int j,
                                   int k) {
  asm volatile(
      TENON_COPY("3d", "") ".multicast::cluster [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(i), "r"(j), "r"(k), "h"(uint16(3))
      : "memory");
}

TENON_INLINE void copy_box(uint32 to, const TmaDescriptor& map, Barrier done, int i, int j, int k,
                           int l) {
  asm volatile(TENON_COPY("4d", "") " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to), "l"(&map),
               "r"(done.address), "r"(i), "r"(j), "r"(k), "r"(l)
               : "memory");
}

TENON_INLINE void copy_box(uint32 to, const TmaDescriptor& map, Barrier done, int i, int j, int k,
                           int l, int m) {
  asm volatile(TENON_COPY("5d", "") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to), "l"(&map),
               "r"(done.address), "r"(i), "r"(j), "r"(k), "r"(l), "r"(m)
               : "memory");
}

TENON_INLINE void prefetch_box(const TmaDescriptor& map, int i, int j, int k) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(i),
               "r"(j), "r"(k)
               : "memory");
}

/// Brings `Count` elements into the L2 cache, which fetches 64 bytes at a time.
template <int Count, class T>
TENON_INLINE void prefetch_to_l2(const T* first) {
#pragma unroll
  for (int i = 0; i < Count; i += 64 / sizeof(T))
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(first + i)));
}

/// Copies one tap of successive windows, from the one whose corner is at `origin`. Padding comes as
/// zeros.
template <int Axes, class Part>
TENON_INLINE void copy_windows(uint32 to, const TmaDescriptor& map, Barrier done, int channel,
                               int image, const Part& origin, const Part& tap) {
  const int x = origin.x, y = origin.y, z = origin.z;
  const uint16 dx = tap.x, dy = tap.y, dz = tap.z;
  if constexpr (Axes == 1) {
    asm volatile(TENON_COPY("3d", ".im2col") " [%0], [%1, {%3, %4, %5}], [%2], {%6};" ::"r"(to),
                 "l"(&map), "r"(done.address), "r"(channel), "r"(x), "r"(image), "h"(dx)
                 : "memory");
  } else if constexpr (Axes == 2) {
    asm volatile(
        TENON_COPY("4d", ".im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(done.address), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(dx), "h"(dy)
        : "memory");
  } else {
    asm volatile(
        TENON_COPY("5d",
                   ".im2col") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
        "l"(&map), "r"(done.address), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "h"(dx),
        "h"(dy), "h"(dz)
        : "memory");
  }
}

#undef TENON_COPY

/// Describes to wgmma a tile whose rows are swizzled as TMA leaves them. `next_part`
/// matters only if the rows run along the product's columns, and one is too short for them all.
template <int RowBytes>
TENON_INLINE uint64 swizzled_tile(uint32 address, uint64 eight_rows = 8 * RowBytes,
                                  uint64 next_part = 16) {
  constexpr uint64 swizzle = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
  return swizzle << 62 | eight_rows / 16 << 32 | next_part / 16 << 16 | (address & 0x3FFFF) / 16;
}

/// Four 8x8 matrices of 16 bits; lane i gives the address of row i % 8 of matrix i / 8.
TENON_INLINE void store_matrices(uint32 row, const Lanes<uint32, 4>& parts) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(parts[0]), "r"(parts[1]), "r"(parts[2]), "r"(parts[3])
               : "memory");
}

/// Keeps the compiler from moving uses of the registers across the fences and waits of wgmma.
template <class T, int Count>
TENON_INLINE void pin(T (&registers)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if constexpr (same<T, float>)
      asm volatile("" : "+f"(registers[i])::"memory");
    else
      asm volatile("" : "+r"(registers[i])::"memory");
  }
}

TENON_INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TENON_INLINE void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
TENON_INLINE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Publishes no stores, since that too would wait for the whole GPU. Blocks send each other data.
TENON_INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
/// Empties the first-level cache.
TENON_INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

TENON_INLINE uint32 address_in_block(int rank, uint32 address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

#define TENON_SEND "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"

/// Stores in the shared memory of block `rank` of the cluster, where `done` counts the bytes.
TENON_INLINE void send_to_block(int rank, uint32 address, Barrier done, float value) {
  asm volatile(TENON_SEND ".f32 [%0], %1, [%2];" ::"r"(address_in_block(rank, address)), "f"(value),
               "r"(address_in_block(rank, done.address))
               : "memory");
}

TENON_INLINE void send_to_block(int rank, uint32 address, Barrier done,
                                const Lanes<uint32, 4>& words) {
  asm volatile(TENON_SEND
               ".v4.u32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address_in_block(rank, address)),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),
               "r"(address_in_block(rank, done.address))
               : "memory");
}

TENON_INLINE void send_to_block(int rank, uint32 address, Barrier done,
                                const Lanes<float, 4>& values) {
  send_to_block(rank, address, done,
                each<uint32, 4>([&](int i) { return __float_as_uint(values[i]); }));
}

#undef TENON_SEND

}  // namespace tenon
