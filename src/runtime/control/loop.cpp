// A loop runs its first two rounds one by one. If they are alike, and the host knows how many more
// will come, then a GPU gets the rest in recorded stretches.
#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "base/log.h"
#include "runtime/control/recordings.h"
#include "runtime/control/rounds.h"
#include "runtime/control/stack.h"
#include "runtime/cost.h"

namespace tenon::runtime {
namespace {

/// These have their numbers in a table that never changes, as the caller's graph needs them.
constexpr std::int64_t most_captured_rounds = 1 << 16;
constexpr std::int64_t rounds_planned_ahead = 32;

/// Building a graph takes longer than running it, so a large body gets few rounds, or none.
std::int64_t stretch_for(const LoopForm& form, const Workspace& workspace) {
  constexpr std::int64_t most_rounds = 64, most_nodes = 4096;
  if (!form.is_recordable || dynamic_cast<GpuQueue*>(workspace.queue.get()) == nullptr) return 0;
  return std::min(most_rounds, most_nodes / (1 + std::ssize(form.body->nodes())));
}

/// Whether the body is one stage for a GPU, whose shapes follow from the round's number alone.
bool can_plan_ahead(const LoopForm& form, const Executable& body, const Workspace& workspace) {
  if (dynamic_cast<GpuQueue*>(workspace.queue.get()) == nullptr || body.stages.size() != 1 ||
      form.asks_device || form.course ||
      std::ranges::any_of(form.growing, &LoopForm::Growing::is_seen))
    return false;
  const auto input = [&](std::size_t index) { return form.body->inputs()[index].value; };
  for (std::size_t i = 0; i < form.replaced.size(); ++i) {
    const ir::Value state = input(1 + form.replaced[i]);
    if (body.stages[0].reads_on_host(state) ||
        form.body->shape(state) != form.body->shape(form.body->outputs()[i].value))
      return false;
  }
  return body.stages[0].control == nullptr &&
         (form.lookups || body.stages[0].reads_on_host(input(0)));
}

/// One of a body's sizes, if it follows from the shapes of its inputs.
std::optional<std::int64_t> size_in_body(const ir::Size& size, const LoopForm& form,
                                         const std::vector<Operand>& operands) {
  const ir::Graph& body = *form.original;
  if (!size.all_symbols([&](ir::Size::SymbolId symbol) {
        return form.input_number(body.source(symbol).value) < body.inputs().size();
      }))
    return std::nullopt;
  ir::Shape numbers;
  Dims program;
  size.encode(
      [&](ir::Size::SymbolId symbol) {
        const ir::SymbolSource& source = body.source(symbol);
        numbers.emplace_back(operands[form.input_number(source.value)].shape->at(source.axis));
        return std::ssize(numbers) - 1;
      },
      program);
  return std::max<std::int64_t>(ir::Size::decode(program, numbers).front().number(), 0);
}

class Loop final : public Control {
 public:
  Loop(const ir::Graph& graph, const Executable::Stage& stage, Workspace& workspace)
      : graph_(graph),
        node_(*stage.control),
        form_(*stage.loop),
        workspace_(workspace),
        decision_(stage),
        body_(*stage.bodies.at("body"), workspace),
        plans_ahead_(can_plan_ahead(form_, body_.executable(), workspace)),
        given_(node_.inputs.size() - 2),
        operands_(form_.body->inputs().size()),
        outputs_{Outputs(form_.body->outputs().size()), Outputs(form_.body->outputs().size())},
        stacks_(form_.growing.size()),
        unseen_shapes_(stacks_.size()),
        stretch_(stretch_for(form_, workspace)),
        stretch_stacks_(stacks_.size()) {
    if (form_.lookups) lookups_.emplace(form_, *form_.lookups);
    if (form_.course) counter_.emplace(form_);
  }

  std::vector<Operand> run(std::span<const Operand> inputs, std::vector<Step>* profile) override {
    const std::vector<Tensor>& decided = decision_.make(inputs, workspace_);
    const std::int64_t limit = holds(decided[1]) ? *decided[0].data<std::int64_t>() : 0;
    start(decision_.body_operands(inputs), limit > 0);
    const bool may_record = profile == nullptr && !workspace_.capturing;
    bool going = true;
    std::vector<Step> timed;
    for (std::int64_t round = 0; going && round < limit;) {
      // A counter is followed only so far ahead, since the loop may be endless.
      const std::int64_t horizon = round + std::min(limit - round, 4 * stretch_ + 1);
      const std::int64_t end = counter_ ? counter_->count_up_to(horizon) : horizon;
      if (end == round) break;
      workspace_.report_round(round, limit);
      cover_numbers(end);
      if (const std::int64_t done =
              may_record && round >= 2 ? run_stretch(round, end - round) : 0) {
        round += done;
        continue;
      }
      if (plans_ahead_ && may_record && round % rounds_planned_ahead == 2)
        plan_ahead(round, std::min(limit - round, rounds_planned_ahead));
      std::vector<Step> steps;
      going = run_directly(round++, profile != nullptr ? &steps : nullptr);
      add_round(timed, std::move(steps));
    }
    if (profile != nullptr) profile->insert(profile->end(), timed.begin(), timed.end());
    return results();
  }

 private:
  /// One of the operands that the body takes.
  struct Given {
    Buffer copy;
    std::string fetched;
    bool holds_constant = false;
    const void* last_address = nullptr;
    /// Whether it has been at two addresses, as a caller's buffer may be on every run.
    bool moves = false;
  };

  Operand on_device(std::size_t index, const Operand& operand) {
    Given& given = given_[index];
    Operand usable = operand;
    if (given.holds_constant) {
      usable = workspace_.reserve(given.copy, operand.shape, operand.bytes);
    } else {
      // A recording holds addresses, so it is given a copy of what moves.
      constexpr std::size_t most_copied = 64 << 20;
      if (has_stretches_ && !workspace_.capturing && operand.bytes <= most_copied) {
        given.moves |= given.last_address != nullptr && given.last_address != operand.data;
        usable.usable_in_place &= !given.moves;
      }
      given.last_address = operand.data;
      usable = workspace_.make_usable(usable, given.copy);
      given.holds_constant = graph_.is_constant(node_.inputs[2 + index]) && !workspace_.capturing;
    }
    usable.known = operand.on_host && !operand.is_pinned ? borrowed(operand.data) : operand.known;
    return usable;
  }

  /// Fetches once what each round would read to plan its shapes.
  void fetch_if_read(std::size_t index) {
    Operand& operand = operands_[1 + index];
    const ir::Value input = form_.body->inputs()[1 + index].value;
    const auto reads = [&](const Executable::Stage& stage) { return stage.reads_on_host(input); };
    if (operand.known != nullptr || std::ranges::none_of(body_.executable().stages, reads)) return;
    std::string& fetched = given_[index].fetched;
    fetched.resize(operand.bytes);
    workspace_.read(operand, fetched.data());
    operand.known = borrowed(fetched.data());
  }

  /// A pointer that owns nothing.
  static std::shared_ptr<const void> borrowed(const void* address) {
    return {std::shared_ptr<const void>(), address};
  }

  void start(std::span<const Operand> operands, bool runs) {
    for (std::size_t i = 0; i < operands.size(); ++i) operands_[1 + i] = on_device(i, operands[i]);
    operands_[0] = number_of_round(0);
    resume_at_ = 0;
    for (std::size_t i = 0; runs && i < operands.size(); ++i) fetch_if_read(i);
    if (runs && counter_) counter_->load(operands_, workspace_);
    if (runs && lookups_) lookups_->load(operands_, workspace_);
    for (std::size_t i = 0; i < stacks_.size(); ++i) {
      const LoopForm::Growing& growing = form_.growing[i];
      if (!growing.is_state) {
        Dims shape = ir::known_dims(graph_.shape(node_.outputs[growing.result]));
        std::ranges::replace(shape, -1, 0);
        stacks_[i].clear(std::move(shape));
        continue;
      }
      Operand& state = operands_[1 + growing.result];
      stacks_[i].start(workspace_, state, growing.may_be_placeholder);
      state.known = nullptr;
      if (growing.is_seen) continue;
      // The body gets it empty, so that its plans do not depend on the length.
      unseen_shapes_[i] = *state.shape;
      unseen_shapes_[i][0] = 0;
      state = workspace_.local(nullptr, &unseen_shapes_[i], 0);
    }
  }

  void cover_numbers(std::int64_t end) {
    require(end <= most_captured_rounds + 4 * stretch_ || !workspace_.capturing,
            "a loop of over {} rounds cannot be captured into a CUDA graph", most_captured_rounds);
    if (!form_.reads_round) return;
    const auto wanted =
        static_cast<std::uint64_t>(std::clamp<std::int64_t>(end, 256, most_captured_rounds));
    numbers_.cover(workspace_, 0, static_cast<std::int64_t>(std::bit_ceil(wanted)));
  }

  Operand number_of_round(std::int64_t round) {
    static const Dims no_axes;
    round_ = round;
    Operand number{&round_, &no_axes, sizeof round_, false, true};
    if (numbers_.has(round)) number = numbers_.at(workspace_, round);
    number.known = borrowed(&round_);
    return number;
  }

  void enter_round(std::int64_t round) {
    operands_[0] = number_of_round(round);
    if (lookups_) {
      looked_up_ = lookups_->evaluate(round);
      std::ranges::transform(looked_up_, operands_.end() - std::ssize(looked_up_),
                             [](const Tensor& tensor) -> Operand {
                               return {tensor.data(), &tensor.shape(), tensor.bytes(), false, true};
                             });
    }
  }

  /// If each round may have other shapes, but the host knows them, it plans many rounds at once.
  void plan_ahead(std::int64_t round, std::int64_t count) {
    try {
      body_.plan_ahead(count, [&](std::size_t later) {
        enter_round(round + static_cast<std::int64_t>(later));
        for (std::size_t i = 0; i < operands_.size(); ++i) bind_checked(body_, i, operands_[i]);
      });
    } catch (const Error&) {
      return;  // A lookup has failed, which its own round will say.
    }
  }

  /// Returns whether the loop goes on.
  bool run_directly(std::int64_t round, std::vector<Step>* profile) {
    enter_round(round);
    require(!workspace_.capturing || (!lookups_ && (numbers_.has(round) || !form_.reads_round)),
            "a loop that is so long, or whose shapes change with its rounds, cannot be captured "
            "into a CUDA graph");
    const Outputs& outputs = run_round(round, stacks_, profile);
    if (!form_.asks_device) return true;
    std::uint8_t condition = 0;
    workspace_.read(outputs.operands.back(), &condition);
    return condition != 0;
  }

  const Outputs& run_round(std::int64_t round, std::vector<Stack>& stacks,
                           std::vector<Step>* profile) {
    const std::size_t first_part = form_.replaced.size();
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      if (form_.growing[i].is_seen)
        operands_[1 + form_.growing[i].result] = stacks[i].operand(workspace_);
    }
    for (std::size_t i = 0; i < operands_.size(); ++i) bind_checked(body_, i, operands_[i]);
    Outputs& outputs = outputs_.at(round % 2);
    const auto in_stack = [&](std::size_t index, const Dims& /*shape*/,
                              std::size_t bytes) -> void* {
      if (index < first_part || index >= first_part + stacks.size()) return nullptr;
      return stacks[index - first_part].place(workspace_, bytes);
    };
    outputs.fill(body_, workspace_, profile, std::cref(in_stack));
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      stacks[i].push(workspace_, outputs.operands[first_part + i], !form_.growing[i].is_state);
      stacks[i].release_old(workspace_);
    }
    take_states(outputs);
    return outputs;
  }

  void take_states(const Outputs& outputs) {
    for (std::size_t i = 0; i < form_.replaced.size(); ++i)
      operands_[1 + form_.replaced[i]] = outputs.operands[i];
  }

  /// Runs some of the `ahead` rounds that are sure to come from a recording, and says how many.
  std::int64_t run_stretch(std::int64_t round, std::int64_t ahead) {
    const std::int64_t count = std::min(stretch_, ahead);
    if (count < 2 || round < resume_at_ || !are_rounds_alike()) return 0;
    has_stretches_ = true;
    for (std::size_t i = 0; i < stacks_.size(); ++i) {
      stretch_stacks_[i].clear(stacks_[i].shape());
      stretch_stacks_[i].reserve(workspace_, stretch_ * last_part(i).bytes);
      stretch_stacks_[i].release_old(workspace_);
    }
    if (form_.reads_round) stretch_numbers_.cover(workspace_, round, stretch_);
    recordings_.follow(workspace_);
    const auto [rounds, is_new] = recordings_.find(key_of_stretch(round, count));
    if (rounds.recording == nullptr) {
      // A recording pays only if it is used again.
      if (is_new && ahead < 4 * count) resume_at_ = round + count;
      if (round < resume_at_ || !record(rounds, round, count)) return 0;
    }
    rounds.recording->replay();
    for (std::size_t i = 0; i < stacks_.size(); ++i) {
      const auto& [shape, bytes] = rounds.parts[i];
      stacks_[i].push(workspace_, {stretch_stacks_[i].address(), &shape, bytes}, false);
      stacks_[i].release_old(workspace_);
    }
    take_states(outputs_.at((round + count - 1) % 2));
    for (const std::size_t state : form_.replaced) operands_[1 + state].known = nullptr;
    return count;
  }

  const Operand& last_part(std::size_t stack) const {
    return outputs_[0].operands[form_.replaced.size() + stack];
  }

  bool are_rounds_alike() const {
    return std::ranges::equal(
        outputs_[0].operands, outputs_[1].operands,
        [](const Operand& even, const Operand& odd) { return *even.shape == *odd.shape; });
  }

  const Dims& key_of_stretch(std::int64_t round, std::int64_t count) {
    const auto add = [&](const void* address) {
      key_.push_back(reinterpret_cast<std::intptr_t>(address));
    };
    key_.assign({round % 2, count, std::ssize(workspace_.lent_arena)});
    add(workspace_.lent_arena.data());
    add(stretch_numbers_.address());
    for (const Operand& operand : std::span(operands_).subspan(1)) {
      add(operand.data);
      key_.insert(key_.end(), operand.shape->begin(), operand.shape->end());
    }
    for (std::size_t i = 0; i < form_.replaced.size(); ++i)
      add(outputs_.at(round % 2).operands[i].data);
    for (const Stack& stack : stretch_stacks_) add(stack.address());
    return key_;
  }

  /// Returns false, and never tries again, if the body turns out to need the host.
  bool record(RecordedRounds& rounds, std::int64_t first, std::int64_t count) {
    const std::vector<Operand> before = operands_;
    // A recording must not depend on any elements.
    for (Operand& operand : operands_) operand.known = nullptr;
    try {
      rounds.record(workspace_, [&] {
        for (std::int64_t round = first; round < first + count; ++round) {
          if (form_.reads_round) operands_[0] = stretch_numbers_.at(workspace_, round);
          run_round(round, stretch_stacks_, nullptr);
        }
      });
      for (Stack& stack : stretch_stacks_)
        rounds.parts.emplace_back(stack.shape(), stack.operand(workspace_).bytes);
    } catch (const Error& error) {
      log(Severity::debug,
          fmt::format("{} is run round by round, because it cannot be recorded: {}",
                      ir::describe(node_.origins), error.what()));
      stretch_ = 0;
      has_stretches_ = false;
    }
    operands_ = before;
    return rounds.recording != nullptr;
  }

  std::vector<Operand> results() {
    std::vector<Operand> results(node_.outputs.size());
    std::copy_n(operands_.begin() + 1, node_.attributes.integer("states"), results.begin());
    for (std::size_t i = 0; i < stacks_.size(); ++i) {
      const LoopForm::Growing& growing = form_.growing[i];
      Dims& shape = stacks_[i].shape();
      if (!growing.is_state && shape[0] == 0) {
        // With no rows, only the symbolic shape can say how large each would have been.
        const ir::Graph& body = *form_.original;
        const ir::Shape& row = body.shape(body.outputs()[1 + growing.result].value);
        for (std::size_t axis = 1; axis < shape.size(); ++axis)
          shape[axis] = size_in_body(row[axis - 1], form_, operands_).value_or(shape[axis]);
      }
      results[growing.result] = stacks_[i].operand(workspace_);
      if (growing.is_state) operands_[1 + growing.result] = results[growing.result];
    }
    return results;
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  const LoopForm& form_;
  Workspace& workspace_;
  Decision decision_;
  Runner body_;
  bool plans_ahead_;
  std::vector<Given> given_;
  std::optional<RoundCounter> counter_;
  std::optional<RoundGraph> lookups_;
  NumberTable numbers_;

  // The current round.
  std::int64_t round_ = 0;
  std::vector<Operand> operands_;
  std::vector<Tensor> looked_up_;
  /// Each round reads the states from one of these, and writes to the other.
  std::array<Outputs, 2> outputs_;
  std::vector<Stack> stacks_;
  std::vector<Dims> unseen_shapes_;

  /// The most rounds in a recording. One reads their numbers from a table of its own, and leaves
  /// its parts in stacks of its own, so that it can stand for any rounds.
  std::int64_t stretch_;
  NumberTable stretch_numbers_;
  std::vector<Stack> stretch_stacks_;
  Recordings recordings_;
  Dims key_;
  bool has_stretches_ = false;
  /// The rounds of this run before it are not worth recording.
  std::int64_t resume_at_ = 0;
};

}  // namespace

std::unique_ptr<Control> make_loop(const ir::Graph& graph, const Executable::Stage& stage,
                                   Workspace& workspace) {
  return std::make_unique<Loop>(graph, stage, workspace);
}

}  // namespace tenon::runtime
