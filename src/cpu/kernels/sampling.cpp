#include "ir/primitives/signal/sampling.h"

#include "cpu/kernels/kernels.h"
#include "cpu/simd/channels.h"
#include "cpu/threads.h"
#include "ir/primitives/signal/fourier.h"

namespace tenon::cpu {

std::optional<Kernel> sampling_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const std::int64_t count = step.sizing.count(node.output());
  const int threads = step.threads_for(static_cast<double>(count));
  return Kernel{
      "sampling", [=, sampler = ir::Sampler<float>(step.sizing.call(node)),
                   image = step.place(node.inputs[0]), positions = step.place(node.inputs[1]),
                   images = step.place(node.inputs.back())](const Bindings& bindings) {
        const std::int64_t channels = result.columns;
        share(threads, count / channels, [&](int, std::int64_t first, std::int64_t end) {
          ir::SampleTaps<float> taps;
          for (std::int64_t pixel = first; pixel < end; ++pixel) {
            sampler.list(positions.in<float>(bindings), images.in<std::int64_t>(bindings), pixel,
                         taps);
            weigh_runs(
                {taps.offsets.data(), taps.weights.data(), 1, std::ssize(taps.offsets), channels},
                sampler.takes_maximum(), taps.initial, image.in<float>(bindings),
                result.place.in<float>(bindings) + pixel * channels);
          }
        });
      }};
}

std::optional<Kernel> fourier_kernel(StepContext& step, const Result& result) {
  const ir::Node& node = step.anchor();
  const ir::FourierSize size(step.sizing.call(node));
  const int threads = step.threads_for(8 * static_cast<double>(step.sizing.count(node.output())));
  const auto window =
      node.inputs.size() > 3 ? std::optional(step.place(node.inputs[3])) : std::nullopt;
  return Kernel{
      "fourier",
      [=, plan = ir::FourierPlan(size.length), inverse = node.attributes.flag("inverse"),
       signal = step.place(node.inputs[0]), output = result.place](const Bindings& bindings) {
        share(threads, size.rows * size.frames, [&](int, std::int64_t first, std::int64_t end) {
          ir::transform_frames<float>(
              size, plan, inverse,
              {signal.in<float>(bindings), window ? window->in<float>(bindings) : nullptr,
               output.in<float>(bindings), first, end});
        });
      }};
}

}  // namespace tenon::cpu
