#include "cpu/kernels/product.h"

#include "cpu/kernels/operand.h"
#include "cpu/kernels/panels.h"
#include "cpu/threads.h"

namespace tenon::cpu {
namespace {

/// A panel is mostly zeros if there are few columns, and not worth packing if there are few rows.
enum class Method { panels, few_columns, few_rows };

Method choose_method(const Product& product) {
  const std::int64_t lanes = instructions().lanes;
  if (!product.has_contiguous_columns || product.segment < lanes) return Method::panels;
  if (product.columns * 4 <= lanes) return Method::few_columns;
  return product.rows <= 3 && product.segment == product.depth ? Method::few_rows : Method::panels;
}

/// Null if the right operand is no constant, or there is no room.
std::shared_ptr<void> pack_once(StepContext& step, const Product& product) {
  if (!product.constant) return nullptr;
  const Panels panels(product.columns);
  const std::int64_t floats = panels.padded_columns() * product.depth;
  const auto pack = [&](void* memory) {
    for (std::int64_t batch = 0; batch < product.batches; ++batch)
      panels.pack(product.right({}, batch), static_cast<float*>(memory) + batch * floats);
  };
  return step.weights.get_if_room(*product.constant, fmt::format("panels of {}", product.columns),
                                  product.batches * floats * sizeof(float), pack);
}

/// An item of work is one panel of one block of rows. The depth is cut into slabs, for which the
/// block stays in the second cache.
class BlockedProduct {
 public:
  BlockedProduct(StepContext& step, Product product, Result result, std::shared_ptr<void> packed)
      : product_(std::move(product)),
        result_(std::move(result)),
        panels_(product_.columns),
        method_(choose_method(product_)),
        threads_(step.threads_for(static_cast<double>(step.sizing.count(step.group.output())) *
                                  (1 + static_cast<double>(product_.depth) / 8))),
        packed_(std::move(packed)),
        fetches_results_(step.sizing.count(step.group.output()) > resident_floats) {
    choose_blocks();
    const std::int64_t segments = product_.depth / product_.segment;
    table_ = step.scratch_for<const float*>(threads_, block_ * segments + panels_.width);
    spare_ = step.scratch_for<float>(threads_, product_.copies_rows ? block_ * product_.depth : 0);
    sums_ = step.scratch_for<float>(threads_, band_ * block_ * panels_.width);
    panel_buffer_ = step.scratch_for<float>(threads_, packed_ ? 0 : slab_ * panels_.width);
  }

  std::string name() const {
    if (method_ != Method::panels) return "panels by dot products";
    return packed_ ? "panels" : "panels, packed in passing";
  }

  void operator()(const Bindings& bindings) const {
    const std::int64_t blocks = ceil_divide(product_.rows, block_);
    share(threads_, product_.batches * blocks * panels_.count,
          [&](int thread, std::int64_t item, std::int64_t end) {
            Lookahead lookahead;
            while (item < end) {
              const std::int64_t block = item / panels_.count, first = item % panels_.count;
              const std::int64_t count = std::min(
                  {end - item, panels_.count - first, slab_ < product_.depth ? band_ : end});
              const std::int64_t row = block % blocks * block_;
              run(start(bindings, thread,
                        {block / blocks, row, std::min(block_, product_.rows - row)}),
                  first, first + count, lookahead);
              item += count;
            }
          });
  }

 private:
  /// One thread's work on one block.
  struct Job {
    Rows rows;
    Matrix right;
    const float* packed;
    Finish finish;
    float* sums;
    float* panel_buffer;
    const float** column_table;
    /// The stretch of the depth that is multiplied.
    std::int64_t start, stop;
  };

  std::int64_t packed_floats() const { return panels_.padded_columns() * product_.depth; }
  bool has_small_weights() const { return packed_ && packed_floats() <= resident_floats; }

  void choose_blocks() {
    constexpr std::int64_t most_segments = 1 << 15;
    const std::int64_t rows = std::min(has_small_weights() ? 16 * tile_rows : most_rows,
                                       most_segments * product_.segment / product_.depth + 1);
    block_ = block_rows(product_.rows, rows, tile_rows, product_.batches * panels_.count, threads_);
    // With few rows, packing weighs more, and is cheaper if it stays in the first cache.
    const bool is_shallow = !packed_ && block_ <= 16 * tile_rows;
    slab_ = even_part(product_.depth, is_shallow ? most_depth / 3 : most_depth, panels_.lanes);
    if (slab_ < product_.depth)
      band_ = even_part(panels_.count, resident_floats / (block_ * panels_.width));
  }

  Job start(const Bindings& bindings, int thread, const RowBlock& block) const {
    const float** table = table_.in(bindings, thread);
    product_.left(bindings, block, table + panels_.width, spare_.in(bindings, thread));
    const auto [first, end] = product_.live_depth ? product_.live_depth(block)
                                                  : std::pair{std::int64_t{0}, product_.depth};
    return {{table + panels_.width, block.count, product_.segment},
            product_.right(bindings, block.batch),
            packed_ ? static_cast<float*>(packed_.get()) + block.batch * packed_floats() : nullptr,
            product_.finish_of(block, result_.finish(bindings)),
            sums_.in(bindings, thread),
            panel_buffer_.in(bindings, thread),
            table,
            first,
            end};
  }

  void run(const Job& job, std::int64_t first, std::int64_t end, Lookahead& lookahead) const {
    if (method_ != Method::panels) {
      for (std::int64_t panel = first; panel < end; ++panel) run_dot_products(job, panel);
      return;
    }
    for (std::int64_t slab = job.start; slab < job.stop;
         slab += std::min(job.stop - slab, slab_ - slab % slab_)) {
      // The cuts stay where they are, so that the sums do not depend on the blocks.
      const std::int64_t depth = std::min(job.stop - slab, slab_ - slab % slab_);
      for (std::int64_t panel = first; panel < end; ++panel) {
        lookahead.clear();
        if (panel + 1 < end)
          fetch_weights(job, panel + 1, slab, lookahead);
        else if (slab + depth < job.stop)
          fetch_weights(job, first, slab + depth, lookahead);
        else
          fetch_weights(job, end % panels_.count, job.start, lookahead);
        if (fetches_results_ && slab + depth == job.stop) fetch_results(job, panel, lookahead);
        const std::int64_t packing = packed_ ? 0 : panels_.width / panels_.lanes / 2;
        lookahead.spread_over(depth * ((job.rows.count + tile_rows - 1) / tile_rows + packing));
        run_slab(job, panel, slab, depth,
                 job.sums + (band_ > 1 ? panel - first : 0) * block_ * panels_.width, lookahead);
      }
    }
  }

  const float* packed_at(const Job& job, std::int64_t panel, std::int64_t row) const {
    return job.packed + panel * panels_.width * product_.depth + row * panels_.width_of(panel);
  }

  void fetch_weights(const Job& job, std::int64_t panel, std::int64_t slab,
                     Lookahead& lookahead) const {
    const std::int64_t depth = std::min(slab_, product_.depth - slab);
    if (block_ < product_.rows && has_small_weights()) return;
    const Matrix part =
        job.right.part(slab, depth, panel * panels_.width, panels_.columns_of(panel));
    if (packed_)
      lookahead.add(packed_at(job, panel, slab), depth * panels_.width_of(panel));
    else if (part.row_stride == 1)
      lookahead.add(part.data, part.rows, part.columns, part.column_stride);
    else if (part.column_stride == 1)
      lookahead.add(part.data, part.columns, part.rows, part.row_stride);
  }

  /// Those of the next item.
  void fetch_results(const Job& job, std::int64_t panel, Lookahead& lookahead) const {
    const std::int64_t next = (panel + 1) % panels_.count;
    const Finish part = job.finish.at(next == 0 ? job.rows.count : 0, next * panels_.width);
    for (const float* first : {part.residual, static_cast<const float*>(part.out)})
      lookahead.add(first, panels_.columns_of(next), job.rows.count, part.stride);
  }

  void run_slab(const Job& job, std::int64_t panel, std::int64_t slab, std::int64_t depth,
                float* sums, Lookahead& lookahead) const {
    const std::int64_t column = panel * panels_.width;
    const std::int64_t columns = panels_.columns_of(panel), width = panels_.width_of(panel);
    const Finish finish = job.finish.at(0, column);
    if (!packed_)
      pack_panel(job.right.part(slab, depth, column, columns), width, job.panel_buffer, &lookahead);
    multiply_panel({job.rows,
                    slab,
                    depth,
                    packed_ ? packed_at(job, panel, slab) : job.panel_buffer,
                    {sums, job.rows.count, columns, width},
                    slab > job.start,
                    slab + depth == job.stop ? &finish : nullptr},
                   lookahead);
  }

  void run_dot_products(const Job& job, std::int64_t panel) const {
    const std::int64_t column = panel * panels_.width, columns = panels_.columns_of(panel);
    const Matrix vectors = job.right.transposed().part(column, columns, 0, product_.depth);
    if (method_ == Method::few_columns) {
      for (std::int64_t i = 0; i < columns; ++i)
        multiply_vector(job.rows, vectors.at(i, 0), product_.depth, job.sums + i, columns);
    } else {
      list_rows(vectors, job.column_table, nullptr);
      for (std::int64_t row = 0; row < job.rows.count; ++row)
        multiply_vector({job.column_table, columns, product_.depth}, job.rows.table[row],
                        product_.depth, job.sums + row * columns, 1);
    }
    finish_rows({job.sums, job.rows.count, columns, columns}, job.finish.at(0, column));
  }

  Product product_;
  Result result_;
  Panels panels_;
  Method method_;
  int threads_;
  /// Null if each slab of a panel is packed when it is needed.
  std::shared_ptr<void> packed_;
  bool fetches_results_;
  std::int64_t block_ = 0, slab_ = 0;
  /// The panels whose sums are kept from one slab to the next.
  std::int64_t band_ = 1;
  PerThread<const float*> table_;
  PerThread<float> spare_, sums_, panel_buffer_;
};

}  // namespace

Kernel product_kernel(StepContext& step, Product product, const Result& result) {
  std::shared_ptr<void> packed;
  if (choose_method(product) == Method::panels) {
    packed = pack_once(step, product);
    if (auto kernel = packed ? std::nullopt : swapped_product_kernel(step, product, result))
      return *std::move(kernel);
  }
  const BlockedProduct blocked(step, std::move(product), result, std::move(packed));
  return {blocked.name(), blocked, true};
}

}  // namespace tenon::cpu
