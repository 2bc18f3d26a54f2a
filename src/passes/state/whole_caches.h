#pragma once

#include <map>
#include <optional>

#include "ir/builder.h"

namespace tenon::passes {

/// Lets attention read a cache's whole buffer, whose shape never changes, with its length as data.
class WholeCaches {
 public:
  /// The first `length` positions of the buffer along `axis`.
  ir::Value filled_part(ir::Builder& builder, ir::Value buffer, std::int64_t axis,
                        const ir::Size& length);
  /// `node` on `inputs`, if it is an attention whose keys and values are views of such parts.
  std::optional<ir::Value> attend(ir::Builder& builder, const ir::Node& node,
                                  ir::Values inputs) const;

 private:
  struct Whole {
    ir::Value value;
    std::int64_t axis;
    ir::Size length;
  };

  /// The same view of the whole buffer.
  std::optional<Whole> whole_of(ir::Builder& builder, ir::Value view) const;

  std::map<std::uint32_t, Whole> parts_;
};

}  // namespace tenon::passes
