// Element types, vector loads and stores, and launch ordering. Generated code defines `Index`, the
// integer type that can hold any offset in the kernel's tensors, before it includes this.
#pragma once

#define TENON_INLINE __device__ __forceinline__

namespace tenon {

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

// These are only stored. In registers they are float, float and bool.
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};
struct boolean {
  uint8 byte;
};

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;
template <class T>
constexpr bool is_half = same<T, float16> || same<T, bfloat16>;
template <class T>
constexpr bool is_byte = same<T, int8> || same<T, uint8>;
template <class T>
constexpr bool is_real = same<T, float> || same<T, double>;

/// The elements in 16 bytes.
template <class T>
constexpr int per_vector = 16 / sizeof(T);

template <class T>
TENON_INLINE T unpack(T value) {
  return value;
}
TENON_INLINE bool unpack(boolean value) { return value.byte != 0; }
TENON_INLINE float unpack(bfloat16 value) { return __uint_as_float(uint32(value.bits) << 16); }
TENON_INLINE float unpack(float16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

template <class T>
using Register = decltype(unpack(T()));

template <class T>
TENON_INLINE T pack(Register<T> value) {
  if constexpr (same<T, float16>) {
    T result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
  } else if constexpr (same<T, bfloat16>) {
    const uint32 word = __float_as_uint(value);
    return {uint16(value != value ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16)};
  } else {
    return T{value};
  }
}

/// Two 16-bit floats in one word, `low` first in memory.
template <class T>
TENON_INLINE uint32 pack_pair(float low, float high) {
  uint32 word;
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, float16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
#else
  word = pack<T>(low).bits | uint32(pack<T>(high).bits) << 16;
#endif
  return word;
}

/// Neighbouring elements that one thread works on. A single lane stands for any number of equal
/// ones.
template <class T, int Width>
struct Lanes {
  T lane[Width];

  /// Lane by lane: NVRTC 13.0 can loop forever on a whole struct that a branch in a loop assigns.
  TENON_INLINE Lanes& operator=(const Lanes& other) {
#pragma unroll
    for (int i = 0; i < Width; ++i) lane[i] = other.lane[i];
    return *this;
  }
  TENON_INLINE T& operator[](int i) { return lane[Width == 1 ? 0 : i]; }
  TENON_INLINE T operator[](int i) const { return lane[Width == 1 ? 0 : i]; }
};

template <class T, int Width, class Function>
TENON_INLINE Lanes<T, Width> each(Function function) {
  Lanes<T, Width> result;
#pragma unroll
  for (int i = 0; i < Width; ++i) result[i] = T(function(i));
  return result;
}

template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Packed {
  T element[Width];
};

// Bytes are loaded, stored and converted as words. Where these two meet, they cancel.
template <class T, int Width>
TENON_INLINE Lanes<uint32, Width / 4> words_of(const Lanes<T, Width>& bytes) {
  return each<uint32, Width / 4>([&](int word) {
    const auto byte = [&](int i) { return uint32(uint8(bytes[4 * word + i])) << 8 * i; };
    return byte(0) | byte(1) | byte(2) | byte(3);
  });
}

template <class T, int Count>
TENON_INLINE Lanes<T, 4 * Count> bytes_of(const Lanes<uint32, Count>& words) {
  return each<T, 4 * Count>([&](int i) { return words[i / 4] >> i % 4 * 8; });
}

template <int Width, class T>
TENON_INLINE Lanes<Register<T>, Width> load(const T* address) {
  if constexpr (is_half<T> && Width > 1) {
    // As words, or the compiler may split the load into one for each element.
    const auto words = *reinterpret_cast<const Packed<uint32, Width / 2>*>(address);
    return each<float, Width>(
        [&](int i) { return unpack(T{uint16(words.element[i / 2] >> i % 2 * 16)}); });
  } else if constexpr (is_byte<T> && Width >= 4) {
    return bytes_of<T>(load<Width / 4>(reinterpret_cast<const uint32*>(address)));
  } else {
    const auto packed = *reinterpret_cast<const Packed<T, Width>*>(address);
    return each<Register<T>, Width>([&](int i) { return unpack(packed.element[i]); });
  }
}

/// For floats that no kernel writes. Such a load may pass a store, and equal ones become one.
/// As plain `asm` it could also pass the test that guards it.
template <int Width>
TENON_INLINE Lanes<float, Width> load_constants(const float* address) {
  Lanes<float, Width> values;
#pragma unroll
  for (int i = 0; i < Width; i += 4) {
    const float4 four = __ldg(reinterpret_cast<const float4*>(address + i));
    values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
  }
  return values;
}

template <class T, int Width>
TENON_INLINE void store(T* address, const Lanes<Register<T>, Width>& values) {
  if constexpr (is_half<T> && Width > 1) {
    Packed<uint32, Width / 2> words;
#pragma unroll
    for (int i = 0; i < Width / 2; ++i)
      words.element[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<Packed<uint32, Width / 2>*>(address) = words;
  } else if constexpr (is_byte<T> && Width >= 4) {
    store(reinterpret_cast<uint32*>(address), words_of(values));
  } else {
    Packed<T, Width> packed;
#pragma unroll
    for (int i = 0; i < Width; ++i) packed.element[i] = pack<T>(values[i]);
    *reinterpret_cast<Packed<T, Width>*>(address) = packed;
  }
}

/// 16 bytes of the elements at `at(0)`, `at(1)` and so on, with zeros after `count` of them. They
/// are joined as integers, because NVRTC 13.0 can hang on a choice between two structs.
template <class T, class At>
TENON_INLINE Packed<uint32, 4> gather_vector(Index count, At at) {
  Packed<uint32, 4> vector{};
#pragma unroll
  for (int byte = 0; byte < 16; byte += sizeof(T) < 4 ? sizeof(T) : 4) {
    if (int(byte / sizeof(T)) >= count) continue;
    const void* from = reinterpret_cast<const char*>(at(byte / sizeof(T))) + byte % sizeof(T);
    const uint32 bits = sizeof(T) == 1   ? *static_cast<const uint8*>(from)
                        : sizeof(T) == 2 ? *static_cast<const uint16*>(from)
                                         : *static_cast<const uint32*>(from);
    vector.element[byte / 4] |= bits << byte % 4 * 8;
  }
  return vector;
}

/// Where results go, unless they are cropped.
template <class T>
struct Target {
  T* address;
  bool exists;
};

template <class T>
TENON_INLINE Target<T> target(T* address, bool exists) {
  return {address, exists};
}

template <class T, int Width>
TENON_INLINE void store(const Target<T>& to, const Lanes<Register<T>, Width>& values) {
  if (to.exists) store(to.address, values);
}

/// Two results, or where they go.
template <class T>
struct Both {
  T first, second;
};

template <class T>
TENON_INLINE Both<T> both(const T& first, const T& second) {
  return {first, second};
}

template <class Place, class Values>
TENON_INLINE void store(const Both<Place>& to, const Both<Values>& values) {
  store(to.first, values.first);
  store(to.second, values.second);
}

/// An argument as a pointer. Saying where it points gives cheaper loads than a generic address
/// does.
template <class T>
TENON_INLINE T* global(uint64 address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

/// As in cuda/launch.h. It comes before a kernel's arguments.
struct LaunchOrder {
  bool joins_wave, backwards, releases_next, inputs_are_ready;
};

/// Kernels overlap: one may start, and fetch weights, while the one before is still running. It
/// must call this before it touches anything that another kernel reads or writes.
TENON_INLINE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The same, for a kernel that may run beside those of its wave. The kernel before has let it start
/// only after waiting itself, so all earlier waves have ended.
template <class Params>
TENON_INLINE void wait_for_earlier_kernels(const Params& p) {
#if __CUDA_ARCH__ >= 900
  if (!p.order.joins_wave) return wait_for_earlier_kernels();
    // The SM's cache may hold what was in their results' memory before.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.acquire.gpu;" ::: "memory");
#else
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Lets the next kernel start before this one has waited, if the plan allows that.
template <class Params>
TENON_INLINE void release_next(const Params& p) {
#if __CUDA_ARCH__ >= 900
  if (p.order.releases_next) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The next wave waits only for the last kernel, which therefore must not end before the others.
template <class Params>
TENON_INLINE void outlast_wave(const Params& p) {
#if __CUDA_ARCH__ >= 900
  if (p.order.joins_wave && blockIdx.x + 1 == gridDim.x && blockIdx.y + 1 == gridDim.y)
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

TENON_INLINE void prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

template <class T>
TENON_INLINE T least(T a, T b) {
  return a < b ? a : b;
}

/// Indices are never negative, and unsigned division is cheaper.
TENON_INLINE int quotient(int a, int b) { return uint32(a) / uint32(b); }
TENON_INLINE int64 quotient(int64 a, int64 b) { return uint64(a) / uint64(b); }
TENON_INLINE Index over(Index a, Index b) { return quotient(a, b); }
TENON_INLINE Index within(Index a, Index b) { return a - quotient(a, b) * b; }
/// 0 <= a < size
TENON_INLINE bool inside(Index a, Index size) {
  return sizeof(Index) == 4 ? uint32(a) < uint32(size) : uint64(a) < uint64(size);
}

TENON_INLINE Index thread_number() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

/// Which of `count` pieces of work comes `number`th. A kernel goes backwards through its tensors if
/// the one before went forwards, and so begins with what is still in the cache.
template <class Params>
TENON_INLINE Index in_order(const Params& p, Index number, Index count) {
  return p.order.backwards ? count - 1 - number : number;
}
template <class Params>
TENON_INLINE Index block_number(const Params& p) {
  return in_order(p, blockIdx.x, gridDim.x);
}
template <class Params>
TENON_INLINE Index thread_number(const Params& p) {
  return block_number(p) * blockDim.x + threadIdx.x;
}

/// Applies the problem's epilogue to `Count` neighbouring results of one row, and stores those
/// that lie before `end`.
template <class Problem, class Params, class T, int Count>
TENON_INLINE void write_results(const Params& p, Index row, Index column, Index end,
                                const Lanes<T, Count>& results) {
  constexpr int width = Problem::width;
#pragma unroll
  for (int first = 0; first < Count; first += width) {
    if (column + first >= end) break;
    const auto part = each<T, width>([&](int i) { return results[first + i]; });
    store(Problem::output(p, row, column + first), Problem::finish(p, row, column + first, part));
  }
}

}  // namespace tenon
