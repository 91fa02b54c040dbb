// Element types, and packs of them.
#pragma once

using i64 = long long;
using u64 = unsigned long long;
using u8 = unsigned char;

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = ~0u;

// In a block whose x axis is whole warps.
__device__ inline int lane() { return threadIdx.x % kWarpSize; }

// Unrolls `body(0) ... body(kCount - 1)`, so that arrays which it indexes can live in registers.
template <int kCount, class Body> __device__ __forceinline__ void each(Body body) {
#pragma unroll
  for (int index = 0; index != kCount; ++index) body(index);
}

// The same, but it stops before `limit`.
template <int kCount, class Body> __device__ __forceinline__ void each_below(int limit, Body body) {
#pragma unroll
  for (int index = 0; index != kCount; ++index) {
    if (index >= limit) break;
    body(index);
  }
}

// Applies `change` to each 32-bit word of `value`.
template <class T, class Change> __device__ __forceinline__ T with_words(T value, Change change) {
  unsigned words[sizeof(T) / 4];
  memcpy(words, &value, sizeof value);
  each<sizeof(T) / 4>([&](int w) { change(words[w]); });
  memcpy(&value, words, sizeof value);
  return value;
}

// The same value, of which the compiler knows nothing more. So it must work it out here.
template <class T> __device__ __forceinline__ T computed_now(T value) {
  return with_words(value, [](unsigned& word) { asm volatile("" : "+r"(word)); });
}

// NVRTC's wheel has no cuda_fp16.h or cuda_bf16.h.
struct Float16 { unsigned short bits; };
struct BFloat16 { unsigned short bits; };

template <class T> constexpr bool kIsBFloat16 = false;
template <> constexpr bool kIsBFloat16<BFloat16> = true;

template <class T> __device__ T widen(T value) { return value; }

__device__ inline float widen(BFloat16 half) { return __uint_as_float(unsigned(half.bits) << 16); }

__device__ inline float widen(Float16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half.bits));
  return value;
}

template <class T, class Real> __device__ void narrow(Real value, T& element) { element = T(value); }

template <class Real> __device__ void narrow(Real value, Float16& half) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(float(value)));
}

template <class Real> __device__ void narrow(Real value, BFloat16& half) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(float(value)));
#else
  const unsigned bits = __float_as_uint(float(value));
  half.bits = isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // ties to even
#endif
}

template <class T, class Real> __device__ void narrow_pair(Real first, Real second, T* pair) {
  narrow(first, pair[0]);
  narrow(second, pair[1]);
}

#if __CUDA_ARCH__ >= 800
// One full-rate instruction, where two single conversions would queue for the special-function unit.
__device__ inline void narrow_pair(float first, float second, BFloat16* pair) {
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(*reinterpret_cast<unsigned*>(pair)) : "f"(second), "f"(first));
}

__device__ inline void narrow_pair(float first, float second, Float16* pair) {
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(*reinterpret_cast<unsigned*>(pair)) : "f"(second), "f"(first));
}
#endif

template <int kBytes> struct Word;
template <> struct Word<1> { using Type = u8; };
template <> struct Word<2> { using Type = unsigned short; };
template <> struct Word<4> { using Type = unsigned; };
template <> struct Word<8> { using Type = unsigned long long; };
template <> struct Word<16> { using Type = uint4; };

// Neighbouring elements, moved as one word. They stay packed until used, to save registers.
template <class T, int kCount> struct Pack {
  using Bits = typename Word<sizeof(T) * kCount>::Type;
  Bits bits;

  // A pack of one element broadcasts.
  __device__ auto operator[](int index) const {
    if constexpr (kIsBFloat16<T> && kCount > 1) {
      // One instruction, where the compiler would take two for an odd element.
      const unsigned pair = reinterpret_cast<const unsigned*>(&bits)[index / 2];
      return __uint_as_float(index % 2 ? pair & 0xffff0000u : pair << 16);
    } else {
      return widen(reinterpret_cast<const T*>(&bits)[kCount == 1 ? 0 : index]);
    }
  }

  template <class Real> __device__ static Pack of(const Real (&values)[kCount]) {
    Pack pack;
    T* elements = reinterpret_cast<T*>(&pack.bits);
    if constexpr (kCount == 1) {
      narrow(values[0], elements[0]);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) narrow_pair(values[i], values[i + 1], elements + i);
    }
    return pack;
  }
};
