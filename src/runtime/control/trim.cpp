#include "runtime/control/trim.h"

#include <algorithm>

#include "base/checked.h"

namespace tenon::runtime {
namespace {

class Trim final : public Control {
 public:
  Trim(const ir::Node& node, Workspace& workspace)
      : axes_(node.attributes.integers("axes")),
        workspace_(workspace),
        counts_(axes_.size()),
        shapes_(axes_.size()),
        buffers_(axes_.size()) {}

  std::vector<Operand> run(std::span<const Operand> inputs,
                           std::vector<Step>* /*profile*/) override {
    workspace_.read(inputs[0], counts_.data());
    std::vector<Operand> results;
    for (const Operand& padded : inputs.subspan(1))
      results.push_back(trimmed(results.size(), padded));
    return results;
  }

 private:
  Operand trimmed(std::size_t index, const Operand& padded) {
    Dims& shape = shapes_[index] = *padded.shape;
    const std::int64_t capacity = shape[axes_[index]];
    const std::int64_t count = shape[axes_[index]] =
        std::clamp<std::int64_t>(counts_[index], 0, capacity);
    const std::int64_t runs = product(std::span(shape).first(axes_[index]));
    const std::size_t bytes = capacity == 0 ? 0 : padded.bytes / capacity * count;
    // The runner would copy an operand that kernels could use, only to copy it again to the caller.
    if (runs == 1 || bytes == 0) return {padded.data, &shape, bytes, false, padded.on_host};
    // Of the full size, so that no later count allocates.
    Operand result = workspace_.reserve(buffers_[index], &shape, padded.bytes);
    for (std::int64_t run = 0; run < runs; ++run) {
      workspace_.queue->copy(
          static_cast<char*>(buffers_[index].memory.get()) + run * (bytes / runs),
          static_cast<const char*>(padded.data) + run * (padded.bytes / runs), bytes / runs);
    }
    result.bytes = bytes;
    return result;
  }

  Dims axes_;
  Workspace& workspace_;
  Dims counts_;
  std::vector<Dims> shapes_;
  std::vector<Buffer> buffers_;
};

}  // namespace

std::unique_ptr<Control> make_trim_stage(const ir::Node& node, Workspace& workspace) {
  return std::make_unique<Trim>(node, workspace);
}

}  // namespace tenon::runtime
