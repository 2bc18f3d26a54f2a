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

  TENON_INLINE static int member() { return threadIdx.x % team; }

  /// Adds up `term(sum, position)`, and then each thread of the team calls `use(sum, total)`.
  template <class Term, class Use>
  TENON_INLINE static void add(Term term, Use use) {
#pragma unroll
    for (int first = 0; first < Count; first += Threads / team) {
      const int sum = first + threadIdx.x / team;
      float totals[2] = {};
#pragma unroll 16
      for (int i = 0; i < (Length + team - 1) / team; ++i) {
        const int at = i * team + member();
        if (sum < Count && (Length % team == 0 || at < Length)) totals[i % 2] += term(sum, at);
      }
      float total = totals[0] + totals[1];
#pragma unroll
      for (int apart = team / 2; apart > 0; apart /= 2) total += __shfl_xor_sync(~0u, total, apart);
      if (sum < Count) use(sum, total);
    }
  }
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

  /// The rows of the first weights lie a vector apart in the banks.
  static constexpr int first_pitch = own_channels + width;

  struct Shared {
    T first_weights[units * first_pitch], second_weights[own_channels * units];
    float by_line[lines * own_channels], by_channel[own_channels];
    uint64 barrier;
    float by_block[most_blocks][units], hidden[units];
  };

  const Params& p;
  Shared& shared;
  const Barrier arrived{shared_address(&shared.barrier)};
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
    const float share = 1 / float(pixels);
    Lanes<float, width> sums = {};
    Index first = first_pixel;
#pragma unroll 2
    for (; first < pixels; first += together * stride) {
      read(first);
#pragma unroll
      for (int i = 0; i < together; ++i)
        sums = each<float, width>([&](int lane) { return sums[lane] + elements(i)[lane]; });
    }
    wait_for_copies<0>();
    if (threadIdx.x < lines * Vectors) store(shared.by_line + threadIdx.x * width, sums);
    __syncthreads();
    ChannelSums::add(
        [&](int channel, int line) { return shared.by_line[line * own_channels + channel]; },
        [&](int channel, float total) {
          if (ChannelSums::member() == 0) shared.by_channel[channel] = total * share;
        });
    __syncthreads();
    return first - together * stride;
  }

  TENON_INLINE void find_hidden() {
    FirstProduct::add(
        [&](int unit, int channel) {
          return unpack(shared.first_weights[unit * first_pitch + channel]) *
                 shared.by_channel[channel];
        },
        [&](int unit, float total) {
          for (int block = FirstProduct::member(); block < blocks; block += FirstProduct::team)
            send_to_block(block, shared_address(&shared.by_block[rank][unit]), arrived, total);
        });
    arrived.wait(0);
    for (int unit = threadIdx.x; unit < units; unit += Threads) {
      float total = 0;
#pragma unroll
      for (int block = 0; block < most_blocks; ++block)
        total += block < blocks ? shared.by_block[block][unit] : 0;
      shared.hidden[unit] = Hidden::finish(p, image, unit, {total})[0];
    }
    __syncthreads();
  }

  TENON_INLINE Lanes<float, width> find_gates() {
    SecondProduct::add(
        [&](int channel, int unit) {
          return unpack(shared.second_weights[channel * units + unit]) * shared.hidden[unit];
        },
        [&](int channel, float total) {
          if (SecondProduct::member() == 0 && first_channel + channel < channels)
            shared.by_channel[channel] =
                Gate::finish(p, image, first_channel + channel, {total})[0];
        });
    __syncthreads();
    return load<width>(shared.by_channel + own);
  }

  /// Channels past the end get zeros.
  TENON_INLINE void start_weights() {
    for (int i = threadIdx.x; i < units * Vectors; i += Threads) {
      const int unit = i / Vectors, channel = i % Vectors * width;
      const bool exists = first_channel + channel < channels;
      copy_async(shared.first_weights + unit * first_pitch + channel,
                 Hidden::weights(p) + (exists ? unit * channels + first_channel + channel : 0),
                 exists);
      const int at = first_channel * units + i * width;
      copy_async(shared.second_weights + i * width,
                 Gate::weights(p) + (at < channels * units ? at : 0), at < channels * units);
    }
    commit_copies();
  }

  TENON_INLINE void run() {
    if (threadIdx.x == 0) {
      arrived.initialize(1);
      arrived.expect(4 * blocks * units);
      publish_barriers();
    }
    cluster_arrive();
    start_weights();
    cluster_wait();
    Hidden::prefetch_constants(p, least(int(threadIdx.x), units - 1));
    Gate::prefetch_constants(p, least(first_channel + own, channels - 1));
    wait_for_earlier_kernels(p);
    Index first = sum_channels();
    find_hidden();
    const auto gates = find_gates();
    // A block must be there for as long as its own sends are under way.
    cluster_arrive();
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
    cluster_wait();
  }
};

template <class Problem, int... Settings, class Params>
TENON_INLINE void gate(const Params& p) {
  using Block = GateBlock<Problem, Params, Settings...>;
  extern __shared__ __align__(16) unsigned char shared[];
  Block{p, *reinterpret_cast<typename Block::Shared*>(shared)}.run();
}

}  // namespace tenon
