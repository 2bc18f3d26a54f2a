#include "passes/passes.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/log.h"
#include "passes/quantized.h"

namespace tenon::passes {

bool Storage::exempts(const ir::Node& node) const {
  return std::ranges::any_of(node.origins,
                             [&](const auto& origin) { return exempt.contains(origin->name); });
}

ir::Graph optimize(ir::Graph graph, const Storage& storage, const Progress& progress) {
  struct Pass {
    std::string_view name;
    std::function<ir::Graph(const ir::Graph&)> run;
    std::function<bool(const ir::Graph&)> applies = [](const ir::Graph&) { return true; };
  };
  const auto optimize_body = [&](const ir::Graph& body) {
    return optimize(simplify(body), {storage.dtype, storage.exempt}, {});
  };
  const std::vector<Pass> passes = {
      {"bodies", [&](const ir::Graph& whole) { return replace_bodies(whole, optimize_body); }},
      {"simplify", simplify},
      {"fuse_quantized", fuse_quantized, has_dequantized_weights},
      {"recognize_gelu", recognize_gelu},
      {"recognize_normalization", recognize_normalization},
      {"recognize_attention", recognize_attention},
      {"sink_transposes", sink_transposes},
      {"simplify", simplify},
      {"fold_scales", fold_scales},
      {"merge_projections", merge_projections},
      {"relax_transposes", relax_transposes},
      {"simplify", simplify},
      {"quantize_products", [&](const ir::Graph& real) { return quantize_products(real, storage); },
       [&](const ir::Graph&) { return !storage.operand_ranges.empty(); }},
      {"hoist_quantizing", hoist_quantizing, has_quantized_products},
      {"narrow", [&](const ir::Graph& wide) { return narrow(wide, storage); }},
  };
  std::size_t done = 0;
  for (const Pass& pass : passes) {
    with_context([&] { return fmt::format("in the pass {}", pass.name); },
                 [&] {
                   if (!pass.applies(graph)) return;
                   graph = pass.run(graph);
                   ir::verify(graph);
                 });
    report(progress, "optimizing", ++done, passes.size());
  }
  return graph;
}

}  // namespace tenon::passes
