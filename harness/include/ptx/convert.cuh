// The element types, and cvt between them and float. Narrowing rounds to nearest even.
#pragma once
#include "base.cuh"

struct fp16 {
  uint16_t bits;
};
struct bf16 {
  uint16_t bits;
};
struct e4m3 {
  uint8_t bits;
};
struct e5m2 {
  uint8_t bits;
};
struct int4x8 {
  uint32_t bits;  // eight 4-bit codes
};
using fp32 = float;
using uint8 = uint8_t;  // the bytes of a packed weight

namespace ptx {

// The type's name in an instruction, for asm's "C" constraint.
template <class T>
struct Spelling;
template <>
struct Spelling<fp16> {
  static constexpr char name[] = "f16";
};
template <>
struct Spelling<bf16> {
  static constexpr char name[] = "bf16";
};
template <>
struct Spelling<e4m3> {
  static constexpr char name[] = "e4m3";
};
template <>
struct Spelling<e5m2> {
  static constexpr char name[] = "e5m2";
};

__forceinline__ float to_float(float x) { return x; }
__forceinline__ float to_float(bf16 x) { return __uint_as_float(uint32_t(x.bits) << 16); }
__forceinline__ float to_float(fp16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

template <class T>
  requires(sizeof(T) == 1)
__forceinline__ float to_float(T x) {
  uint32_t pair;
  asm("cvt.rn.f16x2.%2x2 %0, %1;" : "=r"(pair) : "h"(uint16_t(x.bits)), "C"(Spelling<T>::name));
  return to_float(fp16{uint16_t(pair)});
}

template <class T>
__forceinline__ T from_float(float x) {
  if constexpr (same_type<T, float>) {
    return x;
  } else if constexpr (sizeof(T) == 1) {
    uint16_t pair;
    asm("cvt.rn.satfinite.%2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x), "C"(Spelling<T>::name));
    return {uint8_t(pair)};
  } else {
    T narrow;
    asm("cvt.rn.%2.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x), "C"(Spelling<T>::name));
    return narrow;
  }
}

// Two 16-bit values in one register, `first` at the lower address.
template <class T>
__forceinline__ uint32_t pack(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.%3x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first), "C"(Spelling<T>::name));
  return pair;
}

// Four fp8 values in one register, values[0] at the lowest address. Beyond the type's range,
// infinity too, a value becomes the largest finite one. NaN stays NaN.
template <class T>
__forceinline__ uint32_t pack_four(const float* values) {
  uint32_t four;
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.%5x2.f32 low, %2, %1;"
      "  cvt.rn.satfinite.%5x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
      : "=r"(four)
      : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "C"(Spelling<T>::name));
  return four;
}

}  // namespace ptx
