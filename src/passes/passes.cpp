#include "passes/passes.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/log.h"
#include "base/os/system.h"
#include "ir/shared_weights.h"
#include "passes/quantization/pack_weights.h"
#include "passes/quantized.h"

namespace tenon::passes {
namespace {

void print_if_asked(std::string_view moment, const ir::Graph& graph) {
  if (!environment("TENON_PRINT_PASSES").empty())
    fmt::print(stderr, "# {}\n{}\n", moment, ir::to_string(graph));
}

template <ir::Op Wanted>
bool has_any(const ir::Graph& graph) {
  return std::ranges::count(graph.nodes(), Wanted, &ir::Node::op) > 0;
}

struct Pass {
  std::string_view name;
  std::function<ir::Graph(const ir::Graph&)> run;
  std::function<bool(const ir::Graph&)> applies = [](const ir::Graph&) { return true; };

  void apply_to(ir::Graph& graph, std::string_view remark) const {
    with_context([&] { return fmt::format("in the pass {}", name); },
                 [&] {
                   if (!applies(graph)) return;
                   graph = run(graph);
                   print_if_asked(fmt::format("after {}{}", name, remark), graph);
                   ir::verify(graph);
                 });
  }

  void apply_to_both(ir::Graph& graph, std::optional<ir::Graph>& twin) const {
    const ir::SharedWeights shared;
    apply_to(graph, "");
    try {
      apply_to(twin.value(), ", for axes of one name that differ");
    } catch (const Error& error) {
      log(Severity::info, fmt::format("axes of one name will have to be equal: {}", error.what()));
      twin.reset();
    }
  }
};

ir::Graph copy_with_bodies(const ir::Graph& graph) {
  return replace_bodies(graph, copy_with_bodies);
}

/// Each body has folded and narrowed its own copy of a weight that several read.
ir::Graph share_weights(const ir::Graph& graph) {
  const ir::SharedWeights shared;
  return copy_with_bodies(graph);
}

}  // namespace

bool Storage::exempts(const ir::Node& node) const {
  return std::ranges::any_of(node.origins,
                             [&](const auto& origin) { return exempt.contains(origin->name); });
}

ir::Graph optimize(ir::Graph graph, const Storage& storage, const Progress& progress) {
  std::optional<ir::Graph> none;
  return optimize(std::move(graph), none, storage, progress);
}

ir::Graph optimize(ir::Graph graph, std::optional<ir::Graph>& twin, const Storage& storage,
                   const Progress& progress) {
  const auto optimize_body = [&](const ir::Graph& body) {
    // narrow() takes a graph with all its bodies, since it follows tensors into them.
    return optimize(simplify(body), {DType::float32, storage.exempt}, {});
  };
  // A rule sees each node once, and leaves reshapes and transpositions where it cut the graph. So
  // simplify comes again wherever the next pass needs those joined.
  const std::vector<Pass> passes = {
      {"bodies", [&](const ir::Graph& whole) { return replace_bodies(whole, optimize_body); }},
      // Patterns count on constants being on the right.
      {"simplify", simplify},
      // Until these have run, quantized weights are not constants to the passes below.
      {"pack_weights", pack_weights, has_dequantized_weights},
      {"fuse_quantized", fuse_quantized, has_dequantized_weights},
      // These know the exporters' forms, so they come before anything moves or merges.
      {"recognize_gelu", recognize_gelu},
      {"recognize_normalization", recognize_normalization},
      {"recognize_attention", recognize_attention},
      // Attention is recognized only with a softmax over the last axis.
      {"name_row_axes", name_row_axes},
      {"recognize_slice_assignment", recognize_slice_assignment, has_any<ir::Op::scatter>},
      {"sink_transposes", sink_transposes},
      {"simplify", simplify},
      // Only now does a batch normalization directly follow its convolution.
      {"fold_scales", fold_scales},
      // Each projection must be down to one product and one bias.
      {"merge_projections", merge_projections},
      {"concat_before_split", concat_before_split, has_any<ir::Op::concat>},
      // Late, because a transposition that has become a reshape no longer cancels with another.
      {"relax_transposes", relax_transposes},
      {"simplify", simplify},
      // Weights are rounded once, after all that is folded into them.
      {"quantize_products", [&](const ir::Graph& real) { return quantize_products(real, storage); },
       [&](const ir::Graph&) { return !storage.operand_ranges.empty(); }},
      {"hoist_quantizing", hoist_quantizing, has_quantized_products},
      // After them, so that no pattern has to look through its casts.
      {"narrow", [&](const ir::Graph& wide) { return narrow(wide, storage); }},
      // No weight changes after this. Twins share theirs in every pass.
      {"share_weights", share_weights, [&](const ir::Graph&) { return !twin; }},
  };
  print_if_asked("before the passes", graph);
  std::size_t done = 0;
  for (const Pass& pass : passes) {
    if (twin)
      pass.apply_to_both(graph, twin);
    else
      pass.apply_to(graph, "");
    report(progress, "optimizing", ++done, passes.size());
  }
  return graph;
}

}  // namespace tenon::passes
