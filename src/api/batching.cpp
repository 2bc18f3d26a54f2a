#include "api/state.h"
#include "base/text.h"
#include "passes/analysis/independent_rows.h"

namespace tenon {

std::string Engine::why_not_batchable() const {
  return guarded({}, [&] {
    const engine::Contents& contents = state_->contents;
    if (!contents.state.empty()) return std::string("its sessions keep state");
    for (const auto& [name, form] : contents.forms) {
      if (form != Form::tensor && form != Form::part)
        return fmt::format("{} is not a plain tensor", quote(name));
    }
    // The only part that a plain tensor has is the text of its strings.
    return passes::why_not_independent(*contents.graph, [&](const ir::Port& port) {
      return contents.forms.contains(port.name) && contents.forms.at(port.name) == Form::part;
    });
  });
}

}  // namespace tenon
