#include "trtexec/calibration.h"

#include <algorithm>
#include <filesystem>
#include <limits>
#include <random>

#include "trtexec/console.h"
#include "trtexec/engine_source.h"

namespace tenon::compat::trtexec {
namespace {

/// Integers are ones, which suit both indices and masks.
Tensor made_up(const TensorInfo& input, std::mt19937& random) {
  std::uniform_real_distribution<float> reals(-1, 1);
  const Tensor values(DType::float32, input.shape);
  std::generate_n(values.data<float>(), values.size(),
                  [&] { return is_float(input.dtype) ? reals(random) : 1.0F; });
  return values.cast(input.dtype);
}

}  // namespace

Calibrator make_calibrator(const std::string& path) {
  Calibrator calibrator{CalibrationAlgorithm::min_max};
  // The error on noise says nothing, so it must not decide what is timed.
  calibrator.tolerance = std::numeric_limits<double>::infinity();
  calibrator.read_cache = [path] {
    return !path.empty() && std::filesystem::exists(path) ? read_file(path) : "";
  };
  calibrator.write_cache = [](const std::string&) {};
  calibrator.next_batch = [path, batch = std::make_shared<std::optional<std::vector<Tensor>>>()](
                              const std::vector<TensorInfo>& inputs) -> Calibrator::Batch {
    if (batch->has_value()) return std::nullopt;
    warn(
        "Calibrating on random inputs, because {}. The engine serves for timing, but its results "
        "are not accurate",
        path.empty() ? "no --calib file is given" : fmt::format("'{}' is missing or empty", path));
    std::vector<Tensor>& tensors = batch->emplace();
    std::mt19937 random(0);
    std::vector<void*> addresses;
    // Shape tensors take the profile's values.
    for (const TensorInfo& input : inputs) {
      const bool has_values = input.decides_shapes && !is_float(input.dtype);
      addresses.push_back(has_values ? nullptr
                                     : tensors.emplace_back(made_up(input, random)).data());
    }
    return addresses;
  };
  return calibrator;
}

}  // namespace tenon::compat::trtexec
