#include "core/plugin_registry.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <random>

#include "core/error.h"
#include "core/plugin_operator.h"

namespace tenon::compat {
namespace {

/// The attribute by which a node names a lent plugin.
constexpr const char* lease_key = "tenon_plugin_object";

struct Entry {
  OperatorId id;
  SharedCreator creator;
  bool is_built_in = false;
};

struct Registry {
  std::mutex mutex;
  std::vector<Entry> entries;
  std::map<std::int64_t, std::weak_ptr<const Plugin>> lent;

  /// Returns whether there were any.
  bool remove(const void* object) {
    return 0 < std::erase_if(entries, [&](const Entry& entry) {
             if (entry.creator->object() != object) return false;
             if (!entry.is_built_in) unregister_operator(entry.id);
             return true;
           });
  }

  const Entry* find(const OperatorId& id) {
    remove(nullptr);
    const Entry* built_in = nullptr;
    for (const Entry& entry : entries) {
      if (entry.id == id && !entry.is_built_in) return &entry;
      if (entry.is_built_in && entry.id == OperatorId{id.name, id.version}) built_in = &entry;
    }
    return built_in;
  }
};

Registry& registry() {
  static Registry& instance = *new Registry;  // Never destroyed: creators are often static.
  return instance;
}

std::unique_ptr<Plugin> plugin_for(const PluginCreator& creator, const CustomNode& node) {
  if (!node.attributes.contains(lease_key)) {
    return creator.create(
        node.name, fields_from_attributes(node.attributes, creator.declared_fields()), false);
  }
  std::shared_ptr<const Plugin> original;
  {
    const std::lock_guard lock(registry().mutex);
    const auto found = registry().lent.find(entry_of<std::int64_t>(node.attributes, lease_key));
    if (found != registry().lent.end()) original = found->second.lock();
  }
  require(original != nullptr, "it was added as an object, to a network that no longer exists");
  return original->clone();
}

CustomOperator operator_for(const OperatorId& id, const SharedCreator& creator) {
  const auto kernels = [&](bool on_host) {
    return [creator, on_host](const KernelSetup& setup) {
      return make_plugin_kernel(*creator, setup, on_host);
    };
  };
  return {id,
          [creator](const CustomNode& node) {
            return define_plugin(*plugin_for(*creator, node), node);
          },
          kernels(true), kernels(false)};
}

NodeAttributes built_in_attributes(Plugin& plugin, const PluginCreator& creator) {
  const Fields fields = creator.declared_fields();
  const std::string state = plugin.state().at(0).bytes;
  require(state.size() == fields.size() * sizeof(double),
          "plugin '{}' is not the built-in one, and its own creator is not registered",
          creator.id().name);
  NodeAttributes attributes;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    double value = 0;
    std::memcpy(&value, state.data() + i * sizeof value, sizeof value);
    if (!std::isnan(value)) attributes[fields[i].name] = static_cast<float>(value);
  }
  return attributes;
}

/// The key is random, so that a model saved by one process means nothing to another.
std::int64_t lend(const std::shared_ptr<const Plugin>& plugin) {
  std::random_device random;
  const std::int64_t key = std::uniform_int_distribution<std::int64_t>()(random);
  const std::lock_guard lock(registry().mutex);
  std::erase_if(registry().lent, [](const auto& entry) { return entry.second.expired(); });
  registry().lent[key] = plugin;
  return key;
}

Entry entry_for(const OperatorId& id) {
  const std::lock_guard lock(registry().mutex);
  const Entry* entry = registry().find(id);
  if (entry == nullptr) entry = registry().find({id.name, id.version});
  require(entry != nullptr,
          "plugin '{}' of version '{}' has no registered creator, which its engine would need",
          id.name, id.version);
  return *entry;
}

}  // namespace

void register_creator(const SharedCreator& creator, const std::string& plugin_namespace) {
  const OperatorId own = creator->id();
  const OperatorId id{own.name, own.version, plugin_namespace};
  const auto add = [&](const OperatorId& under) {
    const std::lock_guard lock(registry().mutex);
    registry().remove(nullptr);
    const std::vector<OperatorId> taken = registered_operators();
    if (std::ranges::count(taken, under) > 0 || !register_operator(operator_for(under, creator)))
      return false;
    registry().entries.push_back({under, creator});
    return true;
  };
  const bool is_in_own = plugin_namespace.empty() && own != id && add(own);
  require(add(id) || is_in_own,
          "plugin '{}' of version '{}' is already registered in the namespace '{}'", id.name,
          id.version, id.plugin_namespace);
}

void register_built_in_creator(const SharedCreator& creator) {
  const std::lock_guard lock(registry().mutex);
  registry().entries.push_back({creator->id(), creator, true});
}

bool deregister_creator(const void* object) {
  const std::lock_guard lock(registry().mutex);
  return registry().remove(object);
}

std::vector<SharedCreator> all_creators() {
  const std::lock_guard lock(registry().mutex);
  registry().remove(nullptr);
  std::vector<SharedCreator> creators;
  for (const Entry& entry : registry().entries) {
    const auto is_same = [&](const SharedCreator& other) {
      return other->object() == entry.creator->object();
    };
    if (std::ranges::none_of(creators, is_same)) creators.push_back(entry.creator);
  }
  return creators;
}

SharedCreator find_creator(const OperatorId& id) {
  const std::lock_guard lock(registry().mutex);
  const Entry* entry = registry().find(id);
  return entry != nullptr ? entry->creator : nullptr;
}

PluginNode plugin_node(const Plugin& plugin, const std::string& name,
                       const std::vector<std::string>& inputs,
                       const std::vector<std::string>& shape_inputs) {
  const Entry entry = entry_for(plugin.id());
  const std::shared_ptr<Plugin> copy = plugin.clone();
  Node node{"plugin." + entry.id.name, inputs, {}, {}, name};
  for (int i = 0, count = plugin.output_count(); i < count; ++i)
    node.outputs.push_back(fmt::format("{}_output_{}", name, i));
  if (entry.is_built_in)
    node.attributes = built_in_attributes(*copy, *entry.creator);
  else
    node.attributes[lease_key] = lend(copy);
  node.attributes["plugin_version"] = entry.id.version;
  node.attributes["plugin_namespace"] = entry.id.plugin_namespace;
  Dims indices;
  for (const std::string& input : shape_inputs) {
    indices.push_back(std::ssize(node.inputs));
    node.inputs.push_back(input);
  }
  if (!indices.empty()) node.attributes["tensorrt_plugin_shape_input_indices"] = indices;
  return {node, copy};
}

}  // namespace tenon::compat
