// A recurrent layer whose weights stay in registers from step to step.
//
// A block has the cells of `Units` units and `Rows` rows of the batch. The blocks that share those
// rows and a direction are a team. In each round a block multiplies its weights by the team's
// vectors, advances its cells, and publishes them to the team. Rows of weights go down the tensor
// cores' tiles and the batch goes across, since it is often small.
#pragma once

#include "hopper.cuh"
#include "mma.cuh"
#include "recurrent.cuh"

namespace tenon {

/// The warps are `Bands` across the block's weights by `Splits` along their depth. Each has `Tiles`
/// tiles of 16 rows by `Chunks` chunks of 64 bytes, of which a lane holds 16 bytes from two rows.
/// The bands take tiles in turn, so that each has some of every gate.
/// Weights that the registers cannot hold are loaded in several `Passes` in each round.
template <class Problem, int Units, int Rows, int Bands, int Splits, int Tiles, int Chunks,
          int Passes, bool Mma>
class WeightTiles {
  using Element = typename Problem::Element;
  using Sum = Register<Element>;
  using Vector = Packed<uint32, 4>;
  static constexpr int width = per_vector<Element>, units = Problem::units;
  /// The rows of the batch that are multiplied at once.
  static constexpr int group = Mma ? 8 : 1, groups = (Rows + group - 1) / group;

 public:
  /// Of the partial sums in shared memory, which are [Splits][Rows][gate and unit].
  static constexpr int sum_pitch = Bands * Tiles * 16 + 4;

  TENON_INLINE void load(const Element* weights, int first_unit, int pass) {
#pragma unroll
    for (int half = 0; half < 2 * Tiles; ++half) {
      const int row = first_row() + row_of(half), gate = row / Units,
                unit = first_unit + row % Units;
      const bool exists = gate < Problem::gates && unit < units;
      const Element* from = weights + Index(gate * units + unit) * Problem::pitch;
#pragma unroll
      for (int chunk = 0; chunk < Chunks; ++chunk) {
        const int k = depth_of(pass, chunk);
        weights_[half][chunk] = load_vector(from + k, exists ? units - k : 0);
      }
    }
  }

  /// Multiplies the tiles that have any of the gates from `FirstGate` up to `EndGate`. `read(row,
  /// k)` gives 16 bytes of a published vector.
  template <int FirstGate, int EndGate, class Read>
  TENON_INLINE void multiply_gates(const Read& read, int pass, Sum* sums) const {
    constexpr int first_tile = FirstGate * Units / (16 * Bands);
    constexpr int end_tile = (EndGate * Units - 1) / (16 * Bands) + 1;
    // As many loads are in flight as the registers allow.
    constexpr int room = Chunks > 8 ? 1 : Chunks > 4 ? 2 : 4, ahead = groups < room ? groups : room;
    sums += threadIdx.x / 32 / Bands * Rows * sum_pitch + first_row();
#pragma unroll 1
    for (int first = 0; first < groups; first += ahead) {
      Vector vectors[ahead][Chunks];
#pragma unroll
      for (int i = 0; i < ahead * Chunks; ++i) {
        const int row = (first + i / Chunks) * group + (Mma ? threadIdx.x % 32 / 4 : 0);
        const int k = depth_of(pass, i % Chunks);
        Vector& vector = vectors[i / Chunks][i % Chunks];
        vector = {};
        if ((Rows >= group || row < Rows) && (is_whole || k < units)) vector = read(row, k);
      }
#pragma unroll
      for (int i = 0; i < ahead; ++i) {
        if constexpr (Mma)
          multiply_rows<first_tile, end_tile>(vectors[i], pass,
                                              sums + (first + i) * group * sum_pitch);
        else
          multiply_row<first_tile, end_tile>(vectors[i], pass, sums + (first + i) * sum_pitch);
      }
    }
  }

  /// Multiplies the gates that the round needs.
  template <class Read>
  TENON_INLINE void multiply(Index round, const Read& read, int pass, Sum* sums) const {
    constexpr int gates = Problem::gates, split = gates + 1 - Problem::phases;
    if (Cell<Problem>::needs(0, round))
      multiply_gates<0, split>(read, pass, sums);
    else if constexpr (split < gates)
      multiply_gates<split, gates>(read, pass, sums);
  }

  /// Those gates' sums over all the splits.
  TENON_INLINE static auto totals(const Sum* sums, Index round, int row, int unit) {
    return each<Sum, Problem::gates>([&](int gate) -> Sum {
      if (!Cell<Problem>::needs(gate, round)) return 0;
      const Sum* parts = sums + row * sum_pitch + gate * Units + unit;
      Sum sum = parts[0];
#pragma unroll
      for (int split = 1; split < Splits; ++split) sum += parts[split * Rows * sum_pitch];
      return sum;
    });
  }

 private:
  static constexpr bool is_whole = Passes * Splits * Chunks * 4 * width == units;

  TENON_INLINE static int first_row() {
    return threadIdx.x / 32 % Bands * 16 + threadIdx.x % 32 / 4;
  }
  /// From there to one of the lane's rows.
  TENON_INLINE static int row_of(int half) { return half / 2 * Bands * 16 + half % 2 * 8; }

  TENON_INLINE static int depth_of(int pass, int chunk) {
    return (((pass * Splits + threadIdx.x / 32 / Bands) * Chunks + chunk) * 4 + threadIdx.x % 4) *
           width;
  }

  /// With zeros after `count` elements.
  TENON_INLINE static Vector load_vector(const Element* from, int count) {
    Vector vector{};
    if constexpr (Problem::pitch % width == 0) {
      if (count > 0) vector = *reinterpret_cast<const Vector*>(from);
    } else {
      vector = gather_vector<Element>(count, [&](int i) { return from + i; });
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) vector.element[i] = as_operand(vector.element[i]);
    return vector;
  }

  TENON_INLINE static uint32 as_operand(uint32 word) {
    if constexpr (Mma && same<Element, float>) return to_tf32(__uint_as_float(word));
    return word;
  }

  TENON_INLINE static Sum element_of(const Vector& vector, int i) {
    if constexpr (is_half<Element>)
      return unpack(Element{uint16(vector.element[i / 2] >> i % 2 * 16)});
    else if constexpr (same<Element, float>)
      return __uint_as_float(vector.element[i]);
    else
      return __hiloint2double(vector.element[2 * i + 1], vector.element[2 * i]);
  }

  TENON_INLINE static void keep(Sum sum, int pass, Sum* to) { *to = pass > 0 ? *to + sum : sum; }

  /// Both operands take the depth in the order in which their lanes loaded it, which is not the
  /// instruction's, but gives the same sum.
  template <int First, int End>
  TENON_INLINE void multiply_rows(const Vector (&vectors)[Chunks], int pass, Sum* to) const {
    constexpr int chains = End - First < 4 ? 2 : 1;
    float sums[Tiles][chains][4] = {};
#pragma unroll
    for (int step = 0; step < 2 * Chunks; ++step) {
      const int chunk = step / 2, word = step % 2 * 2;
      const uint32* b = vectors[chunk].element + word;
#pragma unroll
      for (int tile = First; tile < End; ++tile) {
        const uint32* upper = weights_[2 * tile][chunk].element + word;
        const uint32* lower = weights_[2 * tile + 1][chunk].element + word;
        const uint32 a[4] = {upper[0], lower[0], upper[1], lower[1]};
        multiply_add<Element>(sums[tile][step % chains], a, as_operand(b[0]), as_operand(b[1]));
      }
    }
#pragma unroll
    for (int i = 4 * First; i < 4 * End; ++i) {
      const int row = threadIdx.x % 4 * 2 + i % 2;
      const auto& parts = sums[i / 4];
      const float sum = chains == 2 ? parts[0][i % 4] + parts[chains - 1][i % 4] : parts[0][i % 4];
      if (Rows >= group || row < Rows) keep(sum, pass, to + row * sum_pitch + row_of(i / 2));
    }
  }

  template <int First, int End>
  TENON_INLINE void multiply_row(const Vector (&vectors)[Chunks], int pass, Sum* to) const {
    Sum sums[2 * Tiles] = {};
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) {
#pragma unroll
      for (int i = 0; i < width; ++i) {
#pragma unroll
        for (int half = 2 * First; half < 2 * End; ++half)
          sums[half] += element_of(weights_[half][chunk], i) * element_of(vectors[chunk], i);
      }
    }
    // Four lanes share a tile's two rows. The even ones add up the first, and the odd the second.
    const bool odd = threadIdx.x % 2 == 1;
#pragma unroll
    for (int tile = First; tile < End; ++tile) {
      const Sum upper = sums[2 * tile], lower = sums[2 * tile + 1];
      Sum sum = (odd ? lower : upper) + __shfl_xor_sync(~0u, odd ? upper : lower, 1);
      sum += __shfl_xor_sync(~0u, sum, 2);
      if (threadIdx.x % 4 < 2) keep(sum, pass, to + row_of(2 * tile) + (odd ? 8 : 0));
    }
  }

  Vector weights_[2 * Tiles][Chunks];
};

/// A team that is one cluster, or one block. Each block has its own copy of the vectors, and for
/// each of the two rounds in it a barrier that counts the bytes as they come. Nobody waits until a
/// copy is free: a block's numbers for one round say that it has read those of the round before.
template <class Element, int Blocks, int Units, int Rows>
struct ClusterTeam {
  /// Rows lie 64 bytes apart in the banks.
  static constexpr int pitch =
      ((Blocks * Units * sizeof(Element) + 127) / 128 * 128 + 64) / sizeof(Element);

  Element* vectors;

  TENON_INLINE void open() const {
    if constexpr (Blocks > 1) {
      if (threadIdx.x < 2) {
        barrier(threadIdx.x).initialize(1);
        publish_barriers();
      }
      close();
    }
  }

  /// A block must be there for as long as others send to it, and its own sends are under way.
  TENON_INLINE void close() const {
    if constexpr (Blocks > 1) {
      cluster_arrive();
      cluster_wait();
    }
  }

  TENON_INLINE Packed<uint32, 4> read(Index round, int row, int k) const {
    return *reinterpret_cast<const Packed<uint32, 4>*>(at(round, row, k));
  }

  /// The warp's `lanes` all call it, for consecutive cells.
  TENON_INLINE void publish(Index round, int row, int unit, Element value, uint32 lanes) const {
    if constexpr (Blocks == 1) {
      *at(round, row, unit) = value;
    } else {
      // Each send costs the same, so the lanes of a vector join theirs, and share out the blocks.
      constexpr int width = per_vector<Element>, parts = (sizeof value + 3) / 4;
      uint32 words[parts] = {};
      memcpy(words, &value, sizeof value);
      if constexpr (is_half<Element>) words[0] |= __shfl_down_sync(lanes, words[0], 1) << 16;
      const auto vector = each<uint32, 4>(
          [&](int i) { return __shfl_sync(lanes, words[i % parts], i * width / 4, width); });
#pragma unroll
      for (int first = 0; first < Blocks; first += width) {
        if (const int rank = first + unit % width; Blocks >= width || rank < Blocks)
          send_to_block(rank, shared_address(at(round, row, unit - unit % width)), barrier(round),
                        vector);
      }
    }
  }

  TENON_INLINE void arrive(Index round) const {
    if constexpr (Blocks > 1) {
      __syncthreads();  // The next round's sums take the place of those that were just read.
      if (threadIdx.x == 0) barrier(round).expect(Blocks * Units * Rows * sizeof(Element));
    }
  }

  TENON_INLINE void wait(Index round, Index /*first_round*/) const {
    if constexpr (Blocks > 1)
      barrier(round).wait(uint32(round >> 1 & 1));
    else
      __syncthreads();
  }

 private:
  TENON_INLINE Element* at(Index round, int row, int unit) const {
    return vectors + (int(round & 1) * Rows + row) * pitch + unit;
  }

  TENON_INLINE Barrier barrier(Index round) const {
    return {shared_address(vectors + 2 * Rows * pitch) + uint32(round & 1) * 8};
  }
};

/// A team that meets in global memory. If a launch has more than one round, all of its blocks must
/// be running at once, and an earlier launch must have zeroed the counter.
template <class Element, int Blocks, int Units, int Rows>
struct GridTeam {
  Element* vectors;
  uint32* counter;

  TENON_INLINE void open() const {}
  TENON_INLINE void close() const {}

  /// Past the first-level cache, which may hold the round before last.
  TENON_INLINE Packed<uint32, 4> read(Index round, int row, int k) const {
    Packed<uint32, 4> vector;
    uint32* words = vector.element;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(__cvta_generic_to_global(at(round, row, k)))
                 : "memory");
    return vector;
  }

  TENON_INLINE void publish(Index round, int row, int unit, Element value, uint32 /*lanes*/) const {
    *at(round, row, unit) = value;
  }

  TENON_INLINE void arrive(Index /*round*/) const {
    __syncthreads();
    if (threadIdx.x != 0) return;
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(__cvta_generic_to_global(counter))
                 : "memory");
  }

  /// The counter may wrap.
  TENON_INLINE void wait(Index round, Index first_round) const {
    const uint32 arrivals = round + 1 - first_round;
    if (threadIdx.x == 0) {
      uint32 seen;
      do {
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                     : "=r"(seen)
                     : "l"(__cvta_generic_to_global(counter))
                     : "memory");
      } while (int(seen - arrivals * Blocks) < 0);
    }
    __syncthreads();
  }

 private:
  TENON_INLINE Element* at(Index round, int row, int unit) const {
    return vectors + (int(round & 1) * Rows + row) * (Blocks * Units) + unit;
  }
};

template <bool InCluster, int Blocks, int Units, int Rows, class Problem>
TENON_INLINE auto team_for(const Recurrence<Problem>& layer, Index number, void* shared) {
  using Element = typename Problem::Element;
  constexpr int counter_pitch = 32;
  if constexpr (InCluster)
    return ClusterTeam<Element, Blocks, Units, Rows>{static_cast<Element*>(shared)};
  else
    return GridTeam<Element, Blocks, Units, Rows>{
        layer.published + number * (2 * Rows * Blocks * Units),
        layer.counters + number * counter_pitch};
}

/// Calls work(the thread's own number for it, row, unit) for each of a thread's cells.
template <int Threads, int Rows, int Units, class Work>
TENON_INLINE void for_own_cells(const Work& work) {
#pragma unroll
  for (int i = 0; i * Threads < Rows * Units; ++i) {
    const int cell = i * Threads + threadIdx.x;
    if ((i + 1) * Threads <= Rows * Units || cell < Rows * Units)
      work(i, cell / Units, cell % Units);
  }
}

template <class Problem, bool InCluster, int Blocks, int Units, int Rows, int Bands, int Splits,
          int Tiles, int Chunks, int Passes, bool Mma, class Params>
TENON_INLINE void tiled_recurrent(const Params& p) {
  using Element = typename Problem::Element;
  using Sum = Register<Element>;
  using Weights = WeightTiles<Problem, Units, Rows, Bands, Splits, Tiles, Chunks, Passes, Mma>;
  constexpr int threads = 32 * Bands * Splits, owned = (Rows * Units + threads - 1) / threads;
  extern __shared__ __align__(16) uint8 recurrent_memory[];
  Sum* sums = reinterpret_cast<Sum*>(recurrent_memory);

  const Recurrence<Problem> layer(p);
  const Index number = blockIdx.x / Blocks;
  const int direction = number % Problem::directions, first_unit = blockIdx.x % Blocks * Units;
  const auto team = team_for<InCluster, Blocks, Units, Rows>(
      layer, number, sums + Splits * Rows * Weights::sum_pitch);
  const auto for_each_cell = [](const auto& work) { for_own_cells<threads, Rows, Units>(work); };
  const auto publish = [&](Index round, int row, int unit, Sum value) {
    constexpr int whole_warps = Rows * Units / 32 * 32;
    const uint32 lanes = row * Units + unit < whole_warps ? ~0u : (1u << Rows * Units % 32) - 1;
    team.publish(round, row, first_unit + unit, pack<Element>(value), lanes);
  };

  const Element* own_weights =
      layer.weights + Index(direction * Problem::gates * Problem::units) * Problem::pitch;
  Weights weights;
  if constexpr (!Problem::has_constant_weights) wait_for_earlier_kernels();
  if (layer.end_round > 1) weights.load(own_weights, first_unit, 0);
  team.open();
  if constexpr (Problem::has_constant_weights) wait_for_earlier_kernels();
  Cell<Problem> cells[owned];
  Index round = layer.first_round;
  for_each_cell([&](int i, int row, int unit) {
    cells[i].open(layer, number / Problem::directions * Rows + row, direction, first_unit + unit);
    cells[i].fetch(layer, round == 0 ? 1 : round);
    if (round == 0) publish(0, row, unit, cells[i].hidden());
  });
  if (round == 0) {
    if constexpr (InCluster) {
      team.arrive(0);
      team.wait(0, 0);
    } else if (first_unit == 0 && threadIdx.x == 0) {
      *team.counter = 0;
    }
    ++round;
  }

  for (; round < layer.end_round; ++round) {
#pragma unroll 1
    for (int pass = 0; pass < Passes; ++pass) {
      if (Passes > 1 && (pass > 0 || round > layer.first_round))
        weights.load(own_weights, first_unit, pass);
      const auto read = [&](int row, int k) { return team.read(round - 1, row, k); };
      weights.multiply(round, read, pass, sums);
    }
    __syncthreads();
    const bool is_last = round + 1 == layer.end_round;
    Sum values[owned];
    const auto advance = [&](Index known) {
      for_each_cell([&](int i, int row, int unit) {
        values[i] = cells[i].advance(layer, known, Weights::totals(sums, known, row, unit));
      });
    };
    // With the phase known, the cells are one stretch of code.
    if (Cell<Problem>::needs(0, round))
      advance(Problem::phases == 1 ? round : round | 1);
    else
      advance(round & ~Index(1));
    if (!InCluster || !is_last)
      for_each_cell([&](int i, int row, int unit) { publish(round, row, unit, values[i]); });
    // Arriving may wait for the thread's earlier accesses, so those to global memory come after it.
    if (!is_last) team.arrive(round);
    for_each_cell([&](int i, int, int) {
      cells[i].record(layer, round);
      cells[i].fetch(layer, round + 1);
    });
    if (!is_last) team.wait(round, layer.first_round);
  }
  for_each_cell([&](int i, int, int) { cells[i].close(layer); });
  team.close();
}

}  // namespace tenon
