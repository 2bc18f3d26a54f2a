// The CPU's kernels.
#pragma once

#include "cpu/epilogue.h"

namespace tenon::cpu {

/// Whether elementwise_kernel() can compute the node.
bool is_tileable(const ir::Graph& graph, const ir::Node& node);

/// All of a group but the nodes that are `done`, the last of which has its result at `anchored`.
Kernel elementwise_kernel(StepContext& step, std::span<const ir::Node* const> done,
                          const Place& anchored);

/// The nodes of a group that its epilogue does not cover, on `count` elements from `start` on. A
/// kernel that calls it for each block writes no float32 to memory for a result in 8 bits.
using Tail = std::function<void(const Bindings&, int thread, const float* finished,
                                std::int64_t start, std::int64_t count)>;

/// Empty if there are no such nodes.
Tail make_tail(StepContext& step, const Result& result, int threads);

/// The best of the kernels below that takes the anchor and that TENON_KERNELS allows. Before it
/// comes one for an absorbed join, if it needs that.
std::vector<Kernel> anchor_kernels(StepContext& step, const Result& result);

// These compute an anchor of their own kind whose operands are not empty, and of a type that
// choice.cpp lists for them. They may decline.
std::optional<Kernel> winograd_kernel(StepContext& step, const Result& result);
std::optional<Kernel> depthwise_kernel(StepContext& step, const Result& result);
std::optional<Kernel> convolution_kernel(StepContext& step, const Result& result);
std::optional<Kernel> matmul_kernel(StepContext& step, const Result& result);
std::optional<Kernel> attention_kernel(StepContext& step, const Result& result);
std::optional<Kernel> recurrent_kernel(StepContext& step, const Result& result);
std::optional<Kernel> pool_kernel(StepContext& step, const Result& result);
std::optional<Kernel> resize_kernel(StepContext& step, const Result& result);
std::optional<Kernel> sampling_kernel(StepContext& step, const Result& result);
std::optional<Kernel> fourier_kernel(StepContext& step, const Result& result);
std::optional<Kernel> row_kernel(StepContext& step, const Result& result);
std::optional<Kernel> column_kernel(StepContext& step, const Result& result);
std::optional<Kernel> sum_kernel(StepContext& step, const Result& result);
std::optional<Kernel> extreme_kernel(StepContext& step, const Result& result);
std::optional<Kernel> fold_kernel(StepContext& step, const Result& result);
std::optional<Kernel> concat_kernel(StepContext& step, const Result& result);
std::optional<Kernel> pad_kernel(StepContext& step, const Result& result);
std::optional<Kernel> transpose_kernel(StepContext& step, const Result& result);
std::optional<Kernel> strided_copy_kernel(StepContext& step, const Result& result);

Kernel reference_kernel(const StepContext& step, const Place& result);

}  // namespace tenon::cpu
