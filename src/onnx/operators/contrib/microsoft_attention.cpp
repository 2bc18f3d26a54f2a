// ONNX Runtime's attention operators, and those that give attention its positions.
#include <algorithm>
#include <limits>
#include <span>

#include "base/elements.h"
#include "onnx/operators/contrib/microsoft.h"
#include "onnx/operators/families.h"
#include "onnx/operators/nn/attention.h"

namespace tenon::onnx {
namespace {

constexpr double never = -std::numeric_limits<double>::infinity();

/// The mask holds each sequence's length, or its end and then its start, or a flag for each key.
void mask_keys(Attention& attention, Array mask, double penalty) {
  const Size& batch = attention.queries.size(0);
  if (mask.rank() == 1) {
    const Array keys = iota(mask.builder(), attention.keys.size(1));
    const Array bounds =
        mask.cast(DType::int64).reshape({floor_divide(mask.count(), batch), batch, 1, 1, 1});
    require(bounds.size(0) == 1 || bounds.size(0) == 2 || !bounds.size(0).is_number(),
            "a mask of shape {} is not supported", to_string(mask.shape()));
    const Array starts = bounds.slice(0, 1, 2).sum({0});
    return attention.restrict_to((keys < bounds.at(0, 0)) & (keys >= starts), penalty);
  }
  require(mask.rank() == 2 || mask.rank() == 3, "a mask of shape {} is not supported",
          to_string(mask.shape()));
  attention.restrict_to((mask.rank() == 2 ? mask.insert_axis(1) : mask).insert_axis(1) > 0,
                        penalty);
}

/// Applies what Attention and MultiHeadAttention have in common. The first `past` keys come
/// before the first query.
Array attend(const Context& node, Attention attention, std::optional<Array> mask,
             std::optional<Array> bias, const Size& past) {
  const double penalty = node.real("mask_filter_value", -10000);
  if (mask) mask_keys(attention, *mask, penalty);
  if (bias) attention.add_bias(*bias);
  if (node.flag("unidirectional")) {
    // ONNX Runtime shows the last query all keys, even if there are more than queries.
    Builder& builder = attention.keys.builder();
    const Size& queries = attention.queries.size(1);
    const Array is_last = iota(builder, queries).insert_axis(1).equals(queries - 1);
    attention.restrict_to((attention.distances(integer(builder, past)) >= 0) | is_last, never);
  }
  return join_heads(attention.result());
}

Array after(Array past, Array heads) { return swap_heads(concat({past, swap_heads(heads)}, 2)); }

/// `projected` has the queries, the keys and the values side by side.
Values attend_to_self(const Context& node, Array projected, std::optional<Array> mask,
                      std::optional<Array> past, std::optional<Array> bias) {
  require_default(node, "do_rotary");
  require_default(node, "past_present_share_buffer");
  node.dismiss({"rotary_embedding_dim"});
  const Shape widths = node.has("qkv_hidden_sizes")
                           ? ir::to_shape(node.bounded_list("qkv_hidden_sizes", 3, 1))
                           : Shape(3, floor_divide(projected.size(-1), 3));
  Arrays parts;
  Size start = 0;
  for (const Size& width : widths) {
    const Array heads =
        split_heads(projected.slice(2, start, start + width), node.integer("num_heads"));
    parts.push_back(past && !parts.empty() ? after(past->at(0, std::ssize(parts) - 1), heads)
                                           : heads);
    start = start + width;
  }
  Values results{attend(node, {parts[0], parts[1], parts[2], node.real("scale", 0)}, mask, bias,
                        parts[1].size(1) - parts[0].size(1))};
  if (node.has_output(1)) results.push_back(stack({swap_heads(parts[1]), swap_heads(parts[2])}, 0));
  return results;
}

Values projected_attention(Builder& /*builder*/, const Context& node) {
  return attend_to_self(node, plus_input(matrix_product(node.input(0), node.input(1)), node, 2),
                        node.optional_input(3), node.optional_input(4), node.optional_input(5));
}

Values quantized_attention(Builder& /*builder*/, const Context& node) {
  const Array product = real_product(node, {node.input(0), node.input(3), node.optional_input(6)},
                                     {node.input(1), node.input(4), node.optional_input(7)});
  return attend_to_self(node, product + node.input(2), node.optional_input(5),
                        node.optional_input(8), {});
}

Values multi_head_attention(Builder& /*builder*/, const Context& node) {
  const std::int64_t count = node.integer("num_heads");
  Arrays parts;
  Size start = 0;
  for (std::int64_t i = 0; i < 3; ++i) {
    // The keys and values may be packed with the queries or each other, or be a finished cache.
    const std::int64_t source = node.input(0).rank() == 5            ? 0
                                : i > 0 && node.input(1).rank() == 5 ? 1
                                                                     : i;
    const Array given = node.input(source);
    Array heads = given.rank() == 5   ? given.at(3, i - source)
                  : given.rank() == 4 ? swap_heads(given)
                                      : split_heads(given, count);
    const Size width = heads.size(2) * heads.size(3);
    if (node.has_input(3) && given.rank() != 4)
      heads = heads +
              node.input(3).slice(0, start, start + width).reshape({heads.size(2), heads.size(3)});
    parts.push_back(i > 0 && node.has_input(5 + i) ? after(node.input(5 + i), heads) : heads);
    start = start + width;
  }
  const Size past = node.has_input(6) ? node.input(6).size(2) : 0;
  return {attend(node, {parts[0], parts[1], parts[2], node.real("scale", 0)},
                 node.optional_input(4), node.optional_input(5), past),
          swap_heads(parts[1]), swap_heads(parts[2])};
}

/// The cache, grown to `length` positions if it is shorter, with each sequence's new ones from its
/// start on.
Array write_cache(std::optional<Array> past, Array heads, Array starts, Array length) {
  const Array fresh = swap_heads(heads);
  if (!past) return fresh;
  Builder& builder = heads.builder();
  return {builder, builder.add(Op::update, {*past, fresh, starts.flat(), length.flat()},
                               {{"axis", 2}, {"appends", 1}})};
}

struct Cache {
  Array stored;
  /// The numbers that it stands for.
  Array real;
};

/// The cache of keys (0) or values (1) after write_cache. It may be quantized. With 4 bits, a byte
/// holds two steps from -8 to 7, each plus 8, and the first is in its low bits.
Cache updated_cache(const Context& node, std::size_t which, Array heads, Array starts) {
  const Array total = node.input(6).scalar().cast(DType::int64);
  const bool is_packed = node.integer("kv_cache_bit_width", 8) == 4;
  const std::string_view setting = which == 0 ? "k_quant_type" : "v_quant_type";
  if (node.choice(setting, {"NONE", "PER_TENSOR", "PER_CHANNEL"}) == "NONE") {
    const Array all = write_cache(node.optional_input(3 + which), heads, starts, total);
    return {all, all};
  }
  require(node.has_input(3 + which), "{} needs a past cache, which gives the type", setting);
  const Array past = node.input(3 + which);
  const Array given = node.input(12 + which).cast(DType::float32);
  const Array scale =
      given.count() == 1 ? given.scalar() : given.reshape({heads.size(2), heads.size(3)});
  Array steps = heads.cast(DType::float32) / scale;
  if (is_integer(past.dtype())) steps = steps.apply(Op::round);
  if (is_packed) {
    steps = steps.at_least(-8).at_most(7) + 8;
    steps = steps.slice(3, 0, heads.size(3), 2) + steps.slice(3, 1, heads.size(3), 2) * 16;
  }
  const Array stored = write_cache(past, convert(steps, past.dtype(), node), starts, total);
  const Array all = is_packed ? unpack_last_axis(stored, 4).cast(DType::float32) - 8
                              : stored.cast(DType::float32);
  return {stored, (all * (scale.rank() == 0 ? scale : scale.insert_axis(1))).cast(heads.dtype())};
}

/// The queries, the keys and the values, which may be packed into the first input.
Arrays grouped_heads(const Context& node) {
  const std::int64_t heads = node.integer("num_heads");
  const std::int64_t shared = node.integer("kv_num_heads");
  Arrays parts;
  for (std::int64_t i = 0; i < 3; ++i) {
    const Size count = i == 0 ? heads : shared;
    const Size first = i == 0 ? 0 : Size(shared) * (i - 1) + heads;
    parts.push_back(node.has_input(1)
                        ? split_heads(node.input(i), count.number())
                        : split_heads(node.input(0), (Size(shared) * 2 + heads).number())
                              .slice(2, first, first + count));
  }
  const double epsilon = node.real("qk_norm_epsilon", 1e-6F);
  for (std::size_t i = 0; i < 2; ++i) {
    const double own =
        node.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", static_cast<float>(epsilon));
    if (node.has_input(14 + i))
      parts[i] =
          parts[i].apply(Op::normalize, {{"epsilon", own}, {"centered", 0}}) * node.input(14 + i);
  }
  return parts;
}

Values group_query_attention(Builder& builder, const Context& node) {
  require_default(node, "sliding_window_cache");
  node.dismiss({"qk_output"});  // It is about output 3, which is not supported.
  Arrays parts = grouped_heads(node);
  const Size& added = parts[0].size(1);
  const Array lengths = node.input(5).cast(DType::int64).along(0, 4) + 1;
  // A first prompt is padded on the right, and so may be longer than its sequence.
  const Array starts = (lengths - added).at_least(0);
  if (node.flag("do_rotary")) {
    const Array positions =
        node.optional_input(9).value_or(starts.along(0, 2) + iota(builder, added));
    for (Array& part : std::span(parts).first(2))
      part = rotate(part, node.input(7).gather(positions), node.input(8).gather(positions),
                    node.flag("rotary_interleaved"));
  } else {
    node.dismiss({"rotary_interleaved"});
    for (const std::size_t index : {7, 8, 9}) node.dismiss_input(index);
  }
  const auto [stored_keys, keys] = updated_cache(node, 0, parts[1], starts);
  const auto [stored_values, values] = updated_cache(node, 1, parts[2], starts);
  Attention attention{parts[0], swap_heads(keys), swap_heads(values), node.real("scale", 0),
                      node.real("softcap", 0)};
  attention.lengths = lengths.flat();
  attention.starts = starts.flat();
  if (node.flag("causal", true)) attention.ahead = 0;
  const std::int64_t window = node.integer("local_window_size", -1);
  if (window > 0) attention.behind = window - 1;
  if (window == 0) attention.show_only(attention.distances(starts) < 0);
  attention.clears_empty_rows = window >= 0;
  const bool has_sinks = node.integer("smooth_softmax", 0) > 0 || node.has_input(11);
  if (has_sinks || !parts[0].size(3).is_number()) {
    // These weigh all values, and a weight of zero would not keep out a NaN in a prompt's padding.
    const Array is_real = iota(builder, keys.size(2)) < lengths;
    attention.values = swap_heads(where(is_real.move_axis(3, 2), values, 0));
  }
  if (node.has_input(10))
    attention.add_bias(
        node.input(10).gather(iota(builder, keys.size(2)).at_most(node.input(10).size(3) - 1), 3));
  if (has_sinks) attention.add_sinks(node.optional_input(11).value_or(keys.like(0)));
  return {join_heads(attention.result()), stored_keys, stored_values};
}

/// Which blocks of keys each block of queries sees, as [layouts, blocks, blocks], from rows in the
/// format CSR.
Array block_layouts(Array row_starts, Array columns) {
  Builder& builder = columns.builder();
  const Size& layouts = columns.of_rank(2, "block_col_indices").size(0);
  const Size blocks = row_starts.of_rank(2, "block_row_indices").size(1) - 1;
  const Size places = columns.size(1) + 1;
  const Array layout = iota(builder, layouts).insert_axis(1);
  const Array ends = layout * places + row_starts.slice(1, 1, blocks + 1).cast(DType::int64);
  // An entry's row is the number of rows that have ended before it. Padding falls in one more row.
  const Array rows = filled(builder, {layouts * places}, 0, DType::int64)
                         .scatter(ends, ends.like(1).broadcast(ends.shape()), "add")
                         .reshape({layouts, places})
                         .apply(Op::scan)
                         .slice(1, 0, columns.size(1));
  const Array cells =
      (layout * (blocks + 1) + rows) * blocks + where(rows < blocks, columns.cast(DType::int64), 0);
  return filled(builder, {layouts * (blocks + 1) * blocks}, 0, DType::uint8)
             .scatter(cells, filled(builder, cells.shape(), 1, DType::uint8))
             .reshape({layouts, blocks + 1, blocks})
             .slice(1, 0, blocks) > 0;
}

/// GroupQueryAttention, with a bias that hides whole blocks.
Values sparse_attention(Builder& builder, const Context& node) {
  const Size block = node.integer("sparse_block_size");
  require(block.number() > 0, "sparse_block_size must be positive");
  const Array layouts = block_layouts(node.input(5), node.input(6));
  const Array last = node.input(8).flat() - 1;
  const Size& added = node.input(0).of_rank(3, "the queries").size(1);
  const Array starts = (last.cast(DType::int64) + 1 - added).at_least(0).insert_axis(1);
  const auto block_of = [&](Array at) { return (at / block).at_most(layouts.size(1) - 1); };
  const Array seen = layouts.gather(block_of(starts + iota(builder, added)), 1)
                         .gather(block_of(iota(node.input(7))), 3)
                         .gather(iota(builder, node.integer("num_heads")) % layouts.size(0))
                         .move_axis(1, 0);
  Attributes attributes = node.other_attributes();
  attributes["num_heads"] = node.integer("num_heads");
  Inputs inputs = node.inputs(5);
  inputs.insert(inputs.end(), {last, node.input(7), node.optional_input(9), node.optional_input(10),
                               std::nullopt, where(seen, node.input(0).like(0), never)});
  return values_of(node.emit_all("com.microsoft.GroupQueryAttention", inputs, attributes, 3));
}

/// T5's: short distances have a bucket each, and long ones share buckets on a logarithmic scale.
Values relative_position_bias(Builder& builder, const Context& node) {
  const Array declared = node.input(0).of_rank(2, "the table");
  const Array table = declared.reshape({declared.size(1), declared.size(0)});
  const bool both_ways = node.flag("is_bidirectional");
  const std::int64_t buckets = declared.size(0).number() / (both_ways ? 2 : 1);
  const std::int64_t exact = buckets / 2;
  const std::int64_t farthest = node.integer("max_distance");
  require(exact > 0 && farthest > exact, "max_distance = {} does not fit {} buckets", farthest,
          declared.size(0).to_string());
  const Array ahead = iota(node.input(2)) - iota(node.input(1)).insert_axis(1);
  const Array distance = both_ways ? ahead.apply(Op::absolute) : (-ahead).at_least(0);
  // Integers decide where a bucket starts, so that no precision's logarithm can move that.
  const Array steps = iota(builder, buckets - exact - 1).cast(DType::float64) + 1;
  const Array growth = steps.like(Size(farthest)) / Size(exact);
  const Array starts =
      (growth.combine(Op::power, steps / Size(buckets - exact)) * Size(exact) - 1e-6)
          .apply(Op::ceil)
          .cast(DType::int64);
  Array bucket = distance.at_most(Size(exact)) +
                 (distance.insert_axis(2) >= starts).cast(DType::int64).sum({2});
  if (both_ways) bucket = bucket + (ahead > 0).cast(DType::int64) * Size(buckets);
  return {table.gather(bucket, 1).insert_axis(0)};
}

/// The bias of TNLR's attention: each query scales its row of `positions` by two gates.
Values gated_position_bias(Builder& /*builder*/, const Context& node) {
  const Array heads = split_heads(node.input(0) + node.input(1), node.integer("num_heads"));
  const Array projected = matrix_product(swap_heads(heads), node.input(3)) + node.input(4);
  const Size half = floor_divide(projected.size(-1), 2);
  const auto gate = [&](const Size& start) {
    return projected.slice(3, start, start + half).sum({3}).insert_axis(3).apply(Op::sigmoid);
  };
  return {(gate(0) * (gate(half) * node.input(5) - 1) + 2) * node.input(2)};
}

/// Turns the heads of input 0. `look_up` picks [batch, positions, pairs] from a table of angles.
Array rotate_input(const Context& node, const std::function<Array(Array)>& look_up) {
  require_default(node, "is_packed_batching");
  const Array x = node.input(0);
  const std::int64_t count = node.integer("num_heads", 0);
  const Array heads =
      x.rank() != 3
          ? swap_heads(x)
          : split_heads(
                x, count > 0 ? count : floor_divide(x.size(2), node.input(2).size(1) * 2).number());
  const std::int64_t turned = node.integer("rotary_embedding_dim", 0);
  const auto angles = [&](std::size_t index) {
    return look_up(node.input(index)).slice(2, 0, turned > 0 ? turned / 2 : INT64_MAX);
  };
  const Array y = rotate(heads, angles(2), angles(3), node.flag("interleaved"));
  return x.rank() == 3 ? join_heads(y) : swap_heads(y);
}

Values rotate_by_position(Builder& builder, const Context& node) {
  node.dismiss({"scale"});  // No kernel of ONNX Runtime's applies it.
  const Array given = node.input(1);
  const Array positions =
      given.rank() == 2 ? given
                        : given.scalar() + iota(builder, node.input(0).size(-2)).insert_axis(0);
  return {rotate_input(node, [&](Array table) { return table.gather(positions); })};
}

/// Each token has a time, a row and a column, and each pair of features turns by one of them.
Values rotate_by_three_positions(Builder& builder, const Context& node) {
  const Shape sections = ir::to_shape(node.bounded_list("mrope_section", 3, 0));
  const Array pairs = iota(builder, sections[0] + sections[1] + sections[2]);
  const Array turn = pairs % 3;
  const Array owners = node.flag("mrope_layout")
                           ? where(pairs < integers(builder, sections).gather(turn) * 3, turn, 0)
                           : (pairs >= sections[0]).cast(DType::int64) +
                                 (pairs >= sections[0] + sections[1]).cast(DType::int64);
  const Array rows = node.input(1).of_rank(3, "position_ids").move_axis(0, 2).gather(owners, 2);
  return {rotate_input(node, [&](Array table) {
    const Array cells = checked_indices(rows, table.size(0)) * table.size(1) + pairs;
    return table.flat().gather(cells) * node.real("scale", 1);
  })};
}

}  // namespace

Operators microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", projected_attention},
      {"com.microsoft.GatedRelativePositionBias", gated_position_bias},
      {"com.microsoft.GroupQueryAttention", group_query_attention},
      {"com.microsoft.MRotaryEmbedding", rotate_by_three_positions},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.QAttention", quantized_attention},
      {"com.microsoft.RelativePositionBias", relative_position_bias},
      {"com.microsoft.RotaryEmbedding", rotate_by_position},
      {"com.microsoft.SparseAttention", sparse_attention},
  };
}

}  // namespace tenon::onnx
