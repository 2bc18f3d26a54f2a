#include "ir/primitives/signal/fourier.h"

#include <algorithm>
#include <bit>
#include <numbers>

#include "base/checked.h"
#include "base/os/memory.h"
#include "ir/primitives/families.h"

namespace tenon::ir {
namespace {

/// The operator calls a library for the sake of infinities.
Complex times(const Complex& a, const Complex& b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

Complex quarter_turn(const Complex& a) { return {a.imag(), -a.real()}; }

/// exp(-2 pi i k / n). It is exact on the axes, so what should cancel does.
Complex root_of_unity(std::int64_t k, std::int64_t n) {
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n);
  Complex root{std::cos(angle), -std::sin(angle)};
  for (std::int64_t quarter = 0; quarter < 4 * k / n; ++quarter) root = quarter_turn(root);
  return root;
}

/// Nothing if a prime factor is too large.
std::optional<Dims> radices_of(std::int64_t length) {
  Dims radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (std::int64_t prime = 2; prime <= FourierPlan::largest_radix; ++prime) {
    for (; length % prime == 0; length /= prime) radices.push_back(prime);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

/// One pass of Stockham's algorithm: it joins transforms of length `done`, `radix` at a time.
void join_transforms(const std::vector<Complex>& roots, std::int64_t done, std::int64_t radix,
                     const Complex* from, Complex* to) {
  const std::int64_t length = std::ssize(roots);
  const std::int64_t apart = length / radix;
  const std::int64_t unit = apart / done;
  for (std::int64_t first = 0; first < apart; first += done, from += done, to += done * radix) {
    for (std::int64_t k = 0; radix == 4 && k < done; ++k) {
      const auto turned = [&](std::int64_t i) {
        return times(from[k + i * apart], roots[i * k * unit]);
      };
      const Complex a = from[k], b = turned(1), c = turned(2), d = turned(3);
      to[k] = (a + c) + (b + d);
      to[k + done] = (a - c) + quarter_turn(b - d);
      to[k + 2 * done] = (a + c) - (b + d);
      to[k + 3 * done] = (a - c) - quarter_turn(b - d);
    }
    for (std::int64_t bin = 0, k = 0; radix != 4 && bin < done * radix; ++bin) {
      Complex sum = from[k];
      for (std::int64_t i = 1, turn = 0; i < radix; ++i) {
        turn += bin * unit - (turn + bin * unit >= length ? length : 0);
        sum += times(from[k + i * apart], roots[turn]);
      }
      to[bin] = sum;
      k = k + 1 == done ? 0 : k + 1;
    }
  }
}

void transform_directly(const FourierPlan& plan, std::vector<Complex>& values,
                        std::vector<Complex>& spare) {
  std::int64_t done = 1;
  for (const std::int64_t radix : plan.radices) {
    join_transforms(plan.roots, done, radix, values.data(), spare.data());
    values.swap(spare);
    done *= radix;
  }
}

Size frame_count(const Size& samples, const Size& length, const std::optional<Size>& hop) {
  if (hop == Size(0)) return 1;
  if (!hop || !hop->is_number()) return Size::fresh();
  require(hop->number() > 0, "frames cannot be {} samples apart", hop->number());
  return maximum(floor_divide(samples - length, *hop) + 1, 0);
}

Types infer_fourier(const Call& call) {
  constexpr std::int64_t longest = std::int64_t{1} << 28;
  const Type& signal = call.input(0);
  if ((signal.dtype != DType::float32 && signal.dtype != DType::float64) || signal.rank() != 3)
    fail("a Fourier transform cannot take {}", to_string(signal));
  require(signal.shape[2] == 1 || signal.shape[2] == 2,
          "the last axis must have size 1 or 2, not {}", signal.shape[2].to_string());
  for (const Type* number : std::span(call.inputs).subspan(1, 2))
    require(number->dtype == DType::int64 && number->count() == 1,
            "the length and the hop must each be one int64");
  const Size length = or_fresh(call.input(1).sizes()[0]);
  require(!length.is_number() || (length.number() >= 0 && length.number() <= longest),
          "a Fourier transform cannot have the length {}", length.to_string());
  if (call.inputs.size() > 3 &&
      (call.input(3).dtype != signal.dtype || !may_equal(call.input(3).count(), length)))
    fail("the window {} does not fit frames of {}", to_string(call.input(3)), length.to_string());
  call.attributes.flag("inverse");
  const Size bins = call.attributes.flag("onesided") ? floor_divide(length, 2) + 1 : length;
  require(length != 0 || bins == 0, "a one-sided Fourier transform cannot have the length 0");
  const Size frames = frame_count(signal.shape[1], length, call.input(2).sizes()[0]);
  return {{signal.dtype, {signal.shape[0], frames, bins, 2}}};
}

template <class T>
void evaluate_fourier_in(const Call& call, const Tensor& result) {
  const FourierSize size(call);
  const T* window = call.inputs.size() > 3 ? call.tensor(3).data<T>() : nullptr;
  transform_frames<T>(
      size, FourierPlan(size.length), call.attributes.flag("inverse"),
      {call.tensor(0).data<T>(), window, result.data<T>(), 0, size.rows * size.frames});
}

void evaluate_fourier(const Call& call, Results results) {
  if (call.input(0).dtype == DType::float64) return evaluate_fourier_in<double>(call, results[0]);
  evaluate_fourier_in<float>(call, results[0]);
}

}  // namespace

FourierSize::FourierSize(const Call& call)
    : rows(call.input(0).shape[0].number()),
      samples(call.input(0).shape[1].number()),
      parts(call.input(0).shape[2].number()),
      length(call.input(1).sizes()[0].value().number()),
      hop(call.input(2).sizes()[0].value().number()),
      frames(frame_count(samples, length, hop).number()),
      bins(call.attributes.flag("onesided") ? length / 2 + 1 : length) {}

FourierPlan::FourierPlan(std::int64_t length) {
  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * length - 1));
  const std::int64_t size = radices_of(length) ? length : padded;
  require_host_memory(5 * size * sizeof(Complex));
  radices = radices_of(size).value();
  roots.reserve(size);
  for (std::int64_t k = 0; k < size; ++k) roots.push_back(root_of_unity(k, size));
  if (size == length) return;
  response.resize(size);
  for (std::int64_t k = 0; k < length; ++k) {
    chirp.push_back(root_of_unity(k * k % (2 * length), 2 * length));
    response[k] = response[(size - k) % size] = std::conj(chirp[k]) / static_cast<double>(size);
  }
  std::vector<Complex> spare(size);
  transform_directly(*this, response, spare);
}

void FourierPlan::apply(std::vector<Complex>& values, std::vector<Complex>& spare) const {
  if (chirp.empty()) return transform_directly(*this, values, spare);
  for (std::size_t k = 0; k < values.size(); ++k)
    values[k] = k < chirp.size() ? times(values[k], chirp[k]) : 0;
  transform_directly(*this, values, spare);
  for (std::size_t k = 0; k < values.size(); ++k)
    values[k] = std::conj(times(values[k], response[k]));
  transform_directly(*this, values, spare);
  for (std::size_t k = 0; k < chirp.size(); ++k) values[k] = times(std::conj(values[k]), chirp[k]);
}

template <class T>
void transform_frames(const FourierSize& size, const FourierPlan& plan, bool inverse,
                      const FourierWork<T>& work) {
  // The inverse is the conjugate of the conjugate's transform.
  const double sign = inverse ? -1 : 1;
  const double scale = inverse ? 1 / static_cast<double>(size.length) : 1;
  const std::int64_t present = std::min(size.length, size.samples);
  std::vector<Complex> values(plan.roots.size()), spare(plan.roots.size());
  for (std::int64_t frame = work.first; frame < work.end; ++frame) {
    const T* from =
        work.signal +
        (frame / size.frames * size.samples + frame % size.frames * size.hop) * size.parts;
    for (std::int64_t i = 0; i < present; ++i, from += size.parts) {
      const double weight = work.window != nullptr ? work.window[i] : 1;
      values[i] = {weight * from[0], size.parts == 2 ? sign * weight * from[1] : 0};
    }
    std::fill(values.begin() + present, values.end(), 0);
    plan.apply(values, spare);
    T* to = work.result + 2 * frame * size.bins;
    for (const Complex& bin : std::span(values).first(size.bins)) {
      *to++ = static_cast<T>(scale * bin.real());
      *to++ = static_cast<T>(sign * scale * bin.imag());
    }
  }
}

template void transform_frames(const FourierSize&, const FourierPlan&, bool,
                               const FourierWork<float>&);

std::vector<Primitive> fourier_primitives() {
  return {
      {.op = Op::fourier,
       .name = "fourier",
       .category = Category::standalone,
       .operands = {3, 4},
       .uses = {Use::data, Use::host, Use::host},
       .attributes = {"inverse", "onesided"},
       .has_fixed_types = true,
       .infer = infer_fourier,
       .evaluate = evaluate_fourier},
  };
}

}  // namespace tenon::ir
