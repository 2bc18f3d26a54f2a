#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/elements.h"
#include "base/error.h"
#include "cuda/candidates/ordering/launches.h"
#include "cuda/codegen/emitter.h"
#include "ir/primitives/ordering.h"

namespace tenon::cuda {
namespace {

constexpr int scan_threads = 256;
/// As many as the scan's registers allow, so that all spans are under way at once.
constexpr int scan_blocks_per_sm = 4;

int power_of_two_for(std::int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(count, most)));
}

struct Spans {
  std::int64_t count, length;
};

/// At most `wanted` spans of whole tiles. A few tiles are not worth a second launch.
Spans cut_into_spans(std::int64_t length, std::int64_t tile, std::int64_t wanted) {
  const std::int64_t tiles = std::max<std::int64_t>(ceil_divide(length, tile), 1);
  const std::int64_t each = tiles <= 4 ? tiles : ceil_divide(tiles, wanted);
  return {ceil_divide(tiles, each), each * tile};
}

void describe_scan(KernelWriter& writer, std::int64_t axis, int width) {
  const ir::Node& node = writer.step().anchor();
  const ir::Value x = node.inputs[0];
  const ir::Type& type = writer.graph().type(x);
  const bool product = node.attributes.flag("product");
  writer.line("typedef {} Element;", storage_type(type.dtype));
  writer.line("static constexpr int width = {};", width);
  // Only a negative zero leaves the sign of every sum as it is.
  writer.line("TENON_INLINE static Element identity() {{ return {}; }}", product ? "1"
                                                                         : is_float(type.dtype)
                                                                             ? "-0.0f"
                                                                             : "0");
  write_combiner(writer, product ? ir::Op::multiply : ir::Op::add);
  writer.member("Index", "outer", writer.dims(x, 0, axis));
  writer.member("Index", "length", writer.dim(x, axis));
  writer.member("Index", "inner", writer.dims(x, axis + 1, type.rank()));
  writer.member("auto", "output", writer.pointer(node.output()));
  write_operand(writer, "input", 0, width);
}

void describe_compact(KernelWriter& writer) {
  const ir::Node& node = writer.step().anchor();
  const int width = width_dividing(writer.graph().shape(node.inputs[0])[0], 8);
  writer.line("static constexpr int width = {};", width);
  writer.member("Index", "length", writer.dim(node.inputs[0], 0));
  writer.member("Index", "capacity", writer.dim(node.output(), 0));
  writer.member("auto", "output", writer.pointer(node.output()));
  write_operand(writer, "input", 0, width);
}

Launch side_by_side_launch(StepContext& step, std::int64_t axis, std::int64_t lines) {
  constexpr int bytes_in_flight = 128;
  const ir::Shape& shape = step.graph().shape(step.anchor().inputs[0]);
  const int width = width_dividing(shape[innermost_axis(shape)], 16 / step.element_bytes());
  const int steps = std::min(bytes_in_flight / (width * step.element_bytes()), 16);
  return launch_with_words(step, {"scan.cuh", "scan_side_by_side", {steps}, scan_threads}, {},
                           {{ceil_divide(lines / width, scan_threads), 1}, {scan_threads, 1}},
                           [&](KernelWriter& writer) { describe_scan(writer, axis, width); });
}

}  // namespace

Launches scan_launches(StepContext& step) {
  const std::int64_t axis = ir::scan_axis(step.sizing.call(step.anchor()));
  const Dims shape = step.sizing.dims(step.anchor().output());
  const std::int64_t outer = product(std::span(shape).first(axis));
  const std::int64_t inner = product(std::span(shape).subspan(axis + 1));
  constexpr std::int64_t many_lines_per_sm = 1024;
  if (inner >= 16 && outer * inner >= many_lines_per_sm * step.gpu().sm_count)
    return {side_by_side_launch(step, axis, outer * inner)};
  const int steps = 32 / step.element_bytes();
  const ir::Shape& symbolic = step.graph().shape(step.anchor().inputs[0]);
  const int width = axis == innermost_axis(symbolic) ? width_dividing(symbolic[axis], steps) : 1;
  const int across = power_of_two_for(inner, 32);
  const int along = power_of_two_for(ceil_divide(shape[axis], steps), scan_threads / across);
  const int team = across * along;
  const std::int64_t bundles = outer * ceil_divide(inner, across);
  // Spans cost a second reading, so they are only for filling a GPU that would be half idle.
  const std::int64_t room = step.gpu().sm_count * scan_blocks_per_sm / bundles;
  const Spans spans = cut_into_spans(shape[axis], std::int64_t{along} * steps, room < 3 ? 1 : room);
  const Word totals =
      spans.count > 1 ? step.scratch(outer * inner * spans.count * step.element_bytes()) : Word();
  const LaunchShape grid{{ceil_divide(bundles * spans.count, scan_threads / team), 1},
                         {scan_threads, 1},
                         scan_threads * step.element_bytes()};
  const auto launch = [&](const std::string& function) {
    return launch_with_words(
        step, {"scan.cuh", function, {steps}, scan_threads, scan_blocks_per_sm},
        {Word::number(team), Word::number(across), Word::number(spans.count),
         Word::number(spans.length), totals},
        grid, [&](KernelWriter& writer) { describe_scan(writer, axis, width); });
  };
  return spans.count > 1 ? Launches{launch("scan_totals"), launch("scan")}
                         : Launches{launch("scan")};
}

Launches compact_launches(StepContext& step) {
  constexpr int steps = 8;
  constexpr int tile = scan_threads * steps;
  const std::int64_t length = step.sizing.count(step.anchor().inputs[0]);
  require(length <= UINT32_MAX, "a GPU cannot select among {} elements", length);
  const Spans spans =
      cut_into_spans(length, tile, std::int64_t{step.gpu().sm_count} * 2 * scan_blocks_per_sm);
  const Word totals = spans.count > 1 ? step.scratch(spans.count * sizeof(std::uint32_t)) : Word();
  const auto launch = [&](const std::string& function) {
    return launch_with_words(step, {"scan.cuh", function, {steps}, scan_threads},
                             {Word::number(spans.length), totals},
                             {{spans.count, 1}, {scan_threads, 1}, tile * 2}, describe_compact);
  };
  return spans.count > 1 ? Launches{launch("compact_totals"), launch("compact")}
                         : Launches{launch("compact")};
}

}  // namespace tenon::cuda
