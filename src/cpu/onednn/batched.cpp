#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <cmath>

#include "cpu/onednn/kernels.h"
#include "cpu/vector_math.h"

namespace tenon::cpu {
namespace {

struct Matrix {
  const float* data;
  std::int64_t rows, columns, row_stride, column_stride;

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  bool is_row_major() const {
    return (column_stride == 1 || columns == 1) && (row_stride >= columns || rows == 1);
  }
  bool suits_blas() const { return is_row_major() || transposed().is_row_major(); }
  char order() const { return is_row_major() ? 'N' : 'T'; }
  std::int64_t leading() const {
    return is_row_major() ? std::max(row_stride, columns) : std::max(column_stride, rows);
  }
  float at(std::int64_t row, std::int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
};

/// out = scale a b
void multiply(const Matrix& a, const Matrix& b, float scale, float* out, std::int64_t out_stride) {
  if (a.suits_blas() && b.suits_blas() &&
      dnnl_sgemm(a.order(), b.order(), a.rows, b.columns, a.columns, scale, a.data, a.leading(),
                 b.data, b.leading(), 0, out, out_stride) == dnnl_success)
    return;
  // Rows that overlap, as those of a broadcast do.
  for (std::int64_t row = 0; row < a.rows; ++row) {
    for (std::int64_t column = 0; column < b.columns; ++column) {
      float sum = 0;
      for (std::int64_t i = 0; i < a.columns; ++i) sum += a.at(row, i) * b.at(i, column);
      out[row * out_stride + column] = scale * sum;
    }
  }
}

/// An operand with strides of 0 where it broadcasts, at rank `rank`.
class Operand {
 public:
  Operand(const StepContext& step, std::size_t index, std::size_t rank)
      : place_(step.place(step.group.views[index].base)) {
    const passes::Strided view = step.view(index);
    offset_ = view.offset.number();
    shape_ = ir::to_dims(view.shape);
    strides_ = ir::to_dims(view.strides);
    shape_.insert(shape_.begin(), rank - shape_.size(), 1);
    strides_.insert(strides_.begin(), rank - strides_.size(), 0);
    for (std::size_t axis = 0; axis < rank; ++axis) strides_[axis] *= shape_[axis] == 1 ? 0 : 1;
  }

  void swap_axes(std::size_t a, std::size_t b) {
    std::swap(shape_[a], shape_[b]);
    std::swap(strides_[a], strides_[b]);
  }

  /// Matrix number `position` of a batch of shape `batch`.
  Matrix matrix(const Bindings& bindings, const Dims& batch, std::int64_t position) const {
    std::int64_t offset = offset_;
    for (std::size_t axis = batch.size(); axis-- > 0; position /= batch[axis])
      offset += position % batch[axis] * strides_[axis];
    const std::size_t row = batch.size();
    return {place_.in<float>(bindings) + offset, shape_[row], shape_[row + 1], strides_[row],
            strides_[row + 1]};
  }

 private:
  Place place_;
  std::int64_t offset_;
  Dims shape_;
  Dims strides_;
};

void weigh(float* scores, std::int64_t keys, const Matrix& mask, std::int64_t query,
           bool zero_empty_rows) {
  for (std::int64_t key = 0; mask.data != nullptr && key < keys; ++key)
    scores[key] += mask.at(query, key);
  if (std::isnan(softmax_row(scores, scores, keys)) && zero_empty_rows)
    std::fill_n(scores, keys, 0.0F);
}

}  // namespace

Kernel batched_product_kernel(const StepContext& step, const Place& result) {
  const Dims shape = step.sizing.dims(step.anchor().output());
  const Dims batch(shape.begin(), shape.end() - 2);
  return {
      "oneDNN sgemm", [=, a = Operand(step, 0, shape.size()), b = Operand(step, 1, shape.size()),
                       count = product(batch)](const Bindings& bindings) {
        const auto multiply_one = [&](std::int64_t position) {
          const Matrix left = a.matrix(bindings, batch, position);
          multiply(left, b.matrix(bindings, batch, position).transposed(), 1,
                   result.in<float>(bindings) + position * left.rows * shape.back(), shape.back());
        };
        if (count == 1) return multiply_one(0);  // oneDNN threads it.
#pragma omp parallel for
        for (std::int64_t position = 0; position < count; ++position) multiply_one(position);
      }};
}

Kernel attention_kernel(StepContext& step, const Place& result) {
  constexpr std::int64_t block = 128;  // Queries at a time, so that their scores stay in cache.
  const ir::Node& node = step.anchor();
  std::vector<Operand> operands;
  for (std::size_t index = 0; index < node.inputs.size(); ++index) {
    operands.emplace_back(step, index, 4);
    if (index < 3) operands.back().swap_axes(1, 2);
  }
  const Dims shape = step.sizing.dims(node.output());
  const Dims batch{shape[0], shape[2]};
  const std::int64_t keys = step.sizing.dims(node.inputs[1])[1];
  const Place workspace = step.scratch(omp_get_max_threads() * block * keys * sizeof(float));
  const auto scale = static_cast<float>(node.attributes.real("scale"));
  return {"oneDNN sgemm, rows",
          [=, zero_empty_rows = node.attributes.flag("zero_empty_rows")](const Bindings& bindings) {
            const std::int64_t row_stride = shape[2] * shape[3];
#pragma omp parallel for collapse(2)
            for (std::int64_t head = 0; head < batch[0] * batch[1]; ++head) {
              for (std::int64_t first = 0; first < shape[1]; first += block) {
                float* scores = workspace.in<float>(bindings) + omp_get_thread_num() * block * keys;
                Matrix queries = operands[0].matrix(bindings, batch, head);
                queries.data += first * queries.row_stride;
                queries.rows = std::min(block, shape[1] - first);
                multiply(queries, operands[1].matrix(bindings, batch, head).transposed(), scale,
                         scores, keys);
                const Matrix mask =
                    operands.size() > 3 ? operands[3].matrix(bindings, batch, head) : Matrix{};
                for (std::int64_t row = 0; row < queries.rows; ++row)
                  weigh(scores + row * keys, keys, mask, first + row, zero_empty_rows);
                float* out = result.in<float>(bindings) +
                             (head / batch[1] * shape[1] + first) * row_stride +
                             head % batch[1] * shape[3];
                multiply({scores, queries.rows, keys, keys, 1},
                         operands[2].matrix(bindings, batch, head), 1, out, row_stride);
              }
            }
          }};
}

}  // namespace tenon::cpu
