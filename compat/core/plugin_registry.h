// The creators that the process has registered. Each is also one of Tenon's custom operators.
#pragma once

#include "core/plugin.h"

namespace tenon::compat {

using SharedCreator = std::shared_ptr<const PluginCreator>;

/// Throws if another has its id. Without `plugin_namespace` it is also found in its own.
TENON_API void register_creator(const SharedCreator& creator, const std::string& plugin_namespace);
/// For an operator that Tenon lowers by itself. It is in every namespace, and yields to any other
/// of its name. Its plugins' state is a double for each declared field, which is NaN if it is not
/// set.
TENON_API void register_built_in_creator(const SharedCreator& creator);
/// Returns whether it was registered.
TENON_API bool deregister_creator(const void* object);

TENON_API std::vector<SharedCreator> all_creators();
/// Null if there is none.
TENON_API SharedCreator find_creator(const OperatorId& id);

struct PluginNode {
  /// Its outputs are named "NAME_output_0" and so on, and may be renamed.
  Node node;
  /// The node refers to a copy of the plugin, which lives as long as this does.
  std::shared_ptr<const void> lease;
};

/// The node for a plugin that the program has made, whose creator must be registered.
TENON_API PluginNode plugin_node(const Plugin& plugin, const std::string& name,
                                 const std::vector<std::string>& inputs,
                                 const std::vector<std::string>& shape_inputs = {});

}  // namespace tenon::compat
