// Writes the code that computes elements of a value in a fused group. Each primitive turns the
// position that is asked of its result into positions in its operands, down to loads, so nothing
// in between is ever stored.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

/// `width` neighbouring elements along `lane_axis`. If the width is above 1, it divides both that
/// axis's size and its coordinate.
struct Position {
  std::vector<std::string> coordinates;
  int width = 1;
  std::int64_t lane_axis = -1;
  /// The row-major offset, if it is known without the coordinates; they are then often dead code.
  std::string flat = {};
  /// Likewise, the offset in all axes but the last. It counts only together with `flat`.
  std::string row = {};
  /// If the lanes are spread over the last axis in several such vectors, the coordinate of each.
  std::vector<std::string> spread = {};

  bool runs_along(std::int64_t axis) const { return width > 1 && lane_axis == axis; }
  /// The same lanes, with other coordinates.
  Position at(std::vector<std::string> others, std::int64_t axis) const {
    if (axis < 0) return {std::move(others), 1, axis};
    return {std::move(others), width, axis, {}, {}, spread};
  }
};

class Emitter {
 public:
  explicit Emitter(KernelWriter& writer) : writer_(writer) {}

  KernelWriter& writer() { return writer_; }
  const ir::Graph& graph() const { return writer_.graph(); }

  /// Names `Lanes` that hold the elements.
  std::string emit(ir::Value value, const Position& position);

  /// The value is in these lanes, at the one position that is asked of it.
  void hold(ir::Value value, std::string lanes) { held_[value.id] = std::move(lanes); }
  /// The anchor's result is in these lanes, or else in memory at this address.
  void hold_anchor(std::string lanes) { hold(writer_.step().anchor().output(), std::move(lanes)); }
  void load_anchor(std::string pointer) { anchor_pointer_ = std::move(pointer); }
  /// The value is not in its own memory, but where this function of its coordinates points.
  void relocate(ir::Value value, std::string function) {
    relocated_[value.id] = std::move(function);
  }
  /// Where the lanes at a position are, which must be one vector in memory.
  std::string address_of(ir::Value value, const Position& position);
  bool is_vector_in_memory(ir::Value value, const Position& position) const;

  /// The position at a row-major offset, with lanes along the last axis that is not of size 1.
  Position position_at(ir::Value value, const std::string& flat, int width);
  /// Likewise, for a value seen as a matrix whose columns are its last axis.
  Position position_at(ir::Value value, const std::string& row, const std::string& column,
                       int width);
  /// Brings `flat` up to date, for a position that has moved along its row into `value`.
  void place_in_row(ir::Value value, Position& position);
  std::string offset_of(ir::Value value, const Position& position);
  /// The coordinates along `axes` at an offset into just those axes.
  void unflatten(ir::Value value, const Dims& axes, std::string flat,
                 std::vector<std::string>& coordinates);
  std::string flatten(ir::Value value, const Dims& axes,
                      const std::vector<std::string>& coordinates);

  /// Declares lanes, each the given expression of `i`.
  std::string lanes(DType dtype, int width, const std::string& expression);
  void assign(const std::string& name, DType dtype, int width, const std::string& expression);
  /// For a primitive that cannot keep the lanes together.
  std::string lane_by_lane(ir::Value value, const Position& position);
  std::string load(ir::Value value, const Position& position, const std::string& pointer);
  /// Reads an operand of a node that broadcasts it to the shape of `result`.
  std::string emit_broadcast(ir::Value operand, ir::Value result, const Position& position);

 private:
  std::string compute(ir::Value value, const Position& position);
  std::string vector_by_vector(ir::Value value, const Position& position);
  std::string emit_elementwise(const ir::Node& node, const Position& position);
  std::string emit_lazy_select(const ir::Node& node, const Position& position);

  KernelWriter& writer_;
  std::map<std::uint32_t, std::string> held_, relocated_;
  std::string anchor_pointer_;
};

// The primitives that are not elementwise.
std::string emit_reshape(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_transpose(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_slice(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_concat(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_insert(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_pad(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_range(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_gather(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_convolution(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_pool(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_resize(Emitter& emitter, const ir::Node& node, const Position& position);
std::string emit_sampling(Emitter& emitter, const ir::Node& node, const Position& position);

/// Whether the node can take lanes that are spread over its last axis all at once.
bool keeps_spread_lanes(const ir::Graph& graph, const ir::Node& node);

/// The same elements in a value of another shape, in whose innermost axis the lanes must fit.
Position reshaped_position(Emitter& emitter, ir::Value from, ir::Value to,
                           const Position& position);
/// Where `insert` puts the elements at a position in its part.
Position inserted_position(Emitter& emitter, const ir::Node& insert, const Position& position);
/// Where the step stores the elements at a position in what it computes (`passes::computed_by`).
std::string output_address(Emitter& emitter, const Position& position);

/// An initializer for the kernels' WindowAxis.
std::string window_axis_text(KernelWriter& writer, const ir::Node& node, std::size_t axis);

/// The last axis that is not of size 1, or -1.
std::int64_t innermost_axis(const ir::Shape& shape);
/// The largest power of two up to `most` that divides `size`.
int width_dividing(const ir::Size& size, int most);

}  // namespace tenon::cuda
