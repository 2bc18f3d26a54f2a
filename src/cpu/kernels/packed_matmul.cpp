// A product whose weights stay packed. Few rows meet them as they are unpacked into registers. For
// more, each slab of a panel is unpacked into the cache, and multiplied as any other.
#include "cpu/kernels/packed_matmul.h"

#include "cpu/kernels/operand.h"
#include "cpu/kernels/panels.h"
#include "cpu/simd/unpack.h"
#include "cpu/threads.h"
#include "ir/primitives/packed.h"

namespace tenon::cpu {
namespace {

PackedRows packed_rows(const StepContext& step) {
  const ir::Node& node = step.anchor();
  const ir::Packing packing(node.attributes);
  const auto operand = [&](std::size_t index) -> const Tensor& {
    return step.sizing.type(node.inputs[index]).value.value();
  };
  return {operand(1).data<std::uint8_t>(),
          operand(2).data<float>(),
          node.inputs.size() > 3 ? operand(3).data<float>() : nullptr,
          operand(1).shape()[0],
          operand(2).shape()[1] * packing.block,
          packing.bits,
          packing.block};
}

/// An item of work is one panel of one block of rows.
class UnpackingProduct {
 public:
  UnpackingProduct(StepContext& step, Result result)
      : weights_(packed_rows(step)),
        result_(std::move(result)),
        batch_(step.sizing.dims(step.anchor().inputs[0])),
        input_(step, 0, batch_.size()),
        rows_(product(batch_) / weights_.depth),
        panels_(weights_.count),
        threads_(step.threads_for(static_cast<double>(rows_ * weights_.count) *
                                  static_cast<double>(weights_.depth) / 8)),
        block_(even_part(rows_, most_rows, has_few_rows() ? 1 : tile_rows)),
        // With few rows, unpacking weighs more, and is cheaper if it stays in the first cache.
        slab_(even_part(weights_.depth, block_ <= 16 * tile_rows ? slab_unit : most_depth,
                        slab_unit)),
        ordered_(step.scratch(rows_ * weights_.depth * sizeof(float))),
        spare_(step.scratch_for<float>(threads_, weights_.depth)),
        sums_(step.scratch_for<float>(threads_, block_ * panels_.width)),
        slabs_(step.scratch_for<float>(
            threads_, has_few_rows() ? 0 : 2 * (slab_ + blocks()) * panels_.width)),
        table_(step.scratch_for<const float*>(threads_, block_)) {
    batch_.resize(batch_.size() - 2);
  }

  bool has_few_rows() const { return rows_ <= 2 * tile_rows; }

  void operator()(const Bindings& bindings) const {
    share(has_few_rows() ? 1 : threads_, rows_,
          [&](int thread, std::int64_t row, std::int64_t end) {
            for (; row < end; ++row) order_row(bindings, thread, row);
          });
    share(threads_, ceil_divide(rows_, block_) * panels_.count,
          [&](int thread, std::int64_t item, std::int64_t end) {
            for (; item < end; ++item)
              run(bindings, thread, item / panels_.count * block_, item % panels_.count);
          });
  }

 private:
  /// A row's steps for this much depth fill whole vectors, which transpose fastest.
  static constexpr std::int64_t slab_unit = 128;

  std::int64_t blocks() const { return weights_.depth / weights_.block; }

  void order_row(const Bindings& bindings, int thread, std::int64_t row) const {
    const std::int64_t height = rows_ / product(batch_);
    const float* source = nullptr;
    list_rows(
        input_.matrix(bindings, batch_, row / height).part(row % height, 1, 0, weights_.depth),
        &source, spare_.in(bindings, thread));
    float* const out = ordered_.in<float>(bindings) + row * weights_.depth;
    if (has_few_rows())
      order_for_packed(weights_, source, out);
    else
      std::copy_n(source, weights_.depth, out);
  }

  void run(const Bindings& bindings, int thread, std::int64_t row, std::int64_t panel) const {
    const std::int64_t column = panel * panels_.width, depth = weights_.depth;
    const PackedRows weights = weights_.part(column, panels_.columns_of(panel));
    const Sums sums{sums_.in(bindings, thread), std::min(block_, rows_ - row), weights.count,
                    panels_.width_of(panel)};
    const float* input = ordered_.in<float>(bindings) + row * depth;
    const Finish finish = result_.finish(bindings).at(row, column);
    if (has_few_rows()) {
      multiply_packed(weights, input, sums);
      return finish_rows(sums, finish);
    }
    const float** table = table_.in(bindings, thread);
    list_rows(Matrix{input, sums.rows, depth, depth}, table, nullptr);
    const std::int64_t next = (panel + 1) % panels_.count;
    Lookahead lookahead;
    fetch(weights_.part(next * panels_.width, panels_.columns_of(next)), lookahead);
    lookahead.spread_over(depth * (ceil_divide(sums.rows, tile_rows) + 1));
    run_slabs({table, sums.rows, depth}, weights, sums, finish, slabs_.in(bindings, thread),
              lookahead);
  }

  void fetch(const PackedRows& weights, Lookahead& lookahead) const {
    lookahead.add(weights.scales, weights.count * blocks());
    lookahead.add(weights.zeros, weights.count * blocks());
    lookahead.add(weights.steps, weights.count * weights.depth * weights.bits / 8);
  }

  /// The weights are transposed while they are still packed, which takes far fewer shuffles.
  void run_slabs(const Rows& input, const PackedRows& weights, const Sums& sums,
                 const Finish& finish, float* unpacked, Lookahead& lookahead) const {
    const std::int64_t depth = weights.depth, width = sums.stride, per_word = 32 / weights.bits;
    float* const steps = unpacked + slab_ * width;
    float* const scales = steps + slab_ * width;
    float* const zeros = weights.zeros != nullptr ? scales + blocks() * width : nullptr;
    const auto by_depth = [&](const void* rows, std::int64_t length) {
      return Matrix{static_cast<const float*>(rows), weights.count, length, length}.transposed();
    };
    pack_panel(by_depth(weights.scales, blocks()), width, scales);
    if (zeros != nullptr) pack_panel(by_depth(weights.zeros, blocks()), width, zeros);
    const Matrix words = by_depth(weights.steps, depth / per_word);
    for (std::int64_t first = 0; first < depth; first += slab_) {
      const std::int64_t length = std::min(slab_, depth - first);
      pack_panel(words.part(first / per_word, length / per_word, 0, weights.count), width, steps);
      unpack_panel({steps, scales, zeros, first, length, width, weights.bits, weights.block},
                   unpacked, lookahead);
      const Finish* last = first + length == depth ? &finish : nullptr;
      multiply_panel({input, first, length, unpacked, sums, first > 0, last}, lookahead);
    }
  }

  PackedRows weights_;
  Result result_;
  Dims batch_;
  Operand input_;
  std::int64_t rows_;
  Panels panels_;
  int threads_;
  std::int64_t block_, slab_;
  /// The input, with its depth in the order in which the weights are taken.
  Place ordered_;
  PerThread<float> spare_, sums_, slabs_;
  PerThread<const float*> table_;
};

}  // namespace

std::optional<Kernel> packed_matmul_kernel(StepContext& step, const Result& result) {
  const UnpackingProduct product(step, result);
  return Kernel{product.has_few_rows() ? "unpacking dot products" : "unpacking panels", product,
                true};
}

}  // namespace tenon::cpu
