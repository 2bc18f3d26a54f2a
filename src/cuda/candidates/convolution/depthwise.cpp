// Convolutions whose groups are too narrow for tensor cores.
#include "cuda/candidates/convolution/depthwise.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "base/strided.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/epilogue.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {
namespace {

constexpr int depthwise_threads = 128;

/// From [channels, depth...] to [depth..., channels].
Tensor channels_last(const Tensor& filter) {
  const std::int64_t channels = filter.shape()[0];
  Tensor result(filter.dtype(), {filter.size() / channels, channels});
  gather_strided(filter.data(), {1, filter.size() / channels}, result);
  return result;
}

/// The same for a filter that the model computes. The launch's first word is the result.
Launch channels_last_launch(StepContext& step) {
  const ir::Value filter = step.anchor().inputs[1];
  const auto generate = [&] {
    KernelWriter writer(step);
    writer.line("static constexpr int width = 1;");
    const auto later = [](StepContext&) { return Word(); };
    writer.member("auto", "output", writer.pointer(storage_type(step.element()), later) + " + at",
                  "Index at");
    const std::int64_t rank = step.graph().rank(filter);
    writer.member("Index", "count", writer.dims(filter, 0, rank));
    writer.member(
        "auto", "compute",
        fmt::format("load<1>({0} + within(at, {1}) * {2} + over(at, {1}))", writer.pointer(filter),
                    writer.dim(filter, 0), writer.dims(filter, 1, rank)),
        "Index at");
    return writer.finish({"pointwise.cuh", "pointwise", {}, depthwise_threads});
  };
  Launch launch = step.launch(
      "channels last", generate,
      {{ceil_divide(step.sizing.count(filter), depthwise_threads), 1}, {depthwise_threads, 1}});
  launch.words[0] = step.scratch(step.sizing.bytes(filter));
  return launch;
}

struct NarrowGroups {
  /// The channels of each group.
  std::int64_t inputs, outputs;
  /// The windows' last axis, and their taps along the others.
  ir::WindowAxis x;
  std::int64_t lines;
};

std::optional<NarrowGroups> narrow_groups(const StepContext& step) {
  const ir::Node& node = step.anchor();
  const ProductSize size = product_size(step);
  if (node.op != ir::Op::convolution || size.batches == 1) return std::nullopt;
  const std::int64_t inputs = step.sizing.dims(node.inputs[1]).back();
  // Plain arithmetic has no better kernel for groups that would fill a quarter of its tiles.
  const bool is_narrow = inputs < 8 || (!has_mma(step) && std::max(inputs, size.columns) <= 16);
  if (!is_narrow) return std::nullopt;
  const ir::WindowAxis x = ir::window_axes(step.sizing.call(node)).back();
  return NarrowGroups{inputs, size.columns, x, size.depth / inputs / x.taps.number()};
}

struct Depthwise {
  /// What a thread computes: neighbouring pixels, and channels of each.
  int pixels, width;

  std::string name() const { return fmt::format("depthwise {}x{}", pixels, width); }

  /// The taps of a line whose weights are in registers at one time.
  std::int64_t taps(const NarrowGroups& groups) const {
    constexpr std::int64_t most_weights = 64, most_reach = 48;
    const std::int64_t most =
        std::min(std::max<std::int64_t>(most_weights / width / groups.inputs, 1),
                 1 + most_reach / groups.x.dilation);
    return ceil_divide(groups.x.taps.number(), ceil_divide(groups.x.taps.number(), most));
  }
};

/// Up to `most` channels that are whole groups, or part of one.
int channels_of_thread(const StepContext& step, const NarrowGroups& groups, int most) {
  int width = epilogue_width(step, most);
  const std::int64_t vector = 16 / step.element_bytes();
  const auto suits = [&] {
    const std::int64_t reads = std::max<std::int64_t>(width / groups.outputs, 1) * groups.inputs;
    return (width % groups.outputs == 0 || groups.outputs % width == 0) &&
           reads <= std::max(2 * vector, groups.inputs);
  };
  while (width > 1 && !suits()) width /= 2;
  return width;
}

Offers<Depthwise> list_depthwise(const StepContext& step) {
  constexpr std::int64_t most_stride = 8, many_taps = 9;
  const std::optional<NarrowGroups> groups = narrow_groups(step);
  if (!groups) return {};
  const int most = is_half(step.element()) ? 8 : 4;
  const int wide = channels_of_thread(step, *groups, most);
  const int narrow = channels_of_thread(step, *groups, most / 2);
  // Such pixels share no inputs.
  if (groups->x.stride > most_stride) return {{{1, wide}}};
  const ProductSize size = product_size(step);
  const bool is_large = size.results() > std::int64_t{step.gpu().sm_count} * 8192;
  // Arithmetic bounds these, so each weight must serve many pixels.
  if (groups->x.taps.number() * groups->inputs >= many_taps) {
    const int pair = channels_of_thread(step, *groups, groups->inputs > 1 ? 4 : 2);
    return {{{7, pair}}, {{8, pair}}, {{14, pair}, !is_large}, {{2, pair}, is_large}};
  }
  return {{{4, wide}, !is_large},  {{7, narrow}, !is_large}, {{2, wide}, !is_large},
          {{1, narrow}, is_large}, {{2, narrow}, is_large},  {{1, wide}, is_large}};
}

Kernel write_depthwise(const StepContext& step, const Depthwise& settings,
                       const std::vector<std::int64_t>& arguments) {
  KernelWriter writer(step);
  writer.member("auto", "filter",
                writer.pointer(storage_type(step.element()), [](StepContext&) { return Word(); }));
  write_product_problem(writer, settings.width, false);
  return writer.finish({"depthwise.cuh", "depthwise", arguments, depthwise_threads});
}

std::optional<Launches> build_depthwise(StepContext& step, const Depthwise& settings) {
  constexpr std::int64_t most_unrolled = 125;
  const std::optional<NarrowGroups> groups = narrow_groups(step);
  if (!groups || channels_of_thread(step, *groups, settings.width) != settings.width)
    return std::nullopt;
  const auto& [inputs, outputs, x, lines] = *groups;
  const ProductSize size = product_size(step);
  const std::int64_t count = size.rows / x.output.number() *
                             ceil_divide(x.output.number(), settings.pixels) *
                             (size.batches * outputs / settings.width);
  const std::int64_t taps = settings.taps(*groups);
  const bool unrolls = size.depth <= most_unrolled && x.taps == taps;
  const Dims arguments{settings.pixels, taps,    x.stride,           x.dilation,
                       inputs,          outputs, unrolls ? lines : 1};
  const ir::Value filter = step.anchor().inputs[1];
  Launches launches;
  const Word weights = step.graph().is_constant(filter)
                           ? channels_last_filter(step)
                           : launches.emplace_back(channels_last_launch(step)).words[0];
  // A computed filter's shape may differ from run to run.
  launches.push_back(
      step.launch(settings.name() + ir::to_string(ir::to_shape(arguments)),
                  [&] { return write_depthwise(step, settings, arguments); },
                  {{ceil_divide(count, depthwise_threads), 1}, {depthwise_threads, 1}}));
  launches.back().words[0] = weights;
  return launches;
}

}  // namespace

Word channels_last_filter(StepContext& step) {
  return step.weights(step.anchor().inputs[1], "channels last", channels_last);
}

extern const Family depthwise_family{
    .takes = StepKind::product,
    .list = listed_by<list_depthwise>,
    .build = built_by<build_depthwise>,
    .is_exclusive = true,
};

}  // namespace tenon::cuda
