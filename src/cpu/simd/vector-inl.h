// What all vector code shares. Highway includes it once for each instruction set.
#if defined(TENON_CPU_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_CPU_SIMD_VECTOR_INL_H
#undef TENON_CPU_SIMD_VECTOR_INL_H
#else
#define TENON_CPU_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <limits>

#include "cpu/simd/math.h"

/// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define TENON_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
inline constexpr Tag tag;
inline constexpr std::int64_t lanes = hn::MaxLanes(tag);
/// Six rows of this many sums, and their operands, fill 32 or 16 registers.
inline constexpr int panel_vectors = lanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;

HWY_INLINE Vector all(float value) { return hn::Set(tag, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(tag, from); }
HWY_INLINE void store(Vector vector, float* to) { hn::StoreU(vector, tag, to); }
HWY_INLINE float sum_of(Vector vector) { return hn::GetLane(hn::SumOfLanes(tag, vector)); }

/// The sum of each of four vectors, in half the steps that they would take one by one.
template <class V>
HWY_INLINE std::array<float, 4> sums_of(V a, V b, V c, V d) {
#if HWY_TARGET == HWY_SCALAR
  return {hn::GetLane(a), hn::GetLane(b), hn::GetLane(c), hn::GetLane(d)};
#else
  constexpr hn::DFromV<V> own;
  const auto add_pairs = [own](V low, V high) HWY_ATTR {
    return hn::Add(hn::ConcatEven(own, high, low), hn::ConcatOdd(own, high, low));
  };
  V totals = add_pairs(add_pairs(a, b), add_pairs(c, d));
  TENON_UNROLL
  for (std::size_t left = hn::MaxLanes(own); left > 4; left /= 2)
    totals = add_pairs(totals, totals);
  std::array<float, hn::MaxLanes(own)> elements;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  hn::StoreU(totals, own, elements.data());
  return {elements[0], elements[1], elements[2], elements[3]};
#endif
}

/// Reads at most `count` elements; the other lanes are 0.
template <class D>
HWY_INLINE hn::Vec<D> load_part(D d, const hn::TFromD<D>* from, std::int64_t count) {
  constexpr std::int64_t whole = hn::MaxLanes(D());
  if (HWY_LIKELY(count >= whole)) return hn::LoadU(d, from);
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<hn::TFromD<D>, whole> part{};
  std::copy_n(from, count, part.data());
  return hn::LoadU(d, part.data());
#else
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#endif
}

/// Writes at most `count` elements.
template <class D>
HWY_INLINE void store_part(hn::Vec<D> vector, D d, hn::TFromD<D>* to, std::int64_t count) {
  constexpr std::int64_t whole = hn::MaxLanes(D());
  if (HWY_LIKELY(count >= whole)) return hn::StoreU(vector, d, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<hn::TFromD<D>, whole> part{};
  hn::StoreU(vector, d, part.data());
  std::copy_n(part.data(), count, to);
#else
  hn::BlendedStore(vector, hn::FirstN(d, count), d, to);
#endif
}

HWY_INLINE Vector load(const float* from, std::int64_t count) {
  return load_part(tag, from, count);
}
HWY_INLINE void store(Vector vector, float* to, std::int64_t count) {
  store_part(vector, tag, to, count);
}

/// At most `count` 8-bit integers, as floats.
template <class Byte>
HWY_INLINE Vector load(const Byte* from, std::int64_t count = lanes) {
  const auto bytes = load_part(hn::Rebind<Byte, Tag>(), from, count);
  return hn::ConvertTo(tag, hn::PromoteTo(hn::RebindToSigned<Tag>(), bytes));
}

/// The instructions of x86 keep a NaN that is their second operand. Highway's emulation drops it.
inline constexpr bool extremes_keep_nan = HWY_ARCH_X86 && !(HWY_TARGET & (HWY_EMU128 | HWY_SCALAR));

// These two keep a NaN in `x`.
HWY_INLINE Vector at_least(Vector x, Vector low) {
  return extremes_keep_nan ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}
HWY_INLINE Vector at_most(Vector x, Vector high) {
  return extremes_keep_nan ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}

/// Adding it rounds a small number to even, and leaves the whole number in the low bits.
inline constexpr float has_no_fraction = 0x1.8p23F;

/// Within the range of an 8-bit integer. A NaN becomes 0.
template <class Byte>
HWY_INLINE Vector saturated(Vector x) {
  return hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(x), x), all(std::numeric_limits<Byte>::min()),
                   all(std::numeric_limits<Byte>::max()));
}

/// Writes at most `count` numbers that are within the range of `Byte`, rounded to even.
template <class Byte>
HWY_INLINE void store(Vector x, Byte* to, std::int64_t count) {
  constexpr hn::Rebind<std::uint8_t, Tag> bytes;
  const auto bits = hn::BitCast(hn::RebindToUnsigned<Tag>(), hn::Add(x, all(has_no_fraction)));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const hn::Vec<decltype(bytes)> low{
      _mm512_maskz_cvtepi32_epi8(0xFFFF, bits.raw)};  // Highway takes three steps.
#else
  const auto low = hn::TruncateTo(bytes, bits);
#endif
  store_part(low, bytes, reinterpret_cast<std::uint8_t*>(to), count);
}

// Unlike Highway's own, these two give a NaN if either operand is one.
HWY_INLINE Vector larger(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Vector smaller(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

/// Whether the finish is only a bias, a residual and a ReLU, on whole vectors. That little is done
/// where the sums are made.
HWY_INLINE bool is_plain(const Finish& finish, std::int64_t columns) {
  return columns % lanes == 0 && finish.scale == nullptr &&
         finish.activation.kind <= Activation::Kind::relu;
}

/// cpu::finish_rows(), without the dispatch.
void finish_rows(const Sums& sums, const Finish& finish);

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
