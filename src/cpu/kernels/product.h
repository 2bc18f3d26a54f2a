// Matrix products, cut into blocks for the caches and the threads.
#pragma once

#include "cpu/epilogue.h"
#include "cpu/simd/multiply.h"

namespace tenon::cpu {

/// Some rows of the left operand of one product of a batch.
struct RowBlock {
  std::int64_t batch, first, count;
};

template <class T>
struct ProductOf {
  std::int64_t batches, rows, columns, depth;
  /// The length of the segments that a row of the left operand is made of.
  std::int64_t segment;
  /// Fills the table of a block's segments. It may copy rows to `spare`, if `copies_rows` is set.
  std::function<void(const Bindings&, const RowBlock&, const T** table, T* spare)> left = {};
  bool copies_rows = false;
  /// If it is set, it gives a stretch of the depth, never empty, outside which a block is zero.
  std::function<std::pair<std::int64_t, std::int64_t>(const RowBlock&)> live_depth = {};
  /// Set if there is one product, and its left operand is a matrix with contiguous rows.
  std::function<MatrixOf<T>(const Bindings&)> whole_left = {};
  /// The right operand of one product, with the depth as its rows. That of a constant needs no
  /// bindings.
  std::function<MatrixOf<T>(const Bindings&, std::int64_t batch)> right = {};
  /// Whether each of its columns is contiguous.
  bool has_contiguous_columns = true;
  std::optional<ir::Value> constant = {};
  /// Whether the batch's results lie side by side, as groups do, and not one below the other.
  bool is_grouped = false;

  /// The part of the whole result's finish that is a block's.
  Finish finish_of(const RowBlock& block, const Finish& whole) const {
    return is_grouped ? whole.at(block.first, block.batch * columns)
                      : whole.at(block.batch * rows + block.first, 0);
  }
};

using Product = ProductOf<float>;

Kernel product_kernel(StepContext& step, Product product, const Result& result);
Kernel product_kernel(StepContext& step, ProductOf<std::int8_t> product, const Result& result);

/// Declines unless it is cheaper than packing the right operand in every run.
std::optional<Kernel> swapped_product_kernel(StepContext& step, const Product& product,
                                             const Result& result);

}  // namespace tenon::cpu
