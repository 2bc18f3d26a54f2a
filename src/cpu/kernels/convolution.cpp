// A convolution as a matrix product, whose rows are the windows of the input.
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/panels.h"
#include "cpu/kernels/product.h"
#include "cpu/kernels/window.h"

namespace tenon::cpu {
namespace {

template <class T>
Kernel convolution_of(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const std::int64_t groups = node.attributes.integer("groups");
  Window window(step);
  const std::int64_t channels = window.channels / groups, columns = result.columns / groups;
  const std::int64_t depth = window.taps() * channels;
  if (std::ranges::all_of(window.axes, [](const Window::Axis& axis) {
        return axis.taps == 1 && axis.stride == 1 && axis.input == axis.output;
      })) {
    // All the pixels may as well be one line.
    window.axes = {Window::Axis(), Window::Axis(), {window.pixels(), window.pixels()}};
    window.batch = 1;
  }
  // Short segments are slow, so neighbouring taps are joined, at the price of a copy at the edges.
  const Window::Axis& last = window.axes.back();
  const bool has_edges = last.before > 0 || last.after > 0;
  const bool is_worth_joining = channels < 64 || (sizeof(T) == 1 && !has_edges);
  const bool joins = groups == 1 && last.dilation == 1 && last.taps > 1 && is_worth_joining;
  ProductOf<T> problem{groups, window.pixels(), columns, depth, channels * (joins ? last.taps : 1)};
  problem.left = [=, input = step.place(step.group.views[0].base),
                  padding = make_padding<T>(problem.segment)](
                     const Bindings& bindings, const RowBlock& block, const T** table, T* spare) {
    window.list(input.template in<T>(bindings) + block.batch * channels, block.first, block.count,
                padding.template data<T>(), table, joins ? spare : nullptr);
  };
  problem.copies_rows = joins;
  problem.live_depth = [=](const RowBlock& block) {
    const auto [first, end] = window.live_taps(block.first, block.count);
    return std::pair{first * channels, end * channels};
  };
  problem.right = [=, weights = step.place(node.inputs[1])](const Bindings& bindings,
                                                            std::int64_t group) {
    return MatrixOf<T>{weights.template in<T>(bindings) + group * columns * depth, depth, columns,
                       1, depth};
  };
  if (step.sizing.graph().is_constant(node.inputs[1])) problem.constant = node.inputs[1];
  problem.is_grouped = true;
  return product_kernel(step, std::move(problem), result);
}

}  // namespace

std::optional<Kernel> convolution_kernel(StepContext& step, const Result& result) {
  return step.operand_dtype() == DType::int8 ? convolution_of<std::int8_t>(step, result)
                                             : convolution_of<float>(step, result);
}

}  // namespace tenon::cpu
