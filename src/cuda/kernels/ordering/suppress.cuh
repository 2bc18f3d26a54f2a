// Non-maximum suppression. A block walks along its row a chunk at a time, with a few threads for
// each box. It tests them against the boxes kept so far or, if there are few rows and many may be
// kept, looks that up in a table of all pairs, which the whole GPU has filled.
#pragma once

#include "block.cuh"

namespace tenon {

/// Separate roundings, as on the CPU, so that both devices keep the same boxes.
TENON_INLINE bool overlap(const float4& a, const float4& b, float threshold) {
  const auto area = [](const float4& box) { return __fmul_rn(box.z - box.x, box.w - box.y); };
  const float4 both{fmaxf(a.x, b.x), fmaxf(a.y, b.y), fminf(a.z, b.z), fminf(a.w, b.w)};
  return both.z > both.x && both.w > both.y &&
         area(both) / (area(a) + area(b) - area(both)) > threshold;
}

template <class Problem, class Params>
struct Candidates {
  const Params& p;
  Index row, length = Problem::length(p);

  TENON_INLINE bool is_eligible(Index at) const {
    return at < length && Problem::eligible(p, row * length + at)[0];
  }

  /// Zeros, unless it is wanted.
  TENON_INLINE float4 box(Index at, bool is_wanted) const {
    Index position = row * length + at;
    if constexpr (Problem::has_picks) {
      const int64 pick = is_wanted ? Problem::pick(p, position)[0] : 0;
      if (is_wanted && (pick < 0 || pick >= Problem::boxes_in_set(p))) {
        Problem::fault(p).raise();
        is_wanted = false;
      }
      const Index set = over(row, over(Problem::rows(p), Problem::sets(p)));
      position = set * Problem::boxes_in_set(p) + pick;
    }
    const auto side = [&](int i) { return is_wanted ? Problem::bound(p, 4 * position + i)[0] : 0; };
    return {side(0), side(1), side(2), side(3)};
  }

  /// Where the eligible boxes end, or `start` if none comes after it. All the block must ask.
  TENON_INLINE Index end_of_eligible(Index start) const {
    __shared__ uint32 shared_end;
    if (threadIdx.x == 0) shared_end = start;
    uint32 end = 0;
#pragma unroll 8
    for (Index at = start + threadIdx.x; at < length; at += blockDim.x)
      end = Problem::eligible(p, row * length + at)[0] ? at + 1 : end;
    __syncthreads();
    if (end > 0) atomicMax(&shared_end, end);
    __syncthreads();
    return shared_end;
  }

  /// In the table, a word has a bit for each of 32 boxes that may strike out the one at `at`.
  TENON_INLINE uint32& rivals(Index word, Index at) const {
    return global<uint32>(p.word[0])[(row * ((length + 31) / 32) + word) * length + at];
  }
};

/// A box and its core. To overlap it by over a share t, another must cover that share of its width
/// and of its height, and so reach each edge of the core. Four comparisons rule out most pairs.
struct TestedBox {
  float4 box, core;
  float threshold;

  TENON_INLINE TestedBox(const float4& given, float threshold) : box(given), threshold(threshold) {
    const float width = box.z - box.x, height = box.w - box.y;
    // Areas that underflow are too coarse for the argument.
    const float share = threshold * (width * height) > 1e-30f ? 0.999f * threshold : 0;
    const float across = fmaxf(share * width, 0), down = fmaxf(share * height, 0);
    core = {box.x + across, box.y + down, box.z - across, box.w - down};
  }

  /// Which of up to 32 boxes overlap it, among those that have a bit in `chosen`.
  TENON_INLINE uint32 overlapping(const float4* others, uint32 chosen) const {
    if (chosen == 0) return 0;
    uint32 doubtful = 0, found = 0;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const float4 other = others[i];
      if ((other.z >= core.x) & (other.w >= core.y) & (other.x <= core.z) & (other.y <= core.w))
        doubtful |= 1u << i;
    }
    for (doubtful &= chosen; doubtful != 0; doubtful &= doubtful - 1) {
      const int i = __ffs(doubtful) - 1;
      found |= uint32(overlap(others[i], box, threshold)) << i;
    }
    return found;
  }
};

/// The bits of word `word` that stand for boxes before `at`.
TENON_INLINE uint32 earlier_bits(Index word, Index at) {
  return word < at / 32 ? ~0u : word == at / 32 ? (1u << at % 32) - 1 : 0;
}

/// A warp fills one word for `Steps` times 32 boxes. Those of boxes that are not eligible are left.
template <class Problem, int Steps, class Params>
TENON_INLINE void find_overlaps(const Params& p) {
  const Index words = (Problem::length(p) + 31) / 32, stretches = (words + Steps - 1) / Steps;
  const Index task = thread_number() / 32, word = within(over(task, stretches), words);
  const Candidates<Problem, Params> all{p, over(task, stretches * words)};
  const int lane = threadIdx.x % 32;
  const Index first = within(task, stretches) * Steps;
  float4* others = dynamic_shared<float4>() + (threadIdx.x - lane);
  wait_for_earlier_kernels();
  if (all.row >= Problem::rows(p) || first + Steps <= word) return;
  const bool is_rival = all.is_eligible(32 * word + lane);
  const uint32 rivals = __ballot_sync(~0u, is_rival);
  if (rivals == 0) return;
  others[lane] = all.box(32 * word + lane, is_rival);
  __syncwarp();
  const float threshold = *Problem::threshold(p);
  for (Index at = 32 * max(first, word) + lane; at < 32 * (first + Steps); at += 32) {
    if (all.is_eligible(at))
      all.rivals(word, at) = TestedBox(all.box(at, true), threshold)
                                 .overlapping(others, rivals & earlier_bits(word, at));
  }
}

/// Which of a chunk's boxes are kept, given which earlier ones of it each overlaps. Every round
/// settles at least one more, and a few rounds usually settle all. `kept` starts as the `alive`.
template <int Words>
TENON_INLINE bool settle(bool alive, const Lanes<uint32, Words>& rivals, uint32* kept) {
  for (bool is_kept = alive;;) {
    uint32 struck = 0;
#pragma unroll
    for (int word = 0; word < Words; ++word) struck |= rivals[word] & kept[word];
    const bool was_kept = is_kept;
    is_kept = alive && struck == 0;
    if (!__syncthreads_or(is_kept != was_kept)) return is_kept;
    const uint32 bits = __ballot_sync(~0u, is_kept);
    if (threadIdx.x % 32 == 0 && threadIdx.x < 32 * Words) kept[threadIdx.x / 32] = bits;
    __syncthreads();
  }
}

template <int Chunk>
struct SuppressedChunk {
  static constexpr int words = Chunk / 32, most_helpers = 1024 / Chunk;

  float4 boxes[Chunk];
  /// For each box, the earlier ones of the chunk that overlap it.
  uint32 rivals[words][Chunk];
  /// Those that each helper has found no kept rival for.
  uint32 spared[most_helpers][words];
};

/// Each box has a few helpers, which share the words of its rivals. Shared memory has the chunk and
/// then a bit for each kept box: of the row if there is a table, and else of the chunk.
template <class Problem, int Chunk, class Params>
TENON_INLINE void suppress(const Params& p) {
  constexpr int words = Chunk / 32;
  const Candidates<Problem, Params> all{p, Index(blockIdx.x)};
  const bool has_table = p.word[0] != 0;
  const int own = threadIdx.x % Chunk, helper = threadIdx.x / Chunk, helpers = blockDim.x / Chunk;
  float4* winners = global<float4>(p.word[1]) + all.row * Index(p.word[2]);
  auto& chunk = *dynamic_shared<SuppressedChunk<Chunk>>();
  uint32* kept_so_far = reinterpret_cast<uint32*>(&chunk + 1);
  auto* result = Problem::output(p) + all.row * all.length;
  wait_for_earlier_kernels();
  const float threshold = *Problem::threshold(p);
  const int64 limit = *Problem::limit(p);
  Index count = 0, start = 0, end = all.length;
  bool knows_end = false;
  for (int span, surplus = 1; start < end && count < limit; start += span) {
    // Near the limit a part of a chunk is likely to be enough, but less so each time.
    const int wanted = least(limit - count, int64(Chunk));
    span = least((wanted + wanted * surplus / 2 + 31) / 32 * 32, Chunk);
    if (span < Chunk) surplus *= 4;
    const Index at = start + own;
    uint32* kept = kept_so_far + (has_table ? start / 32 : 0);
    bool alive = own < span && all.is_eligible(at);
    const TestedBox tested(all.box(at, alive && !has_table), threshold);
    if (alive && has_table) {
      uint32 struck = 0;
#pragma unroll 16
      for (Index word = helper; word < start / 32; word += helpers)
        struck |= kept_so_far[word] == 0 ? 0 : all.rivals(word, at) & kept_so_far[word];
      alive = struck == 0;
    } else {
      for (Index word = helper; alive && 32 * word < count; word += helpers)
        alive = tested.overlapping(winners + 32 * word, earlier_bits(word, count)) == 0;
    }
    uint32 bits = __ballot_sync(~0u, alive);
    if (own % 32 == 0) chunk.spared[helper][own / 32] = bits;
    __syncthreads();
    for (int other = 0; other < helpers; ++other) bits &= chunk.spared[other][own / 32];
    alive = bits >> own % 32 & 1;
    if (helper == 0) {
      if (own % 32 == 0) kept[own / 32] = bits;
      chunk.boxes[own] = tested.box;
    }
    if (__syncthreads_or(alive)) {
      for (int word = helper; word < words; word += helpers) {
        const uint32 chosen = alive ? kept[word] & earlier_bits(word, own) : 0;
        chunk.rivals[word][own] = !has_table ? tested.overlapping(chunk.boxes + 32 * word, chosen)
                                  : chosen == 0 ? 0
                                                : all.rivals(start / 32 + word, at);
      }
      __syncthreads();
      alive = settle(alive, each<uint32, words>([&](int i) { return chunk.rivals[i][own]; }), kept);
      Index place = count;
#pragma unroll
      for (int word = 0; word < words; ++word) {
        place += __popc(kept[word] & earlier_bits(word, own));
        count += __popc(kept[word]);
      }
      alive = alive && place < limit;
      if (alive && !has_table && helper == 0) winners[place] = tested.box;
      __syncthreads();
    } else if (!knows_end) {
      // Most of a row is usually below the threshold, and is then not worth a walk.
      end = all.end_of_eligible(start + span);
      knows_end = true;
    }
    if (own < span && at < all.length && helper == 0) result[at] = {alive};
  }
  for (Index at = start + threadIdx.x; at < all.length; at += blockDim.x) result[at] = {false};
}

}  // namespace tenon
