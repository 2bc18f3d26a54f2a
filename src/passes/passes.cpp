#include "passes/passes.h"

#include <functional>

#include "base/error.h"
#include "base/log.h"
#include "passes/rewriter.h"

namespace tenon::passes {

ir::Graph optimize(ir::Graph graph, const Storage& storage, const Progress& progress) {
  struct Pass {
    std::string_view name;
    std::function<ir::Graph(const ir::Graph&)> run;
  };
  const auto optimize_body = [&](const ir::Graph& body) {
    return optimize(simplify(body), storage, {});
  };
  const std::vector<Pass> passes = {
      {"bodies", [&](const ir::Graph& whole) { return replace_bodies(whole, optimize_body); }},
      {"simplify", simplify},
      {"recognize_gelu", recognize_gelu},
      {"recognize_normalization", recognize_normalization},
      {"recognize_attention", recognize_attention},
      {"sink_transposes", sink_transposes},
      {"simplify", simplify},
      {"fold_scales", fold_scales},
      {"merge_projections", merge_projections},
      {"relax_transposes", relax_transposes},
      {"simplify", simplify},
      {"narrow", [&](const ir::Graph& wide) { return narrow(wide, storage); }},
  };
  std::size_t done = 0;
  for (const Pass& pass : passes) {
    with_context([&] { return fmt::format("in the pass {}", pass.name); },
                 [&] {
                   graph = pass.run(graph);
                   ir::verify(graph);
                 });
    report(progress, "optimizing", ++done, passes.size());
  }
  return graph;
}

}  // namespace tenon::passes
