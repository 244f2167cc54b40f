// What the kernels need to know of an element type. A new format specialises `Format`.
#pragma once
#include "ptx/convert.cuh"

namespace gemm {

template <class Element>
struct Format;

struct SixteenBitFormat {
  static constexpr int BITS = 16;
  static constexpr bool NEEDS_PROMOTION = false, NEEDS_K_MAJOR = false;
};
template <>
struct Format<fp16> : SixteenBitFormat {};
template <>
struct Format<bf16> : SixteenBitFormat {};

// The tensor cores sum fp8 products to only about 14 bits, and cannot transpose 8-bit elements.
struct Fp8Format {
  static constexpr int BITS = 8;
  static constexpr bool NEEDS_PROMOTION = true, NEEDS_K_MAJOR = true;
};
template <>
struct Format<e4m3> : Fp8Format {};
template <>
struct Format<e5m2> : Fp8Format {};

// As an input it is tf32, to which TMA rounds it.
template <>
struct Format<fp32> {
  static constexpr int BITS = 32;
  static constexpr bool NEEDS_PROMOTION = false, NEEDS_K_MAJOR = true;
};

// A or B. It is MN-major if its rows, and not K, are the contiguous dimension.
template <class Element_, bool MN_MAJOR_>
struct Operand : Format<Element_> {
  using Element = Element_;
  static constexpr bool MN_MAJOR = MN_MAJOR_;
  static_assert(!MN_MAJOR || !Format<Element>::NEEDS_K_MAJOR, "this format must have K contiguous");
};

}  // namespace gemm
