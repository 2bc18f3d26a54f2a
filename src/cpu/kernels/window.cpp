#include "cpu/kernels/window.h"

#include <algorithm>

#include "ir/primitives/window.h"

namespace tenon::cpu {
namespace {

/// Output pixels of one line, and the line of the input that some of their taps are on.
template <class T>
struct Run {
  const Window::Axis& axis;
  std::int64_t channels, first, count;
  /// Null if it is outside the input.
  const T* line;
  const T* padding;

  void list_tap(std::int64_t tap, const T** table) const {
    const std::int64_t size = line != nullptr ? axis.input : 0, stride = axis.stride;
    std::int64_t at = first * stride + tap * axis.dilation - axis.before;
    for (std::int64_t i = 0; i < count; ++i, at += stride)
      table[i] = at >= 0 && at < size ? line + at * channels : padding;
  }

  /// Returns what is left of `spare`.
  T* list_joined(const T** table, T* spare) const {
    const std::int64_t size = axis.input, taps = axis.taps, stride = axis.stride;
    std::int64_t at = first * stride - axis.before;
    if (line != nullptr && at >= 0 && at + (count - 1) * stride + taps <= size) {
      const std::int64_t gap = stride * channels;
      std::generate_n(table, count, [line = line, gap, offset = at * channels - gap]() mutable {
        return line + (offset += gap);
      });
      return spare;
    }
    for (std::int64_t i = 0; i < count; ++i, at += stride) {
      if (line != nullptr && at >= 0 && at + taps <= size) {
        table[i] = line + at * channels;
      } else if (line == nullptr || at >= size || at + taps <= 0) {
        table[i] = padding;
      } else {
        const std::int64_t start = std::max<std::int64_t>(at, 0), end = std::min(at + taps, size);
        std::fill_n(spare, taps * channels, T{});
        std::copy(line + start * channels, line + end * channels, spare + (start - at) * channels);
        table[i] = std::exchange(spare, spare + taps * channels);
      }
    }
    return spare;
  }
};

}  // namespace

Window::Window(const StepContext& step)
    : batch(step.sizing.dims(step.anchor().inputs[0]).front()),
      channels(step.sizing.dims(step.anchor().inputs[0]).back()) {
  const std::vector<ir::WindowAxis> given = ir::window_axes(step.sizing.call(step.anchor()));
  std::ranges::transform(given, axes.end() - std::ssize(given), [](const ir::WindowAxis& axis) {
    return Axis{axis.input.number(), axis.output.number(), axis.taps.number(), axis.before.number(),
                axis.after.number(), axis.stride,          axis.dilation};
  });
}

std::pair<std::int64_t, std::int64_t> Window::live_taps(std::int64_t first,
                                                        std::int64_t count) const {
  // Those of the outermost axis that has several are one stretch of all the taps.
  const std::size_t outer = axes[0].taps > 1 ? 0 : axes[1].taps > 1 ? 1 : 2;
  const Axis& axis = axes.at(outer);
  std::int64_t from = first, to = first + count - 1;
  for (const Axis& inner : std::span(axes).subspan(outer + 1)) {
    from /= inner.output;
    to /= inner.output;
  }
  if (from / axis.output != to / axis.output) return {0, taps()};
  const auto taps_below = [&](std::int64_t limit, std::int64_t position) {
    const std::int64_t start = position % axis.output * axis.stride - axis.before;
    return std::clamp<std::int64_t>(ceil_divide(limit - start, axis.dilation), 0, axis.taps);
  };
  const std::int64_t begin = std::min(taps_below(0, to), axis.taps - 1);
  const std::int64_t end = std::max(taps_below(axis.input, from), begin + 1);
  return {begin * (taps() / axis.taps), end * (taps() / axis.taps)};
}

template <class T>
void Window::list(const T* input, std::int64_t first, std::int64_t count, const T* padding,
                  const T** table, std::type_identity_t<T>* spare) const {
  const auto& [planes, lines, columns] = axes;
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t line = (first + done) / columns.output, plane = line / lines.output;
    const std::int64_t image = plane / planes.output, x = first + done - line * columns.output;
    Run<T> run{columns, channels, x, std::min(count - done, columns.output - x), nullptr, padding};
    const T** segment = table + done;
    std::int64_t z = (plane - image * planes.output) * planes.stride - planes.before;
    for (std::int64_t i = 0; i < planes.taps; ++i, z += planes.dilation) {
      std::int64_t y = (line - plane * lines.output) * lines.stride - lines.before;
      for (std::int64_t j = 0; j < lines.taps; ++j, y += lines.dilation) {
        run.line =
            z < 0 || z >= planes.input || y < 0 || y >= lines.input
                ? nullptr
                : input + ((image * planes.input + z) * lines.input + y) * columns.input * channels;
        if (spare != nullptr) {
          spare = run.list_joined(segment, spare);
          segment += count;
          continue;
        }
        for (std::int64_t tap = 0; tap < columns.taps; ++tap, segment += count)
          run.list_tap(tap, segment);
      }
    }
    done += run.count;
  }
}

template void Window::list(const float*, std::int64_t, std::int64_t, const float*, const float**,
                           float*) const;
template void Window::list(const std::int8_t*, std::int64_t, std::int64_t, const std::int8_t*,
                           const std::int8_t**, std::int8_t*) const;

}  // namespace tenon::cpu
