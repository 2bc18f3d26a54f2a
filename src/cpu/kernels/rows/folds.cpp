// Any reduction of any type. It goes in stages, each along one run of neighbouring axes, and widens
// a chunk of elements at a time to 64 bits.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/elements.h"
#include "cpu/kernels/kernels.h"
#include "cpu/threads.h"
#include "ir/primitives/reduction.h"

namespace tenon::cpu {
namespace {

constexpr std::int64_t chunk_elements = 1024;

/// Dense matrices, each of whose columns has a total.
struct Chunk {
  std::int64_t matrices, rows, columns;
  /// The number of the first row.
  std::int64_t first_row;
};

template <ir::Op op, class T>
T combined(T a, T b) {
  // Integers wrap.
  using Arithmetic = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  if constexpr (op == ir::Op::add)
    return static_cast<T>(static_cast<Arithmetic>(a) + static_cast<Arithmetic>(b));
  if constexpr (op == ir::Op::multiply)
    return static_cast<T>(static_cast<Arithmetic>(a) * static_cast<Arithmetic>(b));
  const T extreme = op == ir::Op::maximum ? std::max(a, b) : std::min(a, b);
  return std::isnan(b) ? b : extreme;
}

template <ir::Op op, class T>
void fold_chunk(const Chunk& chunk, T* data, T* totals, std::int64_t* /*positions*/) {
  const auto fold = [](T* into, const T* from, std::int64_t count) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) into[i] = combined<op>(into[i], from[i]);
  };
  for (std::int64_t matrix = 0; matrix < chunk.matrices; ++matrix) {
    T* first = data + matrix * chunk.rows * chunk.columns;
    if (chunk.columns == 1 && chunk.rows < 16) {
      totals[matrix] = std::accumulate(first, first + chunk.rows, totals[matrix], combined<op, T>);
      continue;
    }
    // One half is folded onto the other, which makes long loops however few the columns are.
    for (std::int64_t rows = chunk.rows; rows > 1; rows -= rows / 2)
      fold(first, first + (rows - rows / 2) * chunk.columns, rows / 2 * chunk.columns);
    fold(totals + matrix * chunk.columns, first, chunk.columns);
  }
}

template <bool largest, bool last, class T>
void search_chunk(const Chunk& chunk, T* data, T* extremes, std::int64_t* positions) {
  const auto beats = [](T a, T b) { return !(largest ? a <= b : a >= b) && !std::isnan(b); };
  for (std::int64_t first = 0; first < chunk.matrices * chunk.columns; first += chunk.columns) {
    for (std::int64_t row = chunk.first_row; row < chunk.first_row + chunk.rows; ++row) {
      for (std::int64_t i = first; i < first + chunk.columns; ++i, ++data) {
        const bool wins = last ? !beats(extremes[i], *data) : beats(*data, extremes[i]);
        extremes[i] = wins ? *data : extremes[i];
        positions[i] = wins ? row : positions[i];
      }
    }
  }
}

template <class T>
using ChunkFunction = void (*)(const Chunk&, T* data, T* totals, std::int64_t* positions);

template <class T>
ChunkFunction<T> chunk_function(const ir::Attributes& attributes) {
  using enum ir::Reduction;
  const bool last = attributes.flag("last");
  switch (ir::reduction_of(attributes)) {
    case argmax: return last ? search_chunk<true, true, T> : search_chunk<true, false, T>;
    case argmin: return last ? search_chunk<false, true, T> : search_chunk<false, false, T>;
    case product: return fold_chunk<ir::Op::multiply, T>;
    case maximum: return fold_chunk<ir::Op::maximum, T>;
    case minimum: return fold_chunk<ir::Op::minimum, T>;
    default: return fold_chunk<ir::Op::add, T>;
  }
}

/// Takes [outer, length, inner] to [outer, parts, inner].
struct FoldStage {
  std::int64_t outer, length, inner, part_rows;

  std::int64_t parts() const { return ceil_divide(length, part_rows); }
  std::int64_t bands() const { return ceil_divide(inner, chunk_elements); }
  /// Small matrices are taken several at a time.
  std::int64_t together() const {
    return parts() > 1 ? 1 : std::max<std::int64_t>(chunk_elements / (length * inner), 1);
  }
  std::int64_t items() const { return ceil_divide(outer, together()) * parts() * bands(); }
};

/// From the last run of axes to the first. Few long columns get a stage more, for threads to share.
std::vector<FoldStage> fold_stages(Dims shape, Dims axes, bool may_split) {
  std::ranges::sort(axes);
  std::vector<FoldStage> stages;
  while (!axes.empty()) {
    const std::int64_t end = axes.back() + 1;
    std::int64_t first = end;
    for (; !axes.empty() && axes.back() == first - 1; axes.pop_back()) --first;
    const std::span<std::int64_t> run = std::span(shape).subspan(first, end - first);
    FoldStage stage{product(std::span(shape).first(first)), product(run),
                    product(std::span(shape).subspan(end)), product(run)};
    if (may_split && stage.items() < 16 && stage.length >= 256 &&
        stage.length * stage.inner >= 1 << 15) {
      stage.part_rows = ceil_divide(stage.length, 32);
      stages.push_back(stage);
      stage.length = stage.part_rows = stage.parts();
    }
    stages.push_back(stage);
    std::ranges::fill(run, 1);
  }
  return stages;
}

template <class T>
class Folder {
 public:
  Folder(StepContext& step, const Result& result)
      : reduction_(ir::reduction_of(step.anchor().attributes)),
        take_(chunk_function<T>(step.anchor().attributes)),
        identity_(elements_of<T>(ir::identity_of(reduction_, step.operand_dtype()))[0]),
        stages_(fold_stages(step.sizing.dims(step.anchor().inputs[0]),
                            step.anchor().attributes.integers("axes"),
                            !ir::gives_position(reduction_))),
        terms_(step.sizing.count(step.anchor().inputs[0]) /
               step.sizing.count(step.anchor().output())),
        threads_(
            step.threads_for(static_cast<double>(step.sizing.count(step.anchor().inputs[0])))) {
    tensors_.push_back({step.place(step.anchor().inputs[0]), step.operand_dtype()});
    for (const FoldStage& stage : std::span(stages_).first(stages_.size() - 1))
      tensors_.push_back(
          {step.scratch(stage.outer * stage.parts() * stage.inner * sizeof(T)), DTypeOf<T>::value});
    tensors_.push_back({result.place, step.sizing.type(step.anchor().output()).dtype});
  }

  void operator()(const Bindings& bindings) const {
    for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
      share(threads_, stages_[stage].items(), [&](int, std::int64_t item, std::int64_t end) {
        for (; item < end; ++item) fold(bindings, stage, item);
      });
    }
  }

 private:
  struct Stored {
    Place place;
    DType dtype;

    char* at(const Bindings& bindings, std::int64_t offset) const {
      return place.in<char>(bindings) + offset * size_of(dtype);
    }
  };

  void fold(const Bindings& bindings, std::size_t index, std::int64_t item) const {
    const FoldStage& stage = stages_[index];
    const Stored &from = tensors_[index], &to = tensors_[index + 1];
    const std::int64_t column = item % stage.bands() * chunk_elements;
    const std::int64_t part = item / stage.bands() % stage.parts();
    const std::int64_t matrix = item / stage.bands() / stage.parts() * stage.together();
    Chunk chunk{std::min(stage.together(), stage.outer - matrix), 0,
                std::min(chunk_elements, stage.inner - column), part * stage.part_rows};
    const std::int64_t count = chunk.matrices * chunk.columns;
    const std::int64_t end = std::min(chunk.first_row + stage.part_rows, stage.length);
    // NOLINTBEGIN(cppcoreguidelines-pro-type-member-init)
    std::array<T, chunk_elements> data, totals;
    std::array<std::int64_t, chunk_elements> positions;
    // NOLINTEND(cppcoreguidelines-pro-type-member-init)
    std::fill_n(totals.data(), count, identity_);
    std::fill_n(positions.data(), count, 0);
    for (; chunk.first_row < end; chunk.first_row += chunk.rows) {
      chunk.rows = std::clamp<std::int64_t>(chunk_elements / stage.inner, 1, end - chunk.first_row);
      convert(from.at(bindings, (matrix * stage.length + chunk.first_row) * stage.inner + column),
              from.dtype, data.data(), DTypeOf<T>::value, count * chunk.rows);
      take_(chunk, data.data(), totals.data(), positions.data());
    }
    if (reduction_ == ir::Reduction::mean && index + 1 == stages_.size()) {
      for (T& total : std::span(totals).first(count)) total /= static_cast<T>(terms_);
    }
    char* out = to.at(bindings, (matrix * stage.parts() + part) * stage.inner + column);
    if (ir::gives_position(reduction_))
      convert(positions.data(), DType::int64, out, to.dtype, count);
    else
      convert(totals.data(), DTypeOf<T>::value, out, to.dtype, count);
  }

  ir::Reduction reduction_;
  ChunkFunction<T> take_;
  T identity_;
  std::vector<FoldStage> stages_;
  std::int64_t terms_;
  int threads_;
  /// Stage i reads tensor i, and writes the next.
  std::vector<Stored> tensors_;
};

}  // namespace

std::optional<Kernel> fold_kernel(StepContext& step, const Result& result) {
  if (step.anchor().attributes.integers("axes").empty()) return std::nullopt;
  Kernel kernel{"folds", {}};
  with_arithmetic_type(step.operand_dtype(),
                       [&]<class T>(T) { kernel.run = Folder<T>(step, result); });
  return kernel;
}

}  // namespace tenon::cpu
