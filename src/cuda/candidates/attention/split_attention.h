#pragma once

#include <optional>
#include <string>

#include "cuda/step_context.h"

namespace tenon::cuda {

/// Runs a group in which attention follows the updates of its two caches, and perhaps the nodes
/// that make its queries, if attention alone would be run by a `split attention` of this name and
/// all of a head's queries are one job.
std::optional<Launches> build_updating_attention(StepContext& step, const std::string& name);

}  // namespace tenon::cuda
