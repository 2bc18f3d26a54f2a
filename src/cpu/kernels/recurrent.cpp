// A recurrent layer as one loop over its steps. Each step goes through bands of units: a product
// gives all the gates of a band, whose cells then advance while those are in the nearest cache.
#include "cpu/simd/recurrent.h"

#include <algorithm>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/panels.h"
#include "cpu/threads.h"

namespace tenon::cpu {
namespace {

using ir::Recurrence;

class RecurrentLoop {
 public:
  RecurrentLoop(StepContext& step, const Place& result)
      : form_(step.sizing.graph().call(step.anchor())), result_(result) {
    const ir::Values& inputs = step.anchor().inputs;
    for (const ir::Value input : inputs) operands_.push_back(step.place(input));
    const Dims shape = step.sizing.dims(inputs[Recurrence::inputs]);
    steps_ = shape[0];
    batch_ = shape[1];
    units_ = shape[4];
    has_wide_lengths_ = step.sizing.type(inputs.back()).dtype == DType::int64;
    divide_work(step);
    sums_ = step.scratch_for<float>(threads_, rows_ * form_.gates() * band_);
    carried_ = step.scratch(2 * cells() * sizeof(float));
    const std::size_t bytes = form_.directions * bands_ * band_floats() * sizeof(float);
    if (const ir::Value weights = inputs[Recurrence::weights];
        step.sizing.graph().is_constant(weights)) {
      kept_ = step.weights.get(weights, fmt::format("gates in {} by {}", form_.phases(), band_),
                               bytes, [&](void* memory) { pack({}, static_cast<float*>(memory)); });
    } else {
      packed_ = step.scratch(bytes);
    }
  }

  void operator()(const Bindings& bindings) const {
    for (std::int64_t row = 0; row < batch_; ++row) {
      const std::int64_t length = length_of(bindings, row);
      require(length >= 0 && length <= steps_, "{}", ir::bad_sequence_length);
    }
    if (packed_) pack(bindings, packed_->in<float>(bindings));
    const std::int64_t groups = ceil_divide(batch_, rows_);
    share(shares_steps_ ? 1 : threads_, form_.directions * groups,
          [&](int thread, std::int64_t first, std::int64_t end) {
            for (std::int64_t item = first; item < end; ++item)
              run_group(bindings, thread, item / groups, item % groups * rows_);
          });
  }

 private:
  static constexpr std::int64_t most_band = 64, most_group = 48;

  /// The rows of the batch that take a step together, in one direction.
  struct Group {
    std::int64_t direction = 0, count = 0;
    /// For each row: what the phase multiplies, and its cells from the first unit on.
    std::array<const float*, most_group> vectors{};
    std::array<CellRun, most_group> runs{};
  };

  std::int64_t cells() const { return batch_ * form_.directions * units_; }
  std::int64_t band_floats() const { return form_.gates() * band_ * units_; }
  /// The gates of a phase start at twice its number.
  int gates_in(int phase) const { return form_.phases() == 1 ? form_.gates() : 2 - phase; }

  /// The time that a thread takes over `floats` weights in each step, in multiplications. Few rows
  /// wait for the weights, and the longer the fewer of those its own cache holds.
  static double pass_cost(std::int64_t floats, std::int64_t rows) {
    const std::int64_t least_rows = floats > 3 * resident_floats   ? 10
                                    : floats > 2 * resident_floats ? 4
                                                                   : 2;
    return static_cast<double>(floats) * static_cast<double>(std::max(rows, least_rows));
  }

  /// Rows and directions never wait for each other, but each thread then reads all the weights. If
  /// threads share each step, they keep their own weights, but meet and exchange the hidden state.
  void divide_work(StepContext& step) {
    constexpr double meeting = 1 << 17, exchange = 16;
    const std::int64_t lanes = instructions().lanes, weights = form_.gates() * units_ * units_;
    threads_ = step.threads_for(static_cast<double>(weights) * static_cast<double>(steps_) *
                                static_cast<double>(batch_ * form_.directions) / 16);
    const std::int64_t own_rows = ceil_divide(batch_, ceil_divide(threads_, form_.directions));
    const std::int64_t narrow_band =
        even_part(units_, std::clamp(ceil_divide(units_, threads_), 2 * lanes, most_band), lanes);
    const std::int64_t own_units =
        ceil_divide(ceil_divide(units_, narrow_band), threads_) * narrow_band;
    const double shared_step =
        pass_cost(form_.gates() * own_units * units_, batch_) +
        form_.phases() * (meeting + exchange * static_cast<double>(batch_ * units_));
    shares_steps_ = threads_ > 1 && static_cast<double>(form_.directions) * shared_step <
                                        pass_cost(weights, own_rows);
    band_ = shares_steps_ ? narrow_band : even_part(units_, most_band, lanes);
    bands_ = ceil_divide(units_, band_);
    rows_ = even_part(batch_, std::min(most_group, shares_steps_ ? batch_ : own_rows));
  }

  std::int64_t length_of(const Bindings& bindings, std::int64_t row) const {
    if (!form_.has_lengths) return steps_;
    const Place& lengths = operands_[Recurrence::lengths];
    return has_wide_lengths_ ? lengths.in<std::int64_t>(bindings)[row]
                             : lengths.in<std::int32_t>(bindings)[row];
  }

  /// By direction, band and phase. A phase's columns are its gates, each padded to the band.
  void pack(const Bindings& bindings, float* out) const {
    const float* weights = operands_[Recurrence::weights].in<float>(bindings);
    std::vector<float> rows(band_floats());
    for (std::int64_t i = 0; i < form_.directions * bands_; ++i, out += band_floats()) {
      const std::int64_t first = i % bands_ * band_;
      std::ranges::fill(rows, 0.0F);
      for (int gate = 0; gate < form_.gates(); ++gate) {
        std::copy_n(weights + ((i / bands_ * form_.gates() + gate) * units_ + first) * units_,
                    std::min(band_, units_ - first) * units_, &rows[gate * band_ * units_]);
      }
      for (int phase = 0; phase < form_.phases(); ++phase) {
        const std::int64_t columns = gates_in(phase) * band_, start = 2 * band_ * units_ * phase;
        Panels(columns).pack({&rows[start], units_, columns, 1, units_}, out + start);
      }
    }
  }

  /// What a band's cells will read and write. Rows of unequal lengths may fetch the wrong lines.
  void fetch_cells(const Group& group, int phase, std::int64_t band, Lookahead& lookahead) const {
    const CellRun& top = group.runs[0];
    const std::int64_t first = band * band_, count = std::min(band_, units_ - first);
    const std::int64_t stride = form_.directions * units_;
    for (int gate = 2 * phase; gate < 2 * phase + gates_in(phase); ++gate)
      lookahead.add(top.inputs + gate * units_ + first, count, group.count, stride * form_.gates());
    lookahead.add(top.out + first, count, group.count, stride);
  }

  void run_band(const Bindings& bindings, int thread, const Group& group, int phase,
                const Panels& panels, std::int64_t band, bool is_mirrored) const {
    const float* weights =
        packed_ ? packed_->in<float>(bindings) : static_cast<float*>(kept_.get());
    weights += (group.direction * bands_ + band) * band_floats() + 2 * band_ * units_ * phase;
    float* sums = sums_.in(bindings, thread);
    const auto panel_at = [&](std::int64_t i) { return is_mirrored ? panels.count - 1 - i : i; };
    const std::int64_t next_band = is_mirrored ? band - 1 : band + 1;
    const std::int64_t panel_floats = panels.width * units_;
    const std::int64_t tiles = ceil_divide(group.count, tile_rows);
    // With one tile of rows, the product itself waits for the weights.
    const bool fetches_weights = tiles > 1 && bands_ * band_floats() > resident_floats;
    const bool fetches_cells = steps_ * cells() * form_.gates() > resident_floats;
    Lookahead lookahead;
    for (std::int64_t i = 0; i < panels.count; ++i) {
      const std::int64_t panel = panel_at(i), column = panel * panels.width;
      if (fetches_weights || fetches_cells) {
        const bool is_last = i + 1 == panels.count;
        lookahead.clear();
        if (fetches_cells && i == 0) fetch_cells(group, phase, band, lookahead);
        if (fetches_weights && (!is_last || (next_band >= 0 && next_band < bands_))) {
          const std::int64_t skipped = is_last ? (next_band - band) * band_floats() : 0;
          lookahead.add(weights + skipped + panel_at(is_last ? 0 : i + 1) * panel_floats,
                        panel_floats);
        }
        lookahead.spread_over(tiles * units_);
      }
      multiply_panel({{group.vectors.data(), group.count, units_},
                      0,
                      units_,
                      weights + column * units_,
                      {sums + column, group.count, panels.columns_of(panel), panels.columns}},
                     lookahead);
    }
    const std::int64_t first = band * band_;
    for (std::int64_t row = 0; row < group.count; ++row) {
      const CellRun& whole = group.runs[row];
      advance_cells(form_, group.direction, phase,
                    {std::min(band_, units_ - first), sums + row * panels.columns, band_,
                     whole.inputs + first, form_.extra_rows > 0 ? whole.extras + first : nullptr,
                     units_, whole.hidden + first, whole.memory + first, whole.out + first});
    }
  }

  /// Lists the rows that have such a step. Each reads its last hidden state where it was written.
  void list_rows(const Bindings& bindings, std::int64_t first, std::int64_t step, int phase,
                 Group& group) const {
    const bool backwards = form_.runs_backwards(group.direction);
    float* const history = result_.in<float>(bindings) + form_.states() * cells();
    group.count = 0;
    for (std::int64_t row = first; row < std::min(first + rows_, batch_); ++row) {
      const std::int64_t length = length_of(bindings, row);
      if (step >= length) continue;
      const std::int64_t at = (row * form_.directions + group.direction) * units_;
      const std::int64_t now = (backwards ? length - 1 - step : step) * cells() + at;
      float* const memory = carried_.in<float>(bindings) + at;
      float* const reset = memory + cells();
      CellRun& run = group.runs[group.count];
      run.inputs = operands_[Recurrence::inputs].in<float>(bindings) + now * form_.gates();
      run.extras = operands_[Recurrence::extras].in<float>(bindings) +
                   group.direction * form_.extra_rows * units_;
      run.hidden = step == 0 ? operands_[Recurrence::initial].in<float>(bindings) + at
                             : history + now + (backwards ? cells() : -cells());
      run.memory = memory;
      run.out = phase + 1 < form_.phases() ? reset : history + now;
      group.vectors[group.count++] = phase == 0 ? run.hidden : reset;
    }
  }

  void run_group(const Bindings& bindings, int thread, std::int64_t direction,
                 std::int64_t first) const {
    const std::int64_t end = std::min(first + rows_, batch_);
    for (std::int64_t row = first; row < end && form_.states() == 2; ++row) {
      const std::int64_t at = (row * form_.directions + direction) * units_;
      std::copy_n(operands_[Recurrence::initial].in<float>(bindings) + cells() + at, units_,
                  carried_.in<float>(bindings) + at);
    }
    const std::array panels{Panels(gates_in(0) * band_), Panels(band_)};
    Group group{direction};
    for (std::int64_t step = 0; step < steps_; ++step) {
      // Every other step goes through the weights backwards, and so starts on what is in the cache.
      const bool is_mirrored = step % 2 == 1;
      for (int phase = 0; phase < form_.phases(); ++phase) {
        list_rows(bindings, first, step, phase, group);
        if (group.count == 0) break;
        share(shares_steps_ ? threads_ : 1, bands_,
              [&](int own, std::int64_t from, std::int64_t to) {
                for (std::int64_t i = from; i < to; ++i) {
                  run_band(bindings, thread + own, group, phase, panels.at(phase),
                           is_mirrored ? from + to - 1 - i : i, is_mirrored);
                }
              });
      }
    }
    for (std::int64_t row = first; row < end; ++row) finish_row(bindings, direction, row);
  }

  /// Writes the last states, and the zeros past the row's length.
  void finish_row(const Bindings& bindings, std::int64_t direction, std::int64_t row) const {
    const std::int64_t length = length_of(bindings, row);
    const std::int64_t at = (row * form_.directions + direction) * units_;
    const auto line = [&](std::int64_t index) {
      return result_.in<float>(bindings) + index * cells() + at;
    };
    const std::int64_t states = form_.states();
    for (std::int64_t i = length == 0 ? 0 : states + length; i < states + steps_; ++i)
      std::fill_n(line(i), units_, 0.0F);
    if (length == 0) return;
    std::copy_n(line(states + (form_.runs_backwards(direction) ? 0 : length - 1)), units_, line(0));
    if (states == 2) std::copy_n(carried_.in<float>(bindings) + at, units_, line(1));
  }

  Recurrence form_;
  std::vector<Place> operands_;
  Place result_;
  std::int64_t steps_ = 0, batch_ = 0, units_ = 0;
  bool has_wide_lengths_ = false;
  /// The units in a band, and the rows in a group.
  std::int64_t band_ = 0, bands_ = 0, rows_ = 0;
  int threads_ = 1;
  bool shares_steps_ = false;
  PerThread<float> sums_;
  /// Each cell's memory, and then its reset hidden state.
  Place carried_{0, 0};
  /// The packed weights are kept if they are constant, and are otherwise packed in each run.
  std::shared_ptr<void> kept_;
  std::optional<Place> packed_;
};

}  // namespace

std::optional<Kernel> recurrent_kernel(StepContext& step, const Result& result) {
  return Kernel{"recurrent", RecurrentLoop(step, result.place)};
}

}  // namespace tenon::cpu
