#include <array>

#include "base/elements.h"
#include "cuda/codegen/emitter.h"
#include "ir/primitives/signal/sampling.h"

namespace tenon::cuda {
namespace {

/// Writes the loops over the taps of one pixel of the result.
class SampleWriter {
 public:
  SampleWriter(Emitter& emitter, const ir::Node& node, const Position& position)
      : emitter_(emitter),
        writer_(emitter.writer()),
        node_(node),
        position_(position),
        image_(node.inputs[0]),
        dtype_(emitter.graph().dtype(image_)),
        source_{position.coordinates.front()} {}

  std::string grid_sample() {
    const ir::GridSettings grid(node_.attributes);
    const std::int64_t rank = emitter_.graph().rank(image_) - 2;
    std::vector<std::string> axes;
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      std::vector<std::string> at = position_.coordinates;
      at.back() = std::to_string(rank - 1 - axis);
      const std::string given = emitter_.emit(node_.inputs[1], {at});
      writer_.line("const GridAxis<{}, {}, {}, {}> {}({}[0], {});", register_type(dtype_),
                   static_cast<int>(grid.mode), static_cast<int>(grid.padding),
                   static_cast<int>(grid.coordinates), axes.emplace_back(writer_.new_name()), given,
                   writer_.dim(image_, axis + 1));
    }
    std::string total = emitter_.lanes(dtype_, position_.width, "0");
    const int taps = 1 << static_cast<int>(grid.mode);
    for (std::int64_t axis = 0; axis < rank; ++axis)
      add_tap(fmt::format("{}.tap({})", axes[axis], loop(std::to_string(taps), axis + 2 >= rank)));
    accumulate(total, "add");
    return total;
  }

  std::string roi_align() {
    const ir::RegionSettings region(node_.attributes);
    const std::string index = emitter_.emit(node_.inputs[2], {{position_.coordinates[0]}});
    writer_.line("Index {};", source_[0] = writer_.new_name());
    writer_.line("if (!resolve_index({}[0], {}, {}, {})) {} = 0;", index, writer_.dim(image_, 0),
                 source_[0], writer_.fault(node_, "an index is out of range"), source_[0]);
    const std::array axes{bin_axis(region, 0), bin_axis(region, 1)};
    const bool averages = region.mode == ir::RegionMode::average;
    std::string total = emitter_.lanes(
        dtype_, position_.width,
        averages ? "0"
                 : fmt::format("{}.skips() || {}.skips() ? 0.f : __uint_as_float(0xFF800000u)",
                               axes[0], axes[1]));
    if (averages && region.ratio == 2)
      add_merged_taps(axes);
    else
      add_each_sample(region, axes);
    accumulate(total, averages ? "add" : "maximum");
    if (!averages) return total;
    return emitter_.lanes(
        dtype_, position_.width,
        fmt::format("{}[i] * (1 / ({}.count * {}.count))", total, axes[0], axes[1]));
  }

 private:
  void add_each_sample(const ir::RegionSettings& region, const std::array<std::string, 2>& axes) {
    const bool takes_pixels = region.mode == ir::RegionMode::largest_pixel;
    const std::array steps{loop(axes[0] + ".steps", false),
                           loop(axes[1] + ".steps", region.ratio == 2)};
    for (const std::size_t axis : {0, 1})
      add_tap(fmt::format("{}.tap({}, {})", axes.at(axis), steps.at(axis),
                          loop(takes_pixels ? "1" : "2", true)));
  }

  void add_merged_taps(const std::array<std::string, 2>& axes) {
    const std::array taps{writer_.new_name(), writer_.new_name()};
    for (const std::size_t axis : {0, 1})
      writer_.line("const MergedTaps<{}> {}({});", register_type(dtype_), taps.at(axis),
                   axes.at(axis));
    for (const std::string& merged : taps) {
      const std::string number = loop("4", true);
      writer_.line("if ({}.is_spared({})) continue;", merged, number);
      add_tap(fmt::format("{}.taps[{}]", merged, number));
    }
  }

  std::string bin_axis(const ir::RegionSettings& region, std::int64_t axis) {
    const std::string scale = literal(make_tensor(
        dtype_ == DType::float64 ? dtype_ : DType::float32, {}, std::vector{region.scale}));
    const auto bound = [&](std::int64_t which) {
      const Position at{{position_.coordinates[0], std::to_string(which)}};
      return fmt::format("{}[0] * {}", emitter_.emit(node_.inputs[1], at), scale);
    };
    const std::string from = bound(1 - axis);
    const std::string to = bound(3 - axis);
    std::string name = writer_.new_name();
    writer_.line("const BinAxis<{}, {}, {}, {}> {}({}, {}, {}, {}, {});", register_type(dtype_),
                 static_cast<int>(region.mode), region.ratio, region.is_centered, name, from, to,
                 position_.coordinates[axis + 1], region.bins[axis], writer_.dim(image_, axis + 1));
    return name;
  }

  /// Opens a loop, and returns its counter.
  std::string loop(const std::string& count, bool is_unrolled) {
    std::string counter = writer_.new_name();
    writer_.line("#pragma unroll{}", is_unrolled ? "" : " 1");
    writer_.open(fmt::format("for (Index {0} = 0; {0} < {1}; ++{0})", counter, count));
    ++loops_;
    return counter;
  }

  void add_tap(const std::string& expression) {
    const std::string tap = writer_.new_name();
    writer_.line("const auto {} = {};", tap, expression);
    source_.push_back(tap + ".source");
    weight_ += fmt::format(" * {}.weight", tap);
    counts_ += fmt::format(" && {}.counts", tap);
  }

  /// Also closes the loops.
  void accumulate(const std::string& total, std::string_view function) {
    source_.push_back(position_.coordinates.back());
    const std::string values = emitter_.emit(
        image_, position_.at(source_, position_.width > 1 ? std::ssize(source_) - 1 : -1));
    const std::string over_zeros = function == "add" ? total + "[i]"
                                                     : fmt::format("op::{}({}[i], {}(0))", function,
                                                                   total, register_type(dtype_));
    emitter_.assign(total, dtype_, position_.width,
                    fmt::format("{} ? op::{}({}[i], {} * {}[i]) : {}", counts_, function, total,
                                weight_, values, over_zeros));
    for (; loops_ > 0; --loops_) writer_.close();
  }

  Emitter& emitter_;
  KernelWriter& writer_;
  const ir::Node& node_;
  const Position& position_;
  ir::Value image_;
  DType dtype_;
  std::vector<std::string> source_;
  std::string weight_ = "1", counts_ = "true";
  int loops_ = 0;
};

}  // namespace

std::string emit_sampling(Emitter& emitter, const ir::Node& node, const Position& position) {
  if (position.width > 1 && position.lane_axis != std::ssize(position.coordinates) - 1)
    return emitter.lane_by_lane(node.output(), position);
  SampleWriter writer(emitter, node, position);
  return node.op == ir::Op::grid_sample ? writer.grid_sample() : writer.roi_align();
}

}  // namespace tenon::cuda
