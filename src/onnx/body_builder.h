// Builds branches and loops, whose bodies are written as if they could read the graphs around them.
#pragma once

#include <functional>
#include <unordered_map>

#include "onnx/item.h"

namespace tenon::onnx {

/// A body in the making. What it reads from outside becomes an input.
class BodyBuilder : public Builder {
 public:
  explicit BodyBuilder(Builder& outer);

  /// An array of this body or of any graph around it, as this body sees it.
  Array import(Array array);
  Item import(const Item& item);
  /// An input of the outer array's type, but with new symbols for the axes that vary.
  Array add_state(Array outer, const std::vector<bool>& varies);
  /// The outer array that import() has made this input of, if it is such an input.
  std::optional<Array> outside(Array array) const;
  /// The outer values that import() has made inputs of, in order.
  const Values& captured() const { return captured_; }
  ir::Body finish(const Arrays& outputs);

 private:
  Builder& outer_;
  Values captured_;
  std::unordered_map<std::uint32_t, Value> imported_;
  /// An input's sizes must be lone symbols, so each outer expression gets one.
  std::vector<std::pair<Size, Size>> renamed_;
};

/// An item as `builder` sees it, which is its own or a BodyBuilder within that.
Item seen_from(Builder& builder, const Item& item);

/// Applies `work` in the outermost graph that has the array, and so once for all rounds of a loop.
/// It must not be able to fail.
Array hoisted(Array array, const std::function<Array(Array)>& work);

using Side = std::function<Items(BodyBuilder&)>;

/// If one side cannot be lowered, its error is raised only by a run that takes that side.
Items branch(Array condition, const Side& if_true, const Side& if_false);

/// What one round of a loop gives.
struct Round {
  Items states;
  Arrays rows = {};
  /// Missing if the loop always goes on to its limit.
  std::optional<Array> condition = {};
};

using LoopBody = std::function<Round(BodyBuilder&, Array number, const Items& states)>;

/// Gives the last states, and then the rows stacked. The body is lowered again with looser types
/// until those of the states are stable.
Items loop(Array limit, std::optional<Array> condition, const Items& initial, const LoopBody& body);

}  // namespace tenon::onnx
