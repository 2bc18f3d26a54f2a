// Softmax and normalization along the middle one of three axes, as channels-last group norm is.
#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/kernels/kernels.h"
#include "cpu/simd/columns.h"
#include "cpu/threads.h"

namespace tenon::cpu {
namespace {

/// Each matrix is cut into bands of whole groups of columns. If that gives the threads too little
/// to share, its rows are cut into parts too.
class ColumnNormalizer {
 public:
  ColumnNormalizer(StepContext& step, const Result& result)
      : input_(step.place(step.anchor().inputs[0])),
        result_(result),
        shape_(step.sizing.dims(step.anchor().output())),
        epsilon_(step.anchor().attributes.real("epsilon")),
        centered_(step.anchor().attributes.flag("centered")),
        group_(step.anchor().attributes.has("group") ? step.anchor().attributes.integer("group")
                                                     : 1),
        band_(std::min(shape_[2], widest_band / group_ * group_)),
        bands_(shape_[0] * ceil_divide(shape_[2], band_)),
        part_rows_(bands_ < 16 ? std::max<std::int64_t>(ceil_divide(shape_[1], 32), 64)
                               : shape_[1]),
        parts_(ceil_divide(shape_[1], part_rows_)),
        threads_(step.threads_for(2.0 * static_cast<double>(product(shape_)))),
        sums_(step.scratch(parts_ > 1 ? bands_ * parts_ * 2 * band_ * sizeof(double) : 0)) {}

  void operator()(const Bindings& bindings) const {
    if (parts_ > 1) {
      share(threads_, bands_ * parts_, [&](int, std::int64_t item, std::int64_t end) {
        for (; item < end; ++item)
          measure(bindings, item, sums_.in<double>(bindings) + item * 2 * band_);
      });
    }
    share(threads_, bands_ * parts_, [&](int, std::int64_t item, std::int64_t end) {
      for (; item < end; ++item) normalize(bindings, item);
    });
  }

 private:
  static constexpr std::int64_t widest_band = 512;
  using Columns = std::array<double, widest_band>;

  struct Part {
    /// Of the first element, with all matrices' rows counted as one's.
    std::int64_t row, column;
    Band band;
  };

  Part part(const Bindings& bindings, std::int64_t item) const {
    const std::int64_t each = bands_ / shape_[0], first = item % parts_ * part_rows_;
    const std::int64_t row = item / parts_ / each * shape_[1] + first,
                       column = item / parts_ % each * band_;
    return {
        row,
        column,
        {input_.in<float>(bindings) + row * shape_[2] + column,
         std::min(part_rows_, shape_[1] - first), std::min(band_, shape_[2] - column), shape_[2]}};
  }

  /// Sums are taken about each group's first element, so that they do not cancel.
  Columns pivots(const Bindings& bindings, std::int64_t item) const {
    const Band top = part(bindings, item - item % parts_).band;
    Columns found{};
    for (std::int64_t i = 0; centered_ && i < top.columns; i += group_)
      std::fill_n(found.data() + i, group_, top.data[i]);
    return found;
  }

  void measure(const Bindings& bindings, std::int64_t item, double* sums) const {
    sum_distances(part(bindings, item).band, pivots(bindings, item).data(), sums, sums + band_);
  }

  void normalize(const Bindings& bindings, std::int64_t item) const {
    std::array<double, 2 * widest_band> own;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    if (parts_ == 1) measure(bindings, item, own.data());
    const double* sums =
        parts_ == 1 ? own.data() : sums_.in<double>(bindings) + (item - item % parts_) * 2 * band_;
    const Part mine = part(bindings, item);
    const auto count = static_cast<double>(shape_[1] * group_);
    Columns means = pivots(bindings, item), scales{};
    for (std::int64_t first = 0; first < mine.band.columns; first += group_) {
      double sum = 0, squares = 0;
      for (const double* at = sums + first; at < sums + parts_ * 2 * band_; at += 2 * band_) {
        for (std::int64_t i = 0; i < group_; ++i) {
          sum += at[i];
          squares += at[band_ + i];
        }
      }
      const double offset = centered_ ? sum / count : 0;
      std::fill_n(means.data() + first, group_, means.at(first) + offset);
      std::fill_n(scales.data() + first, group_,
                  1 / std::sqrt(std::fabs(squares / count - offset * offset) + epsilon_));
    }
    write(bindings, mine, means, scales);
  }

  /// A few rows at a time, so that the epilogue finds them in the nearest cache.
  void write(const Bindings& bindings, const Part& part, const Columns& means,
             const Columns& scales) const {
    const Band& band = part.band;
    const std::int64_t block = std::max<std::int64_t>(2048 / band.columns, 1);
    for (std::int64_t row = 0; row < band.rows; row += block) {
      const std::int64_t rows = std::min(block, band.rows - row);
      const Finish finish = result_.finish(bindings).at(part.row + row, part.column);
      standardize_columns({band.data + row * band.stride, rows, band.columns, band.stride},
                          means.data(), scales.data(), finish.out);
      if (!result_.epilogue.is_empty())
        finish_rows({finish.out, rows, band.columns, band.stride}, finish);
    }
  }

  Place input_;
  Result result_;
  Dims shape_;
  double epsilon_;
  bool centered_;
  std::int64_t group_, band_, bands_, part_rows_, parts_;
  int threads_;
  Place sums_;
};

constexpr std::int64_t softmax_band = 256;

/// `out` has the band's stride.
void softmax_columns(const Band& band, float* out) {
  const std::int64_t count = band.columns;
  std::array<float, softmax_band> each{};
  const auto with_each = [&](ir::Op op, const float* row, float* to) {
    apply_to_run(op, row, each.data(), row, to, count);
  };
  std::copy_n(band.data, count, each.data());
  for (std::int64_t row = 1; row < band.rows; ++row)
    with_each(ir::Op::maximum, band.data + row * band.stride, each.data());
  for (std::int64_t row = 0; row < band.rows; ++row) {
    float* to = out + row * band.stride;
    with_each(ir::Op::subtract, band.data + row * band.stride, to);
    with_each(ir::Op::exp, to, to);
  }
  std::array<double, softmax_band> zeros{}, sums{}, unused{};
  const Band exponentials{out, band.rows, count, band.stride};
  sum_distances(exponentials, zeros.data(), sums.data(), unused.data());
  for (double& sum : std::span(sums).first(count)) sum = 1 / sum;
  standardize_columns(exponentials, zeros.data(), sums.data(), out);
}

Kernel narrow_softmax(StepContext& step, const Result& result, const Dims& shape) {
  const std::int64_t size = shape[1] * shape[2], block = std::max<std::int64_t>(4096 / size, 1);
  return {"columns", [=, input = step.place(step.anchor().inputs[0]), output = result.place,
                      threads = step.threads_for(4.0 * static_cast<double>(product(shape)))](
                         const Bindings& bindings) {
            share(threads, shape[0], [&](int, std::int64_t first, std::int64_t end) {
              for (; first < end; first += block)
                softmax_narrow(input.in<float>(bindings) + first * size,
                               std::min(block, end - first), shape[1], shape[2],
                               output.in<float>(bindings) + first * size);
            });
          }};
}

Kernel column_softmax(StepContext& step, const Result& result) {
  const Dims shape = step.sizing.dims(step.anchor().output());
  if (shape[2] < 16) return narrow_softmax(step, result, shape);
  const std::int64_t length = shape[1], columns = shape[2],
                     bands = ceil_divide(columns, softmax_band);
  return {"columns", [=, input = step.place(step.anchor().inputs[0]), output = result.place,
                      threads = step.threads_for(2.0 * static_cast<double>(product(shape)))](
                         const Bindings& bindings) {
            share(threads, shape[0] * bands, [&](int, std::int64_t item, std::int64_t end) {
              for (; item < end; ++item) {
                const std::int64_t column = item % bands * softmax_band;
                const std::int64_t start = item / bands * length * columns + column;
                softmax_columns({input.in<float>(bindings) + start, length,
                                 std::min(softmax_band, columns - column), columns},
                                output.in<float>(bindings) + start);
              }
            });
          }};
}

}  // namespace

std::optional<Kernel> column_kernel(StepContext& step, const Result& result) {
  if (!step.anchor().attributes.has("axes")) return std::nullopt;
  if (step.anchor().op == ir::Op::softmax) return column_softmax(step, result);
  return Kernel{"columns", ColumnNormalizer(step, result), true};
}

}  // namespace tenon::cpu
