#include "cuda/tuning/harness.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>

#include "base/checked.h"
#include "base/elements.h"
#include "base/log.h"
#include "cuda/cuda_graph.h"
#include "ir/primitives/attention.h"
#include "ir/primitives/insert.h"
#include "ir/primitives/recurrent.h"
#include "ir/quantized.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

/// Prime, so that the noise does not repeat in step with any tile.
constexpr std::int64_t noise_elements = 65521;
constexpr std::int64_t poison_bytes = 1 << 20;

/// Floats from -1 to 1, since zeros would run faster than real data and hide faults. Quantized
/// types get a few dozen steps, masks both values, and the others zeros, which are valid indices.
/// Nearby noise is off by a little more than rounding to bfloat16 would make it.
Tensor make_noise(DType dtype, TuningHarness::Noise noise) {
  const Tensor values(DType::float32, {noise_elements});
  std::minstd_rand random;
  std::uniform_real_distribution<float> uniform(-1, 1);
  const float amplitude = ir::is_quantized_type(dtype) ? 40 : is_float(dtype) ? 1 : 0;
  const float error = noise == TuningHarness::Noise::nearby ? 1.0F / 128 : 0;
  std::generate_n(values.data<float>(), noise_elements, [&] {
    const float value = uniform(random);
    if (dtype == DType::boolean) return value > 0 ? 1.0F : 0.0F;
    return amplitude * value * (1 + error * uniform(random));
  });
  return values.cast(dtype);
}

Tensor make_poison(std::uint8_t byte) {
  Tensor poison(DType::uint8, {poison_bytes});
  std::memset(poison.data(), byte, poison.bytes());
  return poison;
}

void copy(void* to, const void* from, std::size_t bytes, CUstream stream) {
  check(driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), bytes, stream),
        "copy the data to tune on");
}

/// The host's copy of the memory in which some neighbouring results of a step lie.
class Stretch {
 public:
  Stretch(char* output, const ir::Runs& runs, std::int64_t first, std::int64_t length, DType dtype,
          CUstream stream)
      : address_(output + runs.offset_of(first) * size_of(dtype)), stream_(stream) {
    for (std::int64_t at = first, end = first + length; at < end;) {
      const std::int64_t count = std::min(runs.length - at % runs.length, end - at);
      pieces_.emplace_back((runs.offset_of(at) - runs.offset_of(first)) * size_of(dtype),
                           count * size_of(dtype));
      at += count;
    }
    bytes_.resize(pieces_.back().first + pieces_.back().second);
    copy_and_wait(bytes_.data(), address_);
  }

  void overwrite(std::uint8_t poison) {
    for (const auto& [offset, length] : pieces_) std::memset(&bytes_[offset], poison, length);
    copy_and_wait(address_, bytes_.data());
  }

  void copy_to(char* results) const {
    for (const auto& [offset, length] : pieces_)
      results = std::copy_n(&bytes_[offset], length, results);
  }

 private:
  void copy_and_wait(void* to, const void* from) const {
    copy(to, from, bytes_.size(), stream_);
    check(driver().cuStreamSynchronize(stream_), "copy the data to tune on");
  }

  char* address_;
  CUstream stream_;
  std::vector<char> bytes_;
  /// The offset and the length of each run of results in them.
  std::vector<std::pair<std::size_t, std::size_t>> pieces_;
};

}  // namespace

TuningHarness::TuningHarness(const StepContext& any_step, std::size_t scratch_bytes)
    : context_(*any_step.store.context),
      activity_(GpuActivity::of(context_.gpu.index)),
      stream_(context_.gpu.create_stream(false)) {
  std::vector<std::size_t> sizes{any_step.memory.arena_bytes() + scratch_bytes};
  for (const auto* ports : {&any_step.graph().inputs(), &any_step.graph().outputs()}) {
    for (const ir::Port& port : *ports) sizes.push_back(any_step.sizing.bytes(port.value));
  }
  sizes.push_back(sizeof(int));
  for (const std::size_t bytes : sizes)
    bindings_.push_back(memory_.emplace_back(context_.gpu.allocate(bytes)).get());
  bindings_.push_back(memory_.emplace_back(context_.upload(any_step.tables->view())).get());
}

TuningHarness::~TuningHarness() {
  if (Gpu::Scope(context_.gpu).is_alive()) driver().cuStreamSynchronize(stream_.get());
}

void TuningHarness::wait(std::string_view action) {
  check(driver().cuStreamSynchronize(stream_.get()), action);
}

void TuningHarness::fill(void* address, std::size_t bytes, const void* pattern,
                         std::size_t pattern_bytes) {
  if (bytes == 0) return;
  std::size_t filled = std::min(bytes, pattern_bytes);
  copy(address, pattern, filled, stream_.get());
  for (; filled < bytes; filled *= 2)
    copy(static_cast<char*>(address) + filled, address, std::min(filled, bytes - filled),
         stream_.get());
}

void TuningHarness::fill_inputs(StepContext& step, Noise noise) {
  for (const ir::Value input : step.group.inputs) {
    if (step.memory.locate(input).known) continue;
    const DType dtype = step.graph().dtype(input);
    std::shared_ptr<void>& pattern = noise_[{dtype, noise}];
    if (pattern == nullptr) pattern = context_.upload(make_noise(dtype, noise));
    fill(step.address(input).pointer(bindings_), step.sizing.bytes(input), pattern.get(),
         noise_elements * size_of(dtype));
  }
  if (step.group.anchor != nullptr) fill_lengths(step);
}

/// Zeros would leave attention or a recurrent layer nothing to do. This makes every sequence as
/// long as it can be.
void TuningHarness::fill_lengths(StepContext& step) {
  const auto fill_list = [&](ir::Value list, std::int64_t number) {
    if (step.memory.locate(list).known) return;
    const Tensor one = make_tensor<std::int64_t>(step.graph().dtype(list), {}, {number});
    fill(step.address(list).pointer(bindings_), step.sizing.bytes(list),
         memory_.emplace_back(context_.upload(one)).get(), one.bytes());
  };
  const ir::Node& node = step.anchor();
  if (node.op == ir::Op::recurrent && node.inputs.size() > ir::Recurrence::lengths)
    fill_list(node.inputs[ir::Recurrence::lengths], step.sizing.dims(node.inputs[0])[0]);
  if (node.op != ir::Op::attention) return;
  const ir::AttentionForm form(step.graph(), node);
  const std::int64_t queries = step.sizing.dims(node.inputs[0])[1];
  const std::int64_t keys = step.sizing.dims(node.inputs[1])[1];
  if (form.starts) fill_list(step.group.views[*form.starts].base, keys - queries);
  if (form.lengths) fill_list(step.group.views[*form.lengths].base, keys);
}

Timings TuningHarness::time(const std::vector<Choice>& choices) {
  std::map<std::string, std::string> failures;
  bool had_accident = false;
  const auto measure = [&](std::size_t index) {
    const Choice& choice = choices[index];
    const std::lock_guard turn(activity_.trial_mutex);
    try {
      return time_launches(context_.gpu, choice.launches, bindings_, stream_.get());
    } catch (const Error& error) {
      // This throws if the context has not survived.
      wait(fmt::format("run the kernel {}", choice.name));
      had_accident = had_accident || !is_refusal(error);
      failures[choice.name] = error.what();
      return std::numeric_limits<double>::infinity();
    }
  };
  const std::uint64_t start = activity_.mark();
  const bool was_busy = context_.has_runs_in_flight();
  Timings timings = time_until_steady(choices.size(), measure);
  timings.are_steady = timings.are_steady && !was_busy && activity_.is_idle_since(start);
  timings.has_accident = timings.has_accident || had_accident;
  for (const auto& [name, cause] : failures)
    log(Severity::debug, fmt::format("{} does not run: {}", name, cause));
  return timings;
}

/// Runs the kernel on memory that is full of `poison`, and reads stretches of its result: both
/// ends, where tiles are partial, and some between.
Tensor TuningHarness::run_over(std::uint8_t poison, StepContext& step, const Choice& choice) {
  constexpr std::int64_t longest_stretch = 32768;
  constexpr std::int64_t most_stretches = 4;
  const ir::Value output = step.group.output();
  const DType dtype = step.graph().dtype(output);
  const std::int64_t count = step.sizing.count(passes::computed_by(step.group));
  const std::int64_t length = std::min(count, longest_stretch);
  const std::int64_t stretches = std::min(ceil_divide(count, length), most_stretches);
  Tensor read(dtype, {stretches, length});
  std::memset(read.data(), 0, read.bytes());
  std::shared_ptr<void>& pattern = poison_[poison];
  if (pattern == nullptr) pattern = context_.upload(make_poison(poison));
  char* const result = static_cast<char*>(step.address(output).pointer(bindings_));
  char* const scratch = static_cast<char*>(bindings_.front()) + step.memory.arena_bytes();

  const std::lock_guard turn(activity_.trial_mutex);
  const auto first_of = [&](std::int64_t i) {
    return i == 0 ? 0 : (count - length) * i / (stretches - 1);
  };
  const ir::Node& last = *step.group.nodes.back();
  const bool inserts = last.op == ir::Op::insert;
  const ir::Runs runs =
      inserts ? ir::inserted_runs(step.sizing.call(last)) : ir::Runs{0, count, count};
  const auto stretch = [&](std::int64_t i) {
    return Stretch(result, runs, first_of(i), length, dtype, stream_.get());
  };
  // The rest of a tensor that is inserted into may be what the step reads.
  if (!inserts) fill(result, step.sizing.bytes(output), pattern.get(), poison_bytes);
  for (std::int64_t i = 0; inserts && i < stretches; ++i) stretch(i).overwrite(poison);
  // It may hold the right sums from the kernel before.
  fill(scratch, choice.scratch_bytes, pattern.get(), poison_bytes);
  for (const Launch& launch : choice.launches) launch.issue(context_.gpu, bindings_, stream_.get());
  wait(fmt::format("run the kernel {}", choice.name));
  for (std::int64_t i = 0; i < stretches; ++i)
    stretch(i).copy_to(read.data<char>() + i * length * size_of(dtype));
  return read;
}

/// Any one poison could be a true result, so a byte is unwritten if it keeps each of two.
Sample TuningHarness::sample(StepContext& step, const Choice& choice) {
  constexpr std::uint8_t not_a_number = 0xFF;
  constexpr std::uint8_t other = 0x5A;
  const Tensor first = run_over(not_a_number, step, choice);
  const Tensor second = run_over(other, step, choice);
  const std::span first_bytes(first.data<std::uint8_t>(), first.bytes());
  const std::span second_bytes(second.data<std::uint8_t>(), second.bytes());
  for (std::size_t i = 0; i < first_bytes.size(); ++i) {
    if (first_bytes[i] == not_a_number && second_bytes[i] == other) return std::nullopt;
  }
  const Tensor values = first.cast(DType::float32);
  return std::vector(values.data<float>(), values.data<float>() + values.size());
}

}  // namespace tenon::cuda
