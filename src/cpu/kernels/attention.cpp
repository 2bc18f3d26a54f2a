// Attention, for many queries and for few.
#include <array>

#include "cpu/kernels/attention_scores.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operand.h"
#include "cpu/kernels/panels.h"
#include "cpu/simd/weighted_rows.h"
#include "cpu/threads.h"

namespace tenon::cpu {
namespace {

/// The operands and the result, by heads. Heads are numbered through the whole batch.
struct AttentionHeads {
  AttentionHeads(const StepContext& step, const Result& result)
      : place(result.place),
        q(step.sizing.dims(step.anchor().inputs[0])),
        v(step.sizing.dims(step.anchor().inputs[2])),
        group(q[2] / v[2]),
        batch_of_q{q[0], q[2]},
        batch_of_v{v[0], v[2]} {
    for (std::size_t index = 0; index < ir::mask_operand; ++index)
      operands.emplace_back(step, index, 4).swap_axes(1, 2);
  }

  Matrix queries(const Bindings& bindings, std::int64_t head) const {
    return operands[0].matrix(bindings, batch_of_q, head);
  }
  Matrix keys(const Bindings& bindings, std::int64_t shared) const {
    return operands[1].matrix(bindings, batch_of_v, shared);
  }
  Matrix values(const Bindings& bindings, std::int64_t shared) const {
    return operands[2].matrix(bindings, batch_of_v, shared);
  }
  float* out(const Bindings& bindings, const AttentionScores::Row& row) const {
    return place.in<float>(bindings) + ((row.batch * q[1] + row.query) * q[2] + row.head) * v[3];
  }
  double products() const {
    return static_cast<double>(q[0] * q[1] * q[2] * v[3]) * static_cast<double>(v[1]);
  }

  Place place;
  /// The shapes: batch, positions, heads and features.
  Dims q, v;
  std::int64_t group;
  Dims batch_of_q, batch_of_v;
  std::vector<Operand> operands;
};

/// Takes a block of one head's queries at a time, so that their scores stay in cache.
class BlockedAttention {
 public:
  BlockedAttention(StepContext& step, const Result& result)
      : heads_(step, result),
        keys_(heads_.v[1]),
        features_(heads_.v[3]),
        block_(even_part(heads_.q[1], 4 * tile_rows, tile_rows)),
        threads_(step.threads_for(heads_.products() / 4)),
        scores_(step, threads_),
        packed_keys_(step.scratch_for<float>(threads_, keys_.padded_columns() * heads_.q[3])),
        packed_values_(
            step.scratch_for<float>(threads_, features_.padded_columns() * keys_.columns)),
        weights_(step.scratch_for<float>(threads_, block_ * keys_.padded_columns())),
        sums_(step.scratch_for<float>(threads_, block_ * features_.width)),
        scaled_(step.scratch_for<float>(threads_, block_ * heads_.q[3])) {}

  void operator()(const Bindings& bindings) const {
    const Dims& q = heads_.q;
    const std::int64_t blocks = ceil_divide(q[1], block_);
    share(threads_, q[0] * q[2] * blocks, blocks,
          [&](int thread, std::int64_t first, std::int64_t end) {
            for (std::int64_t item = first; item < end; ++item) {
              const std::int64_t head = item / blocks, query = item % blocks * block_;
              const ir::KeyWindow window = scores_.window(bindings, head / q[2]);
              if (item == first || item % (blocks * heads_.group) == 0)
                pack(bindings, thread, head / heads_.group, window.length);
              attend(bindings, thread, window, {head / q[2], head % q[2], query},
                     std::min(block_, q[1] - query));
            }
          });
  }

 private:
  using Row = AttentionScores::Row;
  using Table = std::array<const float*, 4 * tile_rows>;

  void pack(const Bindings& bindings, int thread, std::int64_t shared, std::int64_t length) const {
    if (length == 0) return;
    const Matrix keys = heads_.keys(bindings, shared).transposed();
    for (std::int64_t panel = 0; panel * keys_.width < length; ++panel) {
      const std::int64_t key = panel * keys_.width;
      pack_panel(keys.part(0, keys.rows, key, keys_.columns_of(panel)), keys_.width_of(panel),
                 packed_keys_.in(bindings, thread) + key * keys.rows);
    }
    features_.pack(heads_.values(bindings, shared).part(0, length, 0, features_.columns),
                   packed_values_.in(bindings, thread));
  }

  /// Multiplies `count` queries by the panels that hold the keys from `first` to `end`.
  void score(const Bindings& bindings, int thread, const Row& top, std::int64_t count,
             std::int64_t first, std::int64_t end) const {
    const std::int64_t depth = heads_.q[3];
    const Matrix queries = heads_.queries(bindings, top.batch * heads_.q[2] + top.head);
    Table table{};
    for (std::int64_t row = 0; row < count; ++row) {
      float* scaled = scaled_.in(bindings, thread) + row * depth;
      table[row] = scores_.scales_queries() ? scaled : queries.at(top.query + row, 0);
      if (scores_.scales_queries())
        scores_.scale_query(queries.at(top.query + row, 0), depth, scaled);
    }
    Lookahead idle;
    for (std::int64_t panel = first / keys_.width; panel * keys_.width < end; ++panel) {
      const std::int64_t key = panel * keys_.width;
      const Sums products{weights_.in(bindings, thread) + key, count, keys_.columns_of(panel),
                          keys_.padded_columns()};
      multiply_panel({{table.data(), count, depth},
                      0,
                      depth,
                      packed_keys_.in(bindings, thread) + key * depth,
                      products},
                     idle);
    }
  }

  void attend(const Bindings& bindings, int thread, const ir::KeyWindow& window, const Row& top,
              std::int64_t count) const {
    const std::int64_t first = window.first(top.query), end = window.end(top.query + count - 1);
    const std::int64_t stride = heads_.q[2] * features_.columns;
    float* out = heads_.out(bindings, top);
    if (first < end) score(bindings, thread, top, count, first, end);
    Table table{};
    for (std::int64_t row = 0; row < count && first < end; ++row) {
      float* weights = weights_.in(bindings, thread) + row * keys_.padded_columns();
      scores_.weigh(bindings, thread, {top.batch, top.head, top.query + row}, window, first, end,
                    weights);
      table[row] = weights + first;
    }
    Lookahead idle;
    for (std::int64_t panel = 0; panel < features_.count && first < end; ++panel) {
      const std::int64_t column = panel * features_.width;
      const Finish finish{out + column, stride};
      const float* values = packed_values_.in(bindings, thread) + column * window.length +
                            first * features_.width_of(panel);
      const Sums sums{sums_.in(bindings, thread), count, features_.columns_of(panel),
                      features_.width};
      multiply_panel(
          {{table.data(), count, end - first}, 0, end - first, values, sums, false, &finish}, idle);
    }
    for (std::int64_t row = 0; row < count; ++row) {
      if (window.first(top.query + row) >= window.end(top.query + row))
        std::fill_n(out + row * stride, features_.columns, 0.0F);
    }
  }

  AttentionHeads heads_;
  Panels keys_, features_;
  std::int64_t block_;
  int threads_;
  AttentionScores scores_;
  PerThread<float> packed_keys_, packed_values_, weights_, sums_, scaled_;
};

/// Reads keys and values where they lie, once for all the queries that share them. So that a few
/// heads keep all threads busy, the keys are cut into parts, whose number depends on shapes alone.
class DirectAttention {
 public:
  DirectAttention(StepContext& step, const Result& result)
      : heads_(step, result),
        shared_heads_(heads_.v[0] * heads_.v[2]),
        rows_(heads_.q[1] * heads_.group),
        parts_(std::min(ceil_divide(heads_.v[1], 256), ceil_divide(32, shared_heads_))),
        threads_(step.threads_for(heads_.products() / 2)),
        scores_(step, threads_),
        weights_(step.scratch(shared_heads_ * rows_ * heads_.v[1] * sizeof(float))),
        sums_(step.scratch(shared_heads_ * rows_ * parts_ * heads_.v[3] * sizeof(float))),
        scaled_(step.scratch_for<float>(threads_, rows_ * heads_.q[3])) {}

  void operator()(const Bindings& bindings) const {
    const auto for_each = [&](std::int64_t count, auto function) {
      share(threads_, shared_heads_ * count, [&](int thread, std::int64_t first, std::int64_t end) {
        for (std::int64_t item = first; item < end; ++item)
          (this->*function)(bindings, thread, item / count, item % count);
      });
    };
    for_each(parts_, &DirectAttention::score);
    for_each(rows_, &DirectAttention::weigh);
    for_each(parts_, &DirectAttention::add_values);
    for_each(rows_, &DirectAttention::add_parts);
  }

 private:
  /// So many keys or values stay in the first cache while each row passes over them.
  static constexpr std::int64_t stretch = 32;

  AttentionScores::Row row_at(std::int64_t shared, std::int64_t row) const {
    return {shared / heads_.v[2], shared % heads_.v[2] * heads_.group + row % heads_.group,
            row / heads_.group};
  }
  float* weights(const Bindings& bindings, std::int64_t shared, std::int64_t row) const {
    return weights_.in<float>(bindings) + (shared * rows_ + row) * heads_.v[1];
  }
  float* sums(const Bindings& bindings, std::int64_t shared, std::int64_t row,
              std::int64_t part) const {
    return sums_.in<float>(bindings) + ((shared * rows_ + row) * parts_ + part) * heads_.v[3];
  }

  /// The first key of a part, and the end.
  std::pair<std::int64_t, std::int64_t> keys_of(const Bindings& bindings, std::int64_t shared,
                                                std::int64_t part) const {
    const ir::KeyWindow window = scores_.window(bindings, shared / heads_.v[2]);
    const std::int64_t first = window.first(0), count = window.end(heads_.q[1] - 1) - first;
    return {first + count * part / parts_, first + count * (part + 1) / parts_};
  }

  void score(const Bindings& bindings, int thread, std::int64_t shared, std::int64_t part) const {
    const std::int64_t depth = heads_.q[3];
    float* scaled = scaled_.in(bindings, thread);
    for (std::int64_t row = 0; row < rows_; ++row) {
      const Matrix queries = heads_.queries(bindings, shared * heads_.group + row % heads_.group);
      scores_.scale_query(queries.at(row / heads_.group, 0), depth, scaled + row * depth);
    }
    const Matrix keys = heads_.keys(bindings, shared);
    const auto [first, end] = keys_of(bindings, shared, part);
    std::array<const float*, stretch> table{};
    for (std::int64_t key = first; key < end; key += stretch) {
      const std::int64_t count = std::min(stretch, end - key);
      for (std::int64_t i = 0; i < count; ++i) table[i] = keys.at(key + i, 0);
      for (std::int64_t row = 0; row < rows_; ++row) {
        multiply_vector({table.data(), count, depth}, scaled + row * depth, depth,
                        weights(bindings, shared, row) + key, 1);
      }
    }
  }

  void weigh(const Bindings& bindings, int thread, std::int64_t shared, std::int64_t row) const {
    const ir::KeyWindow window = scores_.window(bindings, shared / heads_.v[2]);
    scores_.weigh(bindings, thread, row_at(shared, row), window, window.first(0),
                  window.end(heads_.q[1] - 1), weights(bindings, shared, row));
  }

  void add_values(const Bindings& bindings, int /*thread*/, std::int64_t shared,
                  std::int64_t part) const {
    const Matrix values = heads_.values(bindings, shared);
    const auto [first, end] = keys_of(bindings, shared, part);
    for (std::int64_t row = 0; row < rows_; ++row)
      std::fill_n(sums(bindings, shared, row, part), values.columns, 0.0F);
    for (std::int64_t key = first; key < end; key += stretch) {
      const Matrix some = values.part(key, std::min(stretch, end - key), 0, values.columns);
      for (std::int64_t row = 0; row < rows_; ++row)
        add_weighted_rows(some, weights(bindings, shared, row) + key,
                          sums(bindings, shared, row, part));
    }
  }

  void add_parts(const Bindings& bindings, int /*thread*/, std::int64_t shared,
                 std::int64_t row) const {
    const AttentionScores::Row at = row_at(shared, row);
    const ir::KeyWindow window = scores_.window(bindings, at.batch);
    float* out = heads_.out(bindings, at);
    if (window.first(at.query) < window.end(at.query))
      sum_columns(sums(bindings, shared, row, 0), parts_, heads_.v[3], 1, out);
    else
      std::fill_n(out, heads_.v[3], 0.0F);
  }

  AttentionHeads heads_;
  std::int64_t shared_heads_;
  /// For each head of keys.
  std::int64_t rows_;
  std::int64_t parts_;
  int threads_;
  AttentionScores scores_;
  Place weights_, sums_;
  PerThread<float> scaled_;
};

}  // namespace

std::optional<Kernel> attention_kernel(StepContext& step, const Result& result) {
  // Packing the keys and values pays once a tile of queries reads them.
  if (step.sizing.dims(step.anchor().inputs[0])[1] < tile_rows - 1)
    return Kernel{"attention, few queries", DirectAttention(step, result)};
  return Kernel{"attention", BlockedAttention(step, result)};
}

}  // namespace tenon::cpu
