// Squeeze and excitation in one launch: the means of an image's channels go through two small
// products, which give a gate for each channel to an elementwise step.
//
// A cluster takes one image, and a block a slice of its channels and a share of its pixels. The
// first product is linear, so each block multiplies its own sums, and only the few results of that
// are exchanged.
#pragma once

#include "hopper.cuh"
#include "mma.cuh"

namespace tenon {

/// A block's threads find `Count` sums of `Length` terms, in teams within a warp.
template <int Count, int Length, int Threads>
struct TeamSums {
  static constexpr int team_for(int size) {
    return size < 32 && size < Length && 2 * size * Count <= Threads ? team_for(2 * size) : size;
  }
  static constexpr int team = team_for(1);
  static constexpr int rounds = (Count * team + Threads - 1) / Threads;
  static constexpr int terms = (Length + team - 1) / team;

  TENON_INLINE static int member() { return threadIdx.x % team; }
  TENON_INLINE static int sum_in(int round) { return (round * Threads + threadIdx.x) / team; }

  /// Calls visit(a number of this thread's own, sum, term) for its terms of one round.
  template <class Visit>
  TENON_INLINE static void for_terms(int round, Visit visit) {
#pragma unroll
    for (int i = 0; i < terms; ++i) {
      if (sum_in(round) < Count && i * team + member() < Length)
        visit(round * terms + i, sum_in(round), i * team + member());
    }
  }

  /// `term` is called as above, and then use(sum, total) by each thread of the team.
  template <class Term, class Use>
  TENON_INLINE static void add(Term term, Use use) {
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      float total = 0;
      for_terms(round, [&](int own, int sum, int at) { total += term(own, sum, at); });
#pragma unroll
      for (int apart = team / 2; apart > 0; apart /= 2) total += __shfl_xor_sync(~0u, total, apart);
      if (sum_in(round) < Count) use(sum_in(round), total);
    }
  }

  /// A factor for each of the thread's terms.
  struct Weights {
    float own[rounds * terms] = {};

    template <class Weight>
    TENON_INLINE explicit Weights(Weight weight) {
#pragma unroll
      for (int round = 0; round < rounds; ++round)
        for_terms(round, [&](int i, int sum, int at) { own[i] = weight(sum, at); });
    }
  };
};

/// The cluster is `Slices` of `Vectors` vectors each, times `Problem::shares(p)`.
template <class Problem, class Params, int Threads, int Slices, int Vectors>
struct GateBlock {
  using T = typename Problem::Element;
  using Hidden = typename Problem::Hidden;
  using Gate = typename Problem::Gate;
  static constexpr int width = per_vector<T>, channels = Problem::channels, units = Problem::units;
  static constexpr int own_channels = Vectors * width, lines = Threads / Vectors;
  static constexpr int most_blocks = 16, together = 4;
  using ChannelSums = TeamSums<own_channels, lines, Threads>;
  using FirstProduct = TeamSums<units, own_channels, Threads>;
  using SecondProduct = TeamSums<own_channels, units, Threads>;

  struct alignas(16) Shared {
    float by_line[lines * own_channels], by_channel[own_channels], by_block[most_blocks][units],
        hidden[units];
  };

  const Params& p;
  Shared& shared;
  const int blocks = Slices * Problem::shares(p), rank = within(blockIdx.x, blocks);
  const Index image = in_order(p, over(blockIdx.x, blocks), over(gridDim.x, blocks));
  const int first_channel = rank % Slices * own_channels, own = threadIdx.x % Vectors * width;
  const Index pixels = Problem::pixels(p), stride = Problem::shares(p) * lines;
  const bool has_vector = threadIdx.x < lines * Vectors && first_channel + own < channels;
  /// A thread has one vector of every `stride`th pixel.
  const Index first_pixel = has_vector ? rank / Slices * lines + threadIdx.x / Vectors : pixels;
  /// The last of those that it has read.
  Lanes<uint32, 4> held[together];

  TENON_INLINE void read(Index first) {
#pragma unroll
    for (int i = 0; i < together; ++i) {
      held[i] = {};
      const T* from = Problem::input(p) + (image * pixels + first + i * stride) * channels +
                      first_channel + own;
      if (first + i * stride < pixels) held[i] = load<4>(reinterpret_cast<const uint32*>(from));
    }
  }

  TENON_INLINE Lanes<float, width> elements(int which) const {
    return each<float, width>([&](int i) {
      if constexpr (is_half<T>)
        return unpack(T{uint16(held[which][i / 2] >> i % 2 * 16)});
      else
        return __uint_as_float(held[which][i]);
    });
  }

  /// Gives the pixel at which `held` begins.
  TENON_INLINE Index sum_channels() {
    Lanes<float, width> sums = {};
    Index first = first_pixel;
#pragma unroll 2
    for (; first < pixels; first += together * stride) {
      read(first);
#pragma unroll
      for (int i = 0; i < together; ++i)
        sums = each<float, width>([&](int lane) { return sums[lane] + elements(i)[lane]; });
    }
    if (threadIdx.x < lines * Vectors) store(shared.by_line + threadIdx.x * width, sums);
    __syncthreads();
    ChannelSums::add(
        [&](int, int channel, int line) { return shared.by_line[line * own_channels + channel]; },
        [&](int channel, float total) {
          if (ChannelSums::member() == 0) shared.by_channel[channel] = total / pixels;
        });
    __syncthreads();
    return first - together * stride;
  }

  TENON_INLINE void find_hidden(const typename FirstProduct::Weights& weights) {
    cluster_wait();  // Every block has started, and so has shared memory to write to.
    FirstProduct::add(
        [&](int i, int, int channel) { return weights.own[i] * shared.by_channel[channel]; },
        [&](int unit, float total) {
          for (int block = FirstProduct::member(); block < blocks; block += FirstProduct::team)
            store_in_block(block, shared_address(&shared.by_block[rank][unit]), total);
        });
    cluster_arrive();
    cluster_wait();
    for (int unit = threadIdx.x; unit < units; unit += Threads) {
      float total = 0;
#pragma unroll
      for (int block = 0; block < most_blocks; ++block)
        total += block < blocks ? shared.by_block[block][unit] : 0;
      shared.hidden[unit] = Hidden::finish(p, image, unit, {total})[0];
    }
    __syncthreads();
  }

  TENON_INLINE Lanes<float, width> find_gates(const typename SecondProduct::Weights& weights) {
    SecondProduct::add([&](int i, int, int unit) { return weights.own[i] * shared.hidden[unit]; },
                       [&](int channel, float total) {
                         if (SecondProduct::member() == 0 && first_channel + channel < channels)
                           shared.by_channel[channel] =
                               Gate::finish(p, image, first_channel + channel, {total})[0];
                       });
    __syncthreads();
    return load<width>(shared.by_channel + own);
  }

  TENON_INLINE void run() {
    cluster_arrive();
    const typename FirstProduct::Weights first_weights([&](int unit, int at) {
      return first_channel + at < channels
                 ? unpack(Hidden::weights(p)[unit * channels + first_channel + at])
                 : 0;
    });
    const typename SecondProduct::Weights second_weights([&](int at, int unit) {
      return unpack(Gate::weights(p)[least(first_channel + at, channels - 1) * units + unit]);
    });
    Hidden::prefetch_constants(p, least(int(threadIdx.x), units - 1));
    Gate::prefetch_constants(p, least(first_channel + own, channels - 1));
    wait_for_earlier_kernels(p);
    Index first = sum_channels();
    find_hidden(first_weights);
    const auto gates = find_gates(second_weights);
    // Backwards, since the last pixels are still in registers, and the next in the cache.
    while (first >= first_pixel) {
#pragma unroll
      for (int i = 0; i < together; ++i) {
        if (const Index pixel = first + i * stride; pixel < pixels)
          Problem::write(p, image * pixels + pixel, first_channel + own, elements(i), gates);
      }
      first -= together * stride;
      if (first >= first_pixel) read(first);
    }
  }
};

template <class Problem, int... Settings, class Params>
TENON_INLINE void gate(const Params& p) {
  using Block = GateBlock<Problem, Params, Settings...>;
  extern __shared__ __align__(16) unsigned char shared[];
  Block{p, *reinterpret_cast<typename Block::Shared*>(shared)}.run();
}

}  // namespace tenon
