#include "cuda/candidates/product_problem.h"

#include <algorithm>

#include "cuda/candidates/packed/packed.h"
#include "cuda/codegen/emitter.h"
#include "cuda/codegen/epilogue.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {
namespace {

using ir::Shape;
using ir::Size;
using passes::Strided;

bool is_convolution(const StepContext& step) { return step.anchor().op == ir::Op::convolution; }

Size leading_count(const Shape& shape, std::size_t spared) {
  return ir::product(std::span(shape).first(shape.size() - spared));
}

std::optional<Strided> as_one_matrix(const Strided& view) {
  return passes::reshaped(view, {leading_count(view.shape, 1), view.shape.back()});
}

/// Whether all of a's matrices meet the same b, and can be taken as one tall matrix.
bool folds_batch(const StepContext& step) {
  return step.once_for_all_shapes(0, [&]() -> bool {
    return leading_count(step.symbolic_view(1).shape, 2) == 1 &&
           as_one_matrix(step.symbolic_view(0));
  });
}

/// A convolution whose windows are single pixels, and all of them.
bool is_pixelwise(const StepContext& step) {
  return step.once_for_all_shapes(0, [&]() -> bool {
    return std::ranges::all_of(
        ir::window_axes(step.graph().call(step.anchor())), [](const ir::WindowAxis& axis) {
          return axis.taps == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
        });
  });
}

/// The sizes of the problem, from types on symbols or on numbers.
std::array<Size, 4> sizes_of(const StepContext& step, const Shape& result, const Shape& b) {
  if (is_convolution(step)) {
    const std::int64_t groups = step.anchor().attributes.integer("groups");
    return {groups, leading_count(result, 1), floor_divide(b[0], groups),
            ir::product(std::span(b).subspan(1))};
  }
  const Size depth = has_packed_weights(step) ? step.symbolic_view(1).shape.back() : b.back();
  if (folds_batch(step)) return {1, leading_count(result, 1), result.back(), depth};
  return {leading_count(result, 2), result[result.size() - 2], result.back(), depth};
}

std::array<Size, 4> symbolic_sizes(const StepContext& step) {
  return sizes_of(step, step.graph().shape(step.anchor().output()),
                  step.graph().shape(step.anchor().inputs[1]));
}

std::array<Size, 4> actual_sizes(const StepContext& step) {
  return step.once(0, [&] {
    return sizes_of(step, step.sizing.type(step.anchor().output()).shape,
                    step.sizing.type(step.anchor().inputs[1]).shape);
  });
}

/// A matrix product's operand with the result's batch axes, or none if they are folded.
Strided aligned(const StepContext& step, Strided view, const Shape& result) {
  if (folds_batch(step)) return as_one_matrix(view).value();
  view.strides.insert(view.strides.begin(), result.size() - view.shape.size(), 0);
  view.shape.insert(view.shape.begin(), result.size() - view.shape.size(), 1);
  for (std::size_t axis = 0; axis + 2 < result.size(); ++axis) {
    if (view.shape[axis] != result[axis])
      view.strides[axis] = view.shape[axis] == 1 ? 0 : Size::fresh();
    view.shape[axis] = result[axis];
  }
  return view;
}

Strided actual_operand(const StepContext& step, std::size_t operand) {
  return step.once(operand, [&] {
    return aligned(step, step.view(operand), step.sizing.type(step.anchor().output()).shape);
  });
}

std::string operand_pointer(KernelWriter& writer, std::size_t operand) {
  return writer.pointer("Element", [operand](StepContext& step) {
    return operand == 1 && has_packed_weights(step) ? unpacked_weights(step)
                                                    : step.view_address(operand);
  });
}

void write_matrix(KernelWriter& writer, std::string_view name, std::size_t operand) {
  const ir::Value result = writer.step().anchor().output();
  const Strided view =
      aligned(writer.step(), writer.step().symbolic_view(operand), writer.graph().shape(result));
  // Each is an argument of its own, because an axis that turns out to be of size 1 may get any
  // stride.
  const auto stride = [&](std::size_t axis) {
    return writer.size(
        view.strides[axis].is_number() ? std::optional(view.strides[axis]) : std::nullopt,
        [=](const StepContext& step) { return actual_operand(step, operand).strides[axis]; });
  };
  const std::size_t rows = view.shape.size() - 2;
  writer.open_member("Matrix<Element>", name, "Index batch");
  writer.line("const Element* data = {};", operand_pointer(writer, operand));
  for (std::size_t axis = rows; axis-- > 0;) {
    const std::string size = writer.dim(result, static_cast<std::int64_t>(axis));
    writer.line("data += within(batch, {0}) * {1}, batch = over(batch, {0});", size, stride(axis));
  }
  writer.line("return {{data, {}, {}}};", stride(rows), stride(rows + 1));
  writer.close();
}

void write_convolution(KernelWriter& writer) {
  const ir::Node& node = writer.step().anchor();
  const std::int64_t rank = writer.graph().rank(node.inputs[0]);
  const std::string depth = writer.dim(node.inputs[1], rank - 1);
  const std::string pitch = writer.step().group.views[0].nodes.empty()
                                ? fmt::format("{} * {}", depth, node.attributes.integer("groups"))
                                : std::to_string(pixel_pitch(writer.step()));
  std::string windows =
      fmt::format("{{{} + batch * {}, {}, {}", operand_pointer(writer, 0), depth, pitch, depth);
  for (std::int64_t axis = rank - 5; axis < rank - 2; ++axis)
    windows += ", " + (axis < 0 ? "{1, 1, 1, 1, 1, 0}" : window_axis_text(writer, node, axis));
  writer.member("Windows<Element>", "windows", windows + "}", "Index batch");
  writer.member("auto", "a",
                is_pixelwise(writer.step())
                    ? "Matrix<Element>{windows(p, batch).data, windows(p, batch).channels, 1}"
                    : "windows(p, batch)",
                "Index batch");
}

}  // namespace

ProductSize product_size(const StepContext& step) {
  const auto [batches, rows, columns, depth] = actual_sizes(step);
  return {batches.number(), rows.number(), columns.number(), depth.number()};
}

std::int64_t pixel_pitch(const StepContext& step) {
  if (step.group.views[0].nodes.empty()) return step.sizing.dims(step.anchor().inputs[0]).back();
  return as_one_matrix(step.symbolic_view(0)).value().strides[0].number();
}

std::optional<MatrixStrides> matrix_strides(const StepContext& step, std::size_t operand) {
  return step.once(operand, [&]() -> std::optional<MatrixStrides> {
    const ProductSize size = product_size(step);
    if (is_convolution(step)) {
      if (operand == 1) return MatrixStrides{size.columns * size.depth, size.depth, 1};
      return is_pixelwise(step) ? std::optional(MatrixStrides{size.depth, pixel_pitch(step), 1})
                                : std::nullopt;
    }
    const Strided view = actual_operand(step, operand);
    const std::size_t rows = view.shape.size() - 2;
    const Strided batch_axes{0,
                             {view.shape.begin(), view.shape.end() - 2},
                             {view.strides.begin(), view.strides.end() - 2}};
    const std::optional<Strided> batch = passes::reshaped(batch_axes, {size.batches});
    if (!batch) return std::nullopt;
    return MatrixStrides{size.batches == 1 ? 0 : batch->strides[0].number(),
                         view.strides[rows].number(), view.strides[rows + 1].number()};
  });
}

bool has_depth_vectors(const StepContext& step, int width) {
  return step.is_vectorizable(0, width) && step.is_vectorizable(1, width);
}

bool has_row_vectors(const StepContext& step, std::size_t operand, int width) {
  if (is_convolution(step)) return false;
  const Strided view = actual_operand(step, operand);
  const std::size_t rows = view.shape.size() - 2;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (axis != rows && view.shape[axis] != 1 && !view.strides[axis].is_multiple_of(width))
      return false;
  }
  return view.strides[rows] == 1 && view.shape[rows].is_multiple_of(width) &&
         view.offset.is_multiple_of(width);
}

bool has_mma(const StepContext& step) {
  return step.has_tensor_cores() ||
         (step.element() == DType::float16 && step.gpu().architecture.has(Architecture::volta_mma));
}

int product_width(const StepContext& step, int most) {
  return step.once_for_all_shapes(
      most, [&] { return epilogue_width(step, width_dividing(symbolic_sizes(step)[2], most)); });
}

void write_operand_end(KernelWriter& writer, std::size_t operand) {
  const ir::Value base = writer.step().group.views[operand].base;
  writer.member("const Element*", operand == 0 ? "a_end" : "b_end",
                fmt::format("{} + {}", writer.pointer(base),
                            writer.dims(base, 0, writer.graph().rank(base))));
}

void write_product_problem(KernelWriter& writer, int width, bool with_b) {
  const StepContext& step = writer.step();
  write_epilogue(writer, width);
  std::array<std::string, 4> sizes;
  for (std::size_t i = 0; i < sizes.size(); ++i)
    sizes.at(i) = writer.size(symbolic_sizes(step).at(i), [i](const StepContext& actual) {
      return actual_sizes(actual).at(i);
    });
  const bool convolution = is_convolution(step);
  writer.member("Product", "product",
                fmt::format("{{{}, {}, {}, {}, {}, {}}}", sizes[0], sizes[1], sizes[2], sizes[3],
                            convolution ? "0" : sizes[1], convolution ? sizes[2] : "0"));
  writer.line("static constexpr bool has_constant_weights = {}, rereads_input = {};",
              step.graph().is_constant(step.group.views[1].base) && !has_packed_weights(step),
              convolution && !is_pixelwise(step));
  if (!convolution) {
    write_matrix(writer, "a", 0);
    if (with_b) write_matrix(writer, "b", 1);
    return;
  }
  write_convolution(writer);
  if (with_b)
    writer.member("Matrix<Element>", "b",
                  fmt::format("{{{0} + batch * {1} * {2}, {2}, 1}}", operand_pointer(writer, 1),
                              sizes[2], sizes[3]),
                  "Index batch");
}

}  // namespace tenon::cuda
