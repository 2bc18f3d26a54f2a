#pragma once

#include <list>
#include <map>
#include <memory>
#include <vector>

#include "runtime/workspace.h"

namespace tenon::runtime {

class Control;

/// Gives the memory for the graph's output `index`.
using Destinations =
    std::function<Operand(std::size_t index, const Dims& shape, std::size_t bytes)>;

/// Takes one graph through its stages, and keeps their recent plans.
class Runner {
 public:
  struct Planned {
    std::string key;
    std::unique_ptr<Plan> plan;
    std::vector<Dims> output_shapes;
    std::vector<std::size_t> output_bytes;
    Sizing sizing;
    /// The elements of the outputs that are shape arithmetic.
    std::vector<std::shared_ptr<const void>> known_outputs = {};
  };

  Runner(const Executable& executable, Workspace& workspace);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  const Executable& executable() const { return executable_; }
  const ir::Graph& graph() const { return *executable_.graph; }
  void bind_input(std::size_t index, const Operand& operand) {
    operands_[graph().inputs()[index].value.id] = operand;
  }

  /// If `profile` is given, the steps are timed one by one and appended to it.
  void run(const Destinations& destinations, std::vector<Step>* profile);

  /// For a graph that is one planned stage. Makes on several threads the plans that it lacks for
  /// `count` coming runs, whose inputs `bind` gives. A failure is left for that run to meet.
  void plan_ahead(std::size_t count, const std::function<void(std::size_t run)>& bind);

  /// After a run: the elements of the graph's output `index`, if the host has them.
  const std::shared_ptr<const void>& known_output(std::size_t index) const {
    return operands_[graph().outputs()[index].value.id].known;
  }

  /// Without running, sizes each stage whose shapes follow from the bound inputs, and returns the
  /// shapes of those stages' outputs by value. Given a summary, it also plans and lists them.
  const std::map<std::uint32_t, Dims>& infer_shapes(PlanSummary* summary);
  /// Plans the first stages, as far as they are programs that need only the bound inputs' shapes.
  void plan_stages();

 private:
  struct StageState {
    /// Most recently used first.
    std::list<std::shared_ptr<Planned>> plans;
    Bindings bindings;
    /// By slot, for tensors that cannot be used where they are.
    std::vector<Buffer> staging;
    std::unique_ptr<Control> control;
    /// For each input, a bit for each axis whose size is part of a plan's key.
    std::vector<std::uint64_t> keyed_axes;
    bool has_tuned_range = false;
  };

  // For a stage that has a program, and whose inputs are there.
  const std::shared_ptr<Planned>& find_plan(std::size_t index);
  /// Whether the stage has a plan for the current key, which then becomes its first.
  bool recall_plan(std::size_t index);

  bool can_infer_shapes(std::size_t index) const;
  /// These two give the shapes of the stage's outputs, or none if only a run can tell.
  std::vector<Dims> infer_program_shapes(std::size_t index, PlanSummary* summary);
  std::vector<Dims> infer_control_shapes(std::size_t index, PlanSummary* summary);
  std::vector<Operand> operands_of(const Executable::Stage& stage) const;
  Step control_step(std::size_t index, std::span<const Operand> inputs) const;

  void make_key(const Executable::Stage& stage);
  ir::Types types_from_key(const Executable::Stage& stage) const;
  Sizing size_from_key(const Executable::Stage& stage) const;
  std::shared_ptr<Planned> make_plan(std::size_t index, std::string key, const Sizing& sizing,
                                     const PlanOptions& options) const;
  const std::shared_ptr<Planned>& keep_plan(std::size_t index, std::shared_ptr<Planned> planned);
  /// Asks where the graph's outputs that are `value` go, and gives one that a kernel can write.
  std::optional<Operand> claim_outputs(ir::Value value, const Dims& shape, std::size_t bytes,
                                       const Destinations& destinations);
  void bind_stage(std::size_t index, const Planned& planned, const Destinations& destinations);
  void run_program(std::size_t index, const Destinations& destinations, std::vector<Step>* profile);
  void run_control(std::size_t index, const Destinations& destinations, std::vector<Step>* profile);

  const Executable& executable_;
  /// By value: the graph's outputs that it is.
  std::multimap<std::uint32_t, std::size_t> output_ports_;
  Workspace& workspace_;
  std::vector<StageState> stages_;
  /// For plan_ahead(); 0 until it has asked the system.
  int thread_count_ = 0;

  // The state of the current run, kept between runs so that a warm one allocates nothing.
  std::vector<Operand> operands_;
  std::string key_;
  std::map<std::uint32_t, Dims> inferred_;
  std::vector<std::pair<const void*, ir::Value>> deliveries_;
};

}  // namespace tenon::runtime
