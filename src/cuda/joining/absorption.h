// For few rows, a kernel takes longer to start than its reader takes to do its work again. Fusion
// knows no sizes, so it leaves such steps apart, and a plan joins them where its kernels allow.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cuda/joining/group_graph.h"
#include "cuda/step_context.h"

namespace tenon::cuda {

/// A step that may also do the work of earlier ones, which only it reads.
struct Absorption {
  /// All of them as one, with the anchor of the last.
  passes::Group group;
  /// The earlier ones, by their place among the program's groups.
  std::vector<std::size_t> absorbed;
  /// Runs `group`, if the kernel that was chosen for the last step alone can.
  std::optional<Launches> (*build)(StepContext&, const std::string& chosen);
};

/// By the place of the last step: a product and the RMS normalization before it, and attention with
/// the steps that make its queries and update its caches.
std::map<std::size_t, Absorption> find_absorptions(const GroupGraph& groups,
                                                   const runtime::KernelFilter& filter);

}  // namespace tenon::cuda
