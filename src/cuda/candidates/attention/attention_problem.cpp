#include "cuda/candidates/attention/attention_problem.h"

#include <algorithm>
#include <array>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/codegen/emitter.h"
#include "cuda/codegen/epilogue.h"

namespace tenon::cuda {
namespace {

constexpr std::string_view row_position = "Index batch, Index head, Index query";
constexpr int measuring_threads = 512;

/// The size that an axis of a mask, of the spans or of a list has unless it broadcasts.
const ir::Size& full_size(const StepContext& step, std::size_t axis) {
  constexpr std::array<std::size_t, 4> axes{0, 2, 1, 1};
  return step.graph().shape(step.anchor().inputs[axis == 3 ? 1 : 0])[axes.at(axis)];
}

std::string stride_text(KernelWriter& writer, std::size_t operand, std::size_t axis) {
  const passes::Strided& view = writer.step().symbolic_view(operand);
  // An axis that only the run finds to be of size 1 broadcasts too.
  const bool certain = operand < ir::mask_operand || view.shape[axis].is_number() ||
                       view.shape[axis] == full_size(writer.step(), axis);
  const std::optional<ir::Size> stride = view.shape[axis] == 1 ? 0 : view.strides[axis];
  return writer.size(certain ? stride : std::nullopt, [=](const StepContext& step) {
    const passes::Strided& actual = step.view(operand);
    return !certain && actual.shape[axis] == 1 ? 0 : actual.strides[axis];
  });
}

std::string operand_type(const KernelWriter& writer, std::size_t operand) {
  return storage_type(writer.graph().dtype(writer.step().anchor().inputs[operand]));
}

std::string operand_pointer(KernelWriter& writer, std::size_t operand) {
  return writer.pointer(operand_type(writer, operand),
                        [operand](StepContext& step) { return step.view_address(operand); });
}

std::string view_text(KernelWriter& writer, std::size_t operand) {
  std::string text = fmt::format("Strided4<{}>{{{}, {{", operand_type(writer, operand),
                                 operand_pointer(writer, operand));
  for (std::size_t axis = 0; axis < 4; ++axis) text += stride_text(writer, operand, axis) + ", ";
  return text + "}}";
}

std::string real_text(double number) {
  return literal(make_tensor<double>(DType::float64, {}, {number}));
}

/// Whether each `width` keys of a mask are one aligned load, at any sizing.
bool has_key_vectors(const StepContext& step, std::size_t operand, int width) {
  const passes::Strided& view = step.symbolic_view(operand);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (view.shape[axis] != 1 && !view.strides[axis].is_multiple_of(width)) return false;
  }
  return view.shape[3] == full_size(step, 3) && view.strides[3] == 1 &&
         view.offset.is_multiple_of(width);
}

/// Whether the group computes that mask, from tensors that are smaller.
bool is_computed_mask(const StepContext& step, std::size_t operand) {
  return step.group.computes(step.anchor().inputs[operand]);
}

std::string computed_mask(KernelWriter& writer, ir::Value mask, int width) {
  const ir::Graph& graph = writer.graph();
  Emitter emitter(writer);
  Position position{{"batch", "head", "query", "key"}, width, 3};
  for (std::int64_t axis = 0; axis < 4; ++axis) {
    std::string& coordinate = position.coordinates[axis];
    if (graph.shape(mask)[axis] != full_size(writer.step(), axis))
      coordinate = writer.let(fmt::format("{} == 1 ? 0 : {}", writer.dim(mask, axis), coordinate));
  }
  const ir::Node& node = *graph.producer(mask);
  const ir::Shape& shape = graph.shape(node.inputs[0]);
  const std::int64_t last = std::ssize(shape) - 1;
  const bool keys_are_pixels = node.op == ir::Op::reshape && last > 0 && shape[last].is_number() &&
                               shape[last].number() > 1 && shape[last].is_multiple_of(width) &&
                               position.coordinates[3] == "key" &&
                               shape[last - 1] * shape[last] == graph.shape(mask)[3];
  if (!keys_are_pixels) return emitter.emit(mask, position);
  std::vector<std::string> pixel =
      reshaped_position(emitter, mask, node.inputs[0], position).coordinates;
  pixel[last - 1] = fmt::format("at.row({})", shape[last].number());
  pixel[last] = fmt::format("at.column({})", shape[last].number());
  return emitter.emit(node.inputs[0], position.at(pixel, last));
}

/// An expression of `i` for `width` keys of a mask.
std::string mask_elements(KernelWriter& writer, std::size_t operand, int width) {
  const StepContext& step = writer.step();
  const ir::Value mask = step.anchor().inputs[operand];
  // Fills are mostly one number, and registers are scarce.
  if (const auto number = writer.graph().type(mask).scalar()) return real_text(*number);
  if (is_computed_mask(step, operand)) return computed_mask(writer, mask, width) + "[i]";
  const std::string view = view_text(writer, operand);
  if (!has_key_vectors(step, operand, 2))
    return fmt::format("unpack(*{}.at(batch, head, query, key + i))", view);
  const std::string name = writer.new_name();
  writer.line("const auto {} = load<{}>({}.at(batch, head, query, key));", name, width, view);
  return name + "[i]";
}

void write_masked(KernelWriter& writer, const ir::AttentionForm& form, int width) {
  writer.open_member(
      "auto", "masked",
      fmt::format("const Lanes<Sum, {}>& scores, {}, const TileKey& at", width, row_position));
  writer.line("const Index key = at.number();");
  std::string score = "scores[i]";
  if (form.has_mask())
    score += fmt::format(" + Sum({})", mask_elements(writer, ir::mask_operand, width));
  if (form.has_mask(ir::kept_operand)) {
    const std::string kept = mask_elements(writer, ir::kept_operand, width);
    score = fmt::format("op::select<Sum>({}, {}, {})", kept, score,
                        mask_elements(writer, ir::fills_operand, width));
  }
  writer.line("return each<Sum, {}>([&](int i) {{ return {}; }});", width, score);
  writer.close();
}

/// `Mask` and `mask_row(p, position)`, if there is only a 16-bit mask to add, in whole vectors. One
/// for all queries is cheaper to read in pairs.
void write_mask_rows(KernelWriter& writer, const ir::AttentionForm& form) {
  const StepContext& step = writer.step();
  const bool has_vectors = form.has_mask() && !form.has_mask(ir::kept_operand) &&
                           is_half(step.graph().dtype(step.anchor().inputs[ir::mask_operand])) &&
                           !is_computed_mask(step, ir::mask_operand) &&
                           has_key_vectors(step, ir::mask_operand, 8) &&
                           step.symbolic_view(ir::mask_operand).shape[2] != 1;
  writer.line("static constexpr bool has_mask_vectors = {};", has_vectors);
  if (!has_vectors) return;
  writer.line("using Mask = {};", operand_type(writer, ir::mask_operand));
  writer.member("const Mask*", "mask_row",
                view_text(writer, ir::mask_operand) + ".at(batch, head, query, 0)", row_position);
}

/// `masked(p, scores, position)`, for one or `mask_width` keys, and `prefetch_mask(p, position)`.
void write_masks(KernelWriter& writer, const ir::AttentionForm& form) {
  const StepContext& step = writer.step();
  const ir::Values& inputs = step.anchor().inputs;
  const bool may_broadcast = form.has_mask() && is_computed_mask(step, ir::mask_operand) &&
                             step.graph().shape(inputs[ir::mask_operand])[3] != full_size(step, 3);
  const int width = may_broadcast ? 1 : width_dividing(full_size(step, 3), 2);
  writer.line("static constexpr int mask_width = {};", width);
  for (int each = 1; each <= width; ++each) write_masked(writer, form, each);
  write_mask_rows(writer, form);
  writer.open_member("void", "prefetch_mask", fmt::format("{}, Index key", row_position));
  for (std::size_t operand = ir::mask_operand; form.has_mask(operand); ++operand) {
    if (!step.graph().type(inputs[operand]).scalar() && !is_computed_mask(step, operand))
      writer.line("prefetch({}.at(batch, head, query, key));", view_text(writer, operand));
  }
  writer.close();
}

/// One sequence's element of the lengths or the starts, or else `usual`.
std::string list_element(KernelWriter& writer, std::optional<std::size_t> operand,
                         std::string_view usual) {
  if (!operand) return std::string(usual);
  const ir::Type& list = writer.graph().type(writer.step().anchor().inputs[*operand]);
  if (list.scalar()) return literal(list.value.value());
  const std::string pointer = operand_pointer(writer, *operand);
  return fmt::format("{}[batch * {}]", pointer, stride_text(writer, *operand, 0));
}

void write_window(KernelWriter& writer, const ir::AttentionForm& form) {
  writer.line("static constexpr bool has_lengths = {}, adds_window = {};", form.lengths.has_value(),
              form.adds_window);
  writer.line("static constexpr int64 ahead = {}, behind = {};", form.ahead.value_or(-1),
              form.behind.value_or(-1));
  writer.member("int64", "length", list_element(writer, form.lengths, "0"), "Index batch");
  writer.member("int64", "start", list_element(writer, form.starts, "usual"),
                "Index batch, Index usual");
}

void write_spans(KernelWriter& writer, const ir::AttentionForm& form) {
  writer.line("static constexpr bool has_spans = {};", form.spans.has_value());
  writer.member("Index", "measures",
                writer.size(form.spans ? std::nullopt : std::optional<ir::Size>(0),
                            [](const StepContext& step) { return operand_measures(step); }));
  writer.member("MaskSpan", "span",
                form.spans
                    ? fmt::format("*reinterpret_cast<const MaskSpan*>({}.at(batch, 0, query, 0))",
                                  view_text(writer, *form.spans))
                    : "{}",
                "Index batch, Index query");
}

/// With fewer, the pass over the operands costs more than skipping saves.
bool has_enough_to_skip(const ir::Size& queries, const ir::Size& keys) {
  return (!queries.is_number() || queries.number() >= 256) &&
         (!keys.is_number() || keys.number() >= 1024);
}

}  // namespace

const AttentionShape& attention_shape(const StepContext& step) {
  return step.once(0, [&] {
    const Dims q = step.sizing.dims(step.anchor().inputs[0]);
    const Dims v = step.sizing.dims(step.anchor().inputs[2]);
    return AttentionShape{q[0], q[2], v[2], q[1], v[1], q[3], v[3]};
  });
}

const ir::AttentionForm& attention_form(const StepContext& step) {
  return step.once(0, [&] { return ir::AttentionForm(step.graph(), step.anchor()); });
}

int head_width(const StepContext& step) {
  int width = 16 / step.element_bytes();
  for (std::size_t operand = 0; operand < 3; ++operand) {
    while (width > 1 && !step.is_vectorizable(operand, width)) width /= 2;
  }
  return width;
}

bool has_head_vectors(const StepContext& step) {
  return head_width(step) * step.element_bytes() == 16;
}

void write_attention_problem(KernelWriter& writer, int width) {
  const ir::Values& inputs = writer.step().anchor().inputs;
  const ir::AttentionForm& form = attention_form(writer.step());
  const ir::Value q = inputs[0];
  writer.member("auto", "scratch", writer.pointer("float", [](StepContext&) { return Word{}; }));
  write_epilogue(writer, width);
  writer.line(
      "static constexpr bool zero_empty_rows = {}, has_softcap = {}, has_mask = {}, has_fills = "
      "{};",
      form.zero_empty_rows, form.softcap > 0, form.has_mask(), form.has_mask(ir::fills_operand));
  const std::string heads = writer.dim(q, 2), shared_heads = writer.dim(inputs[1], 2);
  writer.member(
      "AttentionSize", "size",
      fmt::format("{{{}, {}, {}, {}, {}, {}, {}}}", writer.dim(q, 0), heads, writer.dim(q, 1),
                  writer.dim(inputs[1], 1), writer.dim(q, 3), writer.dim(inputs[2], 3),
                  heads == shared_heads ? "1" : "over(" + heads + ", " + shared_heads + ")"));
  // Sums of float16 products cannot overflow.
  const double early = writer.step().element() == DType::float16 ? 1 : ir::query_scale(form.scale);
  writer.member("Sum", "query_scale", real_text(early));
  writer.member("Sum", "scale", real_text(form.scale / early));
  writer.member("Sum", "softcap", real_text(form.softcap));
  writer.member("auto", "q", view_text(writer, 0));
  writer.member("auto", "k", view_text(writer, 1));
  writer.member("auto", "v", view_text(writer, 2));
  write_masks(writer, form);
  write_window(writer, form);
  write_spans(writer, form);
}

std::int64_t operand_measures(const StepContext& step) {
  const AttentionShape& shape = attention_shape(step);
  const bool skips = attention_form(step).spans && has_enough_to_skip(shape.queries, shape.keys) &&
                     has_head_vectors(step);
  return skips ? 2 * step.gpu().sm_count : 0;
}

Launches with_measured_operands(StepContext& step, Launch launch) {
  // Sizes that may be large keep the pass, so that no size has to wait for the compiler.
  if (!attention_form(step).spans || !has_enough_to_skip(full_size(step, 2), full_size(step, 3)))
    return {std::move(launch)};
  const auto generate = [&] {
    KernelWriter writer(step);
    write_attention_problem(writer, 1);
    return writer.finish({"mask_spans.cuh", "measure_operands", {}, measuring_threads, 2});
  };
  const std::int64_t blocks = std::max<std::int64_t>(operand_measures(step), 1);
  Launch measuring =
      step.launch("measure operands", generate, {{blocks, 1}, {measuring_threads, 1}});
  measuring.words.front() = launch.words.front() = step.scratch(blocks * 16);
  return {std::move(measuring), std::move(launch)};
}

}  // namespace tenon::cuda
