// The operands of mma_product on their way from global memory, through tiles in shared memory, to
// the registers of the tensor cores. A chunk is 16 bytes.
#pragma once

#include "mma.cuh"
#include "operands.cuh"
#include "unaligned.cuh"

namespace tenon {

using Chunk = Packed<uint32, 4>;

/// Tiles are reached by addresses in shared memory, whose constant parts cost no instructions.
TENON_INLINE Chunk* chunk_at(uint32 address) {
  return static_cast<Chunk*>(__cvta_shared_to_generic(address));
}

#if __CUDA_ARCH__ < 750
/// Volta's mma.m8n8k4 has no ldmatrix. Each lane loads one chunk of its own row, and four groups of
/// lanes each multiply 8 x 8 of the 16 x 16 results.
struct Fragments {
  /// The chunks of depth in one multiply().
  static constexpr int chunks = 1;

  TENON_INLINE static int line(bool is_b, bool /*transposed*/) {
    const int lane = threadIdx.x % 32;
    return lane % 4 + lane / (is_b ? 8 : 4) % 2 * 4 + lane / 16 * 8;
  }
  TENON_INLINE static int chunk(bool /*is_b*/, bool /*transposed*/) { return 0; }
  TENON_INLINE static int row(int half) {
    const int lane = threadIdx.x % 32;
    return lane % 2 + 2 * half + lane / 4 % 2 * 4 + lane / 16 * 8;
  }
  TENON_INLINE static int column_owner() { return threadIdx.x / 8 % 2 * 2 + threadIdx.x / 2 % 2; }

  template <class T, bool Transposed>
  TENON_INLINE static void load(uint32 (&parts)[4], const Chunk* from) {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(from))
                 : "memory");
  }

  template <class T>
  TENON_INLINE static void multiply(float (&sums)[8], const uint32 (&a)[4], const uint32 (&b)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      asm("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, "
          "%9}, {%10, %11}, {%0, %1, %2, %3, %4, %5, %6, %7};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]),
            "+f"(sums[5]), "+f"(sums[6]), "+f"(sums[7])
          : "r"(a[i]), "r"(a[i + 1]), "r"(b[i]), "r"(b[i + 1]));
    }
  }
};
#else
/// How a warp multiplies 16 rows by 16 columns. A lane's sum 4 i + 2 half + j is that of
/// row(half) and of the column 8 i + 2 column_owner() + j.
struct Fragments {
  /// The chunks of depth in one multiply().
  static constexpr int chunks = 2;

  /// The line of a tile, and the chunk of that, whose address this lane gives to load().
  TENON_INLINE static int line(bool is_b, bool transposed) {
    const int lane = threadIdx.x % 32;
    return is_b == transposed ? lane % 16 : lane % 8 + lane / 16 * 8;
  }
  TENON_INLINE static int chunk(bool is_b, bool transposed) {
    return threadIdx.x / (is_b == transposed ? 16 : 8) % 2;
  }
  TENON_INLINE static int row(int half) { return threadIdx.x % 32 / 4 + 8 * half; }
  TENON_INLINE static int column_owner() { return threadIdx.x % 4; }

  template <class T, bool Transposed>
  TENON_INLINE static void load(uint32 (&parts)[4], const Chunk* from) {
    if constexpr (Transposed)
      load_matrices<true>(parts, from);
    else
      load_operand(parts, reinterpret_cast<const T*>(from));
  }

  template <class T, class Sum>
  TENON_INLINE static void multiply(Sum (&sums)[8], const uint32 (&a)[4], const uint32 (&b)[4]) {
    multiply_add<T>(sums, a, b[0], b[1]);
    multiply_add<T>(sums + 4, a, b[2], b[3]);
  }
};
#endif

/// `Rows` x `Depth` elements of an operand in shared memory. Its lines are the rows or, if it is
/// `Transposed`, the positions of the depth.
template <class T, int Rows, int Depth, bool Transposed>
struct Tile {
  using Element = T;
  static constexpr bool is_transposed = Transposed;
  static constexpr int rows = Rows, depth = Depth;
  static constexpr int lines = Transposed ? Depth : Rows;
  static constexpr int across = (Transposed ? Rows : Depth) / per_vector<T>;
  static constexpr int bytes = 16 * lines * across;

  /// The chunks of a line are permuted, so that those of one position in 8 lines fill all banks.
  TENON_INLINE static uint32 place(uint32 line, uint32 chunk) {
    constexpr int period = across < 8 ? across : 8;
    return 16 * (line * across + (chunk ^ line / (8 / period) % period));
  }

  /// `Count` blocks of 16 rows from `first` on, at one slice of the depth.
  template <bool IsB, int Count>
  TENON_INLINE static void load(uint32 (&parts)[Count][4], uint32 tile, int first, int slice) {
    const int line = Fragments::line(IsB, Transposed), chunk = Fragments::chunk(IsB, Transposed);
    constexpr int block_bytes = 16 * 16 * across;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const uint32 start =
          tile + (Transposed ? place(line, first / 8 + 2 * i + chunk)
                             : place(first + line, Fragments::chunks * slice + chunk));
      Fragments::load<T, Transposed>(parts[i],
                                     chunk_at(start + (Transposed ? slice : i) * block_bytes));
    }
  }
};

/// A block's threads copy tiles of one operand. The rows are reordered so that a lane's sums are
/// those of `Run` neighbours, which it can store as one vector.
template <class Tile, class Operand, int Threads, int Run, bool Reread>
struct TileLoader {
  using T = typename Tile::Element;
  static constexpr int lines_at_once = Threads / Tile::across;
  static constexpr int count = (Tile::lines + lines_at_once - 1) / lines_at_once;

  Operand operand;
  Index depth_end;
  typename Operand::Part rows[Tile::is_transposed ? 1 : count];
  /// Rows past the end are not read: all would wait on one address.
  bool exists[Tile::is_transposed ? 1 : count];
  /// Without asynchronous copies, a tile waits here while the one before is multiplied.
  Chunk held[count];

  TENON_INLINE static int line(int i) { return threadIdx.x / Tile::across + i * lines_at_once; }
  TENON_INLINE static int element() { return threadIdx.x % Tile::across * per_vector<T>; }
  TENON_INLINE static bool has_line(int i) {
    return (i + 1) * lines_at_once <= Tile::lines || line(i) < Tile::lines;
  }
  TENON_INLINE static Chunk* place(uint32 tile, int i) {
    const uint32 chunk = threadIdx.x % Tile::across;
    return chunk_at(lines_at_once % 8 == 0 ? tile + Tile::place(line(0), chunk) + 16 * i * Threads
                                           : tile + Tile::place(line(i), chunk));
  }

  TENON_INLINE TileLoader(const Operand& source, Index first, Index end, Index depth)
      : operand(source), depth_end(depth) {
#pragma unroll
    for (int i = 0; i < (Tile::is_transposed ? 1 : count); ++i) {
      const uint32 at = line(i), in_group = at % (4 * Run);
      const int row = Tile::is_transposed
                          ? element()
                          : at - in_group + at % 8 / 2 * Run + in_group / 8 * 2 + at % 2;
      exists[i] = (end % Tile::rows == 0 || first + row < end) && has_line(i);
      rows[i] = operand.row(exists[i] ? first + row : first);
    }
  }

  /// Calls visit(i, address, whether it may be read) for this thread's chunks of a tile.
  template <class Visit>
  TENON_INLINE void for_each_chunk(Index first, Visit visit) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int own = Tile::is_transposed ? 0 : i;
      const Index at = first + (Tile::is_transposed ? line(i) : element());
      const auto depth = operand.depth(at);
      const bool valid = exists[own] && (depth_end % Tile::depth == 0 || at < depth_end) &&
                         operand.holds(rows[own], depth);
      if (has_line(i)) visit(i, operand.at(rows[own], depth), valid);
    }
  }

  TENON_INLINE void start(uint32 tile, Index first) const {
    for_each_chunk(first, [&](int i, const T* from, bool valid) {
      copy_async<Reread>(place(tile, i), from, valid);
    });
  }

  TENON_INLINE void fetch(Index first) {
    for_each_chunk(first, [&](int i, const T* from, bool valid) {
      uint32(&words)[4] = held[i].element;
      // As one instruction, or the compiler would branch around each load.
      asm volatile(
          "{ .reg .pred p; setp.ne.b32 p, %5, 0; mov.b32 %0, 0; mov.b32 %1, 0; mov.b32 %2, 0; "
          "mov.b32 %3, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
          : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
          : "l"(__cvta_generic_to_global(from)), "r"(int(valid)));
    });
  }

  TENON_INLINE void put(uint32 tile) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (has_line(i)) *place(tile, i) = held[i];
    }
  }
};

/// The same for an operand whose chunks are not aligned, by way of registers. A chunk that runs
/// past the last row only makes results that are not stored.
template <class Tile, class Operand, int Threads, int Run>
struct ShiftingLoader : TileLoader<Tile, Operand, Threads, Run, false> {
  using Base = TileLoader<Tile, Operand, Threads, Run, false>;
  using T = typename Tile::Element;

  const T* tensor_end;
  UnalignedVectors<Base::count> vectors;
  /// Of the depth, from the first that was fetched.
  Index left;

  TENON_INLINE ShiftingLoader(const Operand& source, Index first, Index end, Index depth,
                              const T* tensor_end)
      : Base(source, first, end, depth), tensor_end(tensor_end) {}

  TENON_INLINE void fetch(Index first) {
    left = this->depth_end - first;
    vectors.fetch(tensor_end, [&](int i) {
      const Index own = Tile::is_transposed ? Base::line(i) : Base::element();
      return this->operand.at(this->rows[Tile::is_transposed ? 0 : i],
                              this->operand.depth(first + (own < left ? own : 0)));
    });
  }

  TENON_INLINE void put(uint32 tile) const {
#pragma unroll
    for (int i = 0; i < Base::count; ++i) {
      const int kept = Tile::is_transposed ? (Base::line(i) < left ? per_vector<T> : 0)
                                           : least<Index>(left - Base::element(), per_vector<T>);
      const auto words = vectors[i];
      if (!Base::has_line(i)) continue;
      store(Base::place(tile, i)->element, each<uint32, 4>([&](int word) {
              const int bits = 8 * (kept * int(sizeof(T)) - 4 * word);
              return words[word] & (bits >= 32 ? ~0u : bits <= 0 ? 0 : (1u << bits) - 1);
            }));
    }
  }
};

/// Copies a matrix of any strides to one whose rows are whole, aligned chunks. A thread writes one.
template <class Problem, class Params>
TENON_INLINE void pack_operand(const Params& p) {
  using T = typename Problem::Element;
  const Product size = Problem::product(p);
  const int64 number = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  const Index rows = Problem::packed_rows(p);
  const Index across = (size.depth + per_vector<T> - 1) / per_vector<T>;
  const Index batch = quotient(number, int64(rows) * across);
  wait_for_earlier_kernels(p);
  if (batch >= size.batches) return;
  const auto matrix = Problem::unpacked(p, batch);
  // Neighbouring threads read neighbouring elements.
  const bool by_rows = matrix.depth_stride != 1;
  const Index at = number - int64(batch) * rows * across;
  const Index row = by_rows ? within(at, rows) : over(at, across);
  const Index chunk = by_rows ? over(at, rows) : within(at, across);
  const Index first = chunk * per_vector<T>;
  Problem::packed(p)[(int64(batch) * rows + row) * across + chunk] =
      gather_vector<T>(size.depth - first,
                       [&](int i) { return matrix.at(matrix.row(row), matrix.depth(first + i)); });
}

}  // namespace tenon
