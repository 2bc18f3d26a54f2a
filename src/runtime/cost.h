// The least work that a step must do, whichever kernel does it.
#pragma once

#include <span>
#include <vector>

#include "runtime/sizing.h"
#include "tenon/step.h"

namespace tenon::runtime {

/// Sets the bytes and arithmetic of a step that computes `nodes`, which are in order.
void count_cost(Step& step, const Sizing& sizing, std::span<const ir::Node* const> nodes);

/// Adds the steps of one round of a loop to those of the rounds before it.
void add_round(std::vector<Step>& total, std::vector<Step> round);

}  // namespace tenon::runtime
