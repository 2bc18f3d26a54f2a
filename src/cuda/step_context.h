#pragma once

#include <any>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "cuda/device_context.h"
#include "cuda/tables.h"
#include "passes/fusion/fusion.h"
#include "runtime/kernel_filter.h"
#include "tenon/options.h"

namespace tenon::cuda {

struct StepContext;

/// Works out a kernel's argument for the shapes being planned.
using Argument = std::function<Word(StepContext&)>;

/// A generated kernel. It depends on the symbolic graph alone, so all shapes share it.
struct Kernel {
  std::shared_ptr<Module> module;
  std::vector<Argument> arguments;
};

/// What a program has made so far. Its plans share it, and may be made at the same time.
struct ProgramStore {
  using Key = std::pair<std::uint32_t, std::string>;

  std::shared_ptr<DeviceContext> context;
  Precision precision;
  runtime::KernelFilter filter = {};
  /// Guards the maps, whose entries stay where they are.
  std::mutex mutex = {};
  /// By the step's result, and the variant.
  std::map<Key, Kernel> kernels = {};
  /// By source, since many steps are alike.
  std::map<std::string, std::shared_ptr<Module>, std::less<>> modules = {};
  /// See StepContext::once_for_all_shapes(). It is used while a kernel is being generated too.
  std::mutex facts_mutex = {};
  std::map<std::tuple<std::uint32_t, std::size_t, const void*, std::size_t>, std::any> facts = {};
};

/// Whether the GPU's tensor cores have the type of a product's operands, or may take it as TF32.
bool has_tensor_cores(const ir::Graph& graph, const ir::Node& product,
                      const Architecture& architecture, Precision precision);

/// One step of a plan in the making.
struct StepContext {
  const passes::Group& group;
  const runtime::Sizing& sizing;
  const runtime::MemoryPlan& memory;
  ProgramStore& store;
  /// The plan's; null for a step that is only described.
  Tables* tables = nullptr;
  /// The weights that the candidate being built refers to.
  std::vector<std::shared_ptr<void>> uploads = {};
  std::size_t scratch_bytes = 0;
  /// The size of each block in that.
  std::vector<std::size_t> scratch_blocks = {};
  /// Where a library has put the anchor's result, for a kernel that does the epilogue alone.
  Word anchored = {};
  /// The launch that writes packed weights out for the candidate being built, if it needs one.
  Launches unpacking = {};
  /// A library's algorithms for this step, which its candidates share. By the call's name.
  std::map<std::string, std::any> library_plans = {};
  /// For a joint: the steps that it is made of, and how to launch their own kernels in turn.
  std::vector<StepContext> parts = {};
  std::function<Launches(StepContext&)> launch_apart = {};
  /// See once().
  using Memo = std::map<std::pair<const void*, std::size_t>, std::any>;
  mutable std::shared_ptr<Memo> memo = {};

  /// What `work` gave when it was first called with this `argument`, for this step or for one of
  /// its kind in the plan. So it must follow from types and attributes alone, and name no value.
  template <class Work>
  const auto& once(std::size_t argument, const Work& work) const {
    static char own_key;
    if (memo == nullptr) memo = std::make_shared<Memo>();
    std::any& known = (*memo)[{&own_key, argument}];
    if (!known.has_value()) known = work();
    return *std::any_cast<decltype(work())>(&known);
  }

  /// Likewise for what follows from the symbolic graph alone, which all plans share.
  template <class Work>
  const auto& once_for_all_shapes(std::size_t argument, const Work& work) const {
    static char own_key;
    // A group that has taken in another has the same result.
    const decltype(ProgramStore::facts)::key_type key{group.output().id, group.nodes.size(),
                                                      &own_key, argument};
    std::unique_lock lock(store.facts_mutex);
    auto found = store.facts.find(key);
    if (found == store.facts.end()) {
      lock.unlock();
      std::any fact = work();
      lock.lock();
      found = store.facts.emplace(key, std::move(fact)).first;
    }
    return *std::any_cast<decltype(work())>(&found->second);
  }

  const Gpu& gpu() const { return store.context->gpu; }
  const ir::Graph& graph() const { return sizing.graph(); }
  const ir::Node& anchor() const { return *group.anchor; }

  bool is_hopper() const { return gpu().architecture.has(Architecture::hopper); }
  /// The type of the anchor's first operand, and its bytes.
  DType element() const { return graph().dtype(anchor().inputs[0]); }
  int element_bytes() const { return static_cast<int>(size_of(element())); }
  /// Whether the anchor's float32 operands may be rounded to TF32.
  bool allows_tf32() const;
  bool has_tensor_cores() const;

  Word address(ir::Value value);
  /// A constant in another form, which `make` gives on first use.
  Word weights(ir::Value constant, const std::string& form,
               const std::function<Tensor(const Tensor&)>& make);
  /// Puts numbers that depend on the shapes among the plan's tables.
  Word upload(const Tensor& tensor) const { return {tables->add(tensor), fault_flag().slot + 1}; }
  /// Memory for the length of this step.
  Word scratch(std::size_t bytes);
  Word fault_flag() const { return {0, 1 + graph().inputs().size() + graph().outputs().size()}; }

  /// An operand of the anchor, on symbols and on numbers. Packed weights are seen unpacked.
  const passes::Strided& symbolic_view(std::size_t operand) const;
  const passes::Strided& view(std::size_t operand) const;
  Word view_address(std::size_t operand);
  /// Whether the operand can be read in aligned vectors of `width` elements along its last axis.
  bool is_vectorizable(std::size_t operand, int width) const;

  /// Whether any offset might not fit in 32 bits.
  bool needs_wide_indices() const;
  /// Launches the kernel that `generate` writes. It is called once for each variant.
  Launch launch(const std::string& variant, const std::function<Kernel()>& generate,
                const LaunchShape& shape);
};

}  // namespace tenon::cuda
