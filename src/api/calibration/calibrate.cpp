#include <algorithm>
#include <array>
#include <set>

#include "api/calibration/histogram.h"
#include "api/calibration/output_error.h"
#include "api/calibration/sites.h"
#include "api/optimize.h"
#include "api/state.h"
#include "base/elements.h"
#include "base/log.h"
#include "base/text.h"
#include "onnx/lower.h"
#include "tenon/calibration.h"

namespace tenon {
namespace {

constexpr std::array<std::string_view, 3> method_names = {"minmax", "percentile", "entropy"};

/// A run of the data that is kept, to measure the error on.
struct Sample {
  TensorMap inputs;
  TensorMap outputs;
};

using Errors = std::map<std::string, double>;

double worst_of(const Errors& errors) {
  double worst = 0;
  for (const auto& [name, error] : errors) worst = std::max(worst, error);
  return worst;
}

class Calibrator {
 public:
  Calibrator(const Network& network, BuildOptions build_options, const CalibrationOptions& options)
      : network_(network), build_options_(std::move(build_options)), options_(options) {
    build_options_.refittable = false;
    // The samples give every input, also those that the engine will keep as state.
    build_options_.state = {};
    build_options_.capacity = 0;
    const onnx::Model model = with_hinted_ranks(network.state().model, build_options_.shapes);
    const onnx::Lowered lowered = onnx::lower(model, model.outputs);
    sites_ = tensors_to_calibrate(model, lowered);
    for (const ir::Port& port : lowered.graph.outputs())
      outputs_.try_emplace(port.name, lowered.graph, port.value);
  }

  void observe(const CalibrationData& data) {
    Network exposed = network_;
    for (const std::string& name : sites_) exposed.mark_output(name);
    const Engine engine = build(exposed, {Precision::fp32, build_options_.shapes});
    Session session = open(engine);
    std::size_t runs = 0;
    while (const std::optional<TensorMap> inputs = data()) {
      with_context([&] { return fmt::format("in calibration run {}", runs + 1); },
                   [&] { observe_run(engine, session, *inputs); });
      ++runs;
      report(build_options_.progress, "calibrating", runs, runs + 1);
    }
    require(runs > 0, "the calibration data is empty");
    report(build_options_.progress, "calibrating", runs, runs);
  }

  Calibration conclude() {
    for (const auto& [name, histogram] : histograms_) {
      if (histogram.largest() > 0) ranges_[name] = range_of(histogram);
    }
    std::erase_if(sites_, [&](const std::string& name) { return !ranges_.contains(name); });
    order_by_noise();
    Calibration best = without_first(0);
    // The fewest that must be left out lie above `failing`, and are at most `passing`.
    std::size_t failing = 0;
    std::size_t passing = passes(best) ? 0 : sites_.size();
    while (failing + 1 < passing) {
      const std::size_t middle = (failing + passing) / 2;
      Calibration trial = without_first(middle);
      (passes(trial) ? passing : failing) = middle;
      if (passes(trial)) best = std::move(trial);
    }
    if (best.left_out.size() != passing) best = without_first(passing);
    if (passes(best)) return best;
    log(Severity::warning,
        fmt::format("the engine is in fp32, because even fp16 has an error of {:.3g}, and the "
                    "tolerance is {:g}; 'tenon check --precision fp16 --fix' may find a faster one",
                    worst_of(best.errors), options_.tolerance));
    for (auto& [name, error] : best.errors) error = 0;
    return {Precision::fp32, {}, best.left_out, best.errors};
  }

 private:
  Session open(const Engine& engine) const {
    return engine.session({options_.device, 0, build_options_.progress});
  }

  void observe_run(const Engine& engine, Session& session, const TensorMap& given) {
    TensorMap inputs = given;
    for (std::size_t i = 0; i < engine.inputs().size(); ++i) {
      const auto input = inputs.find(engine.inputs()[i].name);
      if (input != inputs.end()) input->second = session.fetch_input(i, input->second);
    }
    TensorMap outputs = session.run(inputs);
    for (const auto& [name, tensor] : outputs) {
      if (!is_float(tensor.dtype())) continue;
      const Tensor floats = tensor.cast(DType::float32);
      const bool is_finite =
          histograms_[name].add({floats.data<float>(), static_cast<std::size_t>(floats.size())});
      require(is_finite || std::ranges::count(sites_, name) == 0,
              "the tensor {} holds NaN or infinity, so it has no range", quote(name));
    }
    if (has_enough_samples()) return;
    std::erase_if(outputs, [&](const auto& output) { return !outputs_.contains(output.first); });
    for (auto& [name, input] : inputs) input = owned_copy(input);
    samples_.push_back({std::move(inputs), std::move(outputs)});
  }

  /// A few runs show an error of real numbers, but a classifier may give one label in each.
  bool has_enough_samples() const {
    constexpr std::size_t fewest_runs = 4;
    constexpr std::size_t most_runs = 64;
    constexpr std::int64_t fewest_labels = 256;
    const auto has_enough = [&](const auto& output) {
      std::int64_t count = 0;
      for (const Sample& sample : samples_) count += sample.outputs.at(output.first).size();
      return !output.second.holds_labels() || count >= fewest_labels;
    };
    return samples_.size() == most_runs ||
           (samples_.size() >= fewest_runs && std::ranges::all_of(outputs_, has_enough));
  }

  float range_of(const Histogram& histogram) const {
    switch (options_.method) {
      case CalibrationMethod::percentile: return histogram.percentile(options_.percentile);
      case CalibrationMethod::entropy: return histogram.least_divergent();
      default: return histogram.largest();
    }
  }

  /// Tensors with outliers come first. fp8 suffers less from those, but has no better order.
  void order_by_noise() {
    std::map<std::string, double> noise;
    for (const std::string& name : sites_)
      noise[name] = histograms_[name].noise(ranges_[name], 127);
    std::ranges::stable_sort(sites_, {}, [&](const std::string& name) { return -noise[name]; });
  }

  bool passes(const Calibration& trial) const {
    return worst_of(trial.errors) <= options_.tolerance;
  }

  Calibration without_first(std::size_t count) const {
    Calibration trial{
        build_options_.precision, ranges_, {sites_.data(), sites_.data() + count}, {}};
    for (const std::string& name : trial.left_out) trial.ranges.erase(name);
    if (count == sites_.size()) trial = {Precision::fp16, {}, trial.left_out, {}};
    BuildOptions options = build_options_;
    options.precision = trial.precision;
    options.ranges = trial.ranges;
    trial.errors = measure(open(build(network_, options)));
    log(Severity::debug, fmt::format("with {} of {} tensors left unquantized, the error is {:.3g}",
                                     count, sites_.size(), worst_of(trial.errors)));
    return trial;
  }

  Errors measure(Session session) const {
    std::map<std::string, OutputError> tallies = outputs_;
    for (const Sample& sample : samples_) {
      const TensorMap found = session.run(sample.inputs);
      for (const auto& [name, expected] : sample.outputs)
        tallies.at(name).add(found.at(name), expected);
    }
    Errors errors;
    for (const auto& [name, tally] : tallies) errors[name] = tally.value();
    return errors;
  }

  const Network& network_;
  BuildOptions build_options_;
  const CalibrationOptions& options_;
  std::vector<std::string> sites_;
  /// With nothing measured yet.
  std::map<std::string, OutputError> outputs_;
  /// Of the sites, and of the outputs, whose ranges are the scales of 8-bit ports.
  std::map<std::string, Histogram> histograms_;
  Ranges ranges_;
  std::vector<Sample> samples_;
};

}  // namespace

std::string_view name_of(CalibrationMethod method) {
  const auto index = static_cast<std::size_t>(method);
  require(index < method_names.size(), "{} is not a calibration method", index);
  return method_names[index];
}

CalibrationMethod parse_calibration_method(std::string_view name) {
  const auto* found = std::ranges::find(method_names, name == "min-max" ? "minmax" : name);
  require(found != method_names.end(), "there is no calibration method {}; use one of {}",
          quote(name), join(method_names, ", "));
  return static_cast<CalibrationMethod>(found - method_names.begin());
}

Calibration calibrate(const Network& network, const CalibrationData& data,
                      const BuildOptions& build_options, const CalibrationOptions& options) {
  return guarded({}, [&] {
    name_of(options.method);
    require(quantized_dtype(build_options.precision).has_value(),
            "calibration is for the precisions int8 and fp8, not for {}",
            name_of(build_options.precision));
    require(options.percentile > 0 && options.percentile <= 100,
            "the percentile must be above 0 and at most 100, not {}", options.percentile);
    require(options.tolerance > 0, "the tolerance must be above 0, not {}", options.tolerance);
    require(static_cast<bool>(data), "there is no calibration data");
    Calibrator calibrator =
        guarded(network.state().path, [&] { return Calibrator(network, build_options, options); });
    calibrator.observe(data);
    return calibrator.conclude();
  });
}

}  // namespace tenon
