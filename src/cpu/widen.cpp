#include "cpu/widen.h"

#include "base/elements.h"
#include "passes/rewriter.h"

namespace tenon::cpu {

ir::Graph widen(const ir::Graph& graph) {
  return passes::translate(graph,
                           [](passes::Rewriter& rewriter, const ir::Node& node, ir::Values inputs) {
                             for (ir::Value& input : inputs) {
                               if (node.op != ir::Op::sizes && is_half(rewriter.dtype(input)))
                                 input = rewriter.cast(input, DType::float32);
                             }
                             ir::Attributes attributes = node.attributes;
                             if (node.op != ir::Op::cast) attributes.erase("dtype");
                             return rewriter.add_node(node.op, inputs, attributes);
                           });
}

}  // namespace tenon::cpu
