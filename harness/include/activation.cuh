// The activations, in fp32. NaN and infinity pass through as they do in PyTorch.
#pragma once
#include "base.cuh"

enum class Activation : int { none, relu, gelu, silu, gelu_erf };

#ifdef __CUDACC__
// x * sigmoid(2u), which is x * (1 + tanh(u)) / 2.
//
// The special-function unit bounds a fused epilogue, and QUICK uses it once in place of twice. On
// Hopper its tanh is within 8e-6 everywhere, which a 16-bit result cannot show.
template <bool QUICK>
__forceinline__ float times_sigmoid(float x, float u) {
  if constexpr (QUICK) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(u));
    return 0.5f * x * u + 0.5f * x;
  } else {
    constexpr float LOG2_E = 1.4426950408889634;
    float power, share;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-2 * LOG2_E * u));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(1 + power));
    return x * share;
  }
}

// factor * (1 + erf(x / sqrt 2)) / 2. Far below zero that sum cancels, which erfc avoids.
//
// erf takes three times the instructions of a tanh. So QUICK takes the tanh of a polynomial that is
// fitted to atanh(erf), and adds at most 1.5e-6. GELU's tanh form, with two terms, is 2e-4 off.
template <bool QUICK>
__forceinline__ float times_normal_cdf(float factor, float x) {
  constexpr float SQRT_HALF = 0.7071067811865476;
  if constexpr (!QUICK) return 0.5f * factor * erfcf(x * -SQRT_HALF);
  const float square = x * x;
  float series = fmaf(1.42500524e-6f, square, -3.66934376e-5f);
  series = fmaf(series, square, -8.78265885e-5f);
  series = fmaf(series, square, 3.63922863e-2f);
  return times_sigmoid<true>(factor, x * fmaf(series, square, 0.797869712f));
}

template <Activation KIND, bool QUICK = false>
__forceinline__ float activate(float x) {
  constexpr float LINEAR = 0.7978845608028654, CUBIC = 0.044715 * LINEAR;  // GELU's tanh form
  if constexpr (KIND == Activation::gelu)
    return times_sigmoid<QUICK>(x, x * (x * x * CUBIC + LINEAR));
  if constexpr (KIND == Activation::silu) return times_sigmoid<QUICK>(x, 0.5f * x);
  if constexpr (KIND == Activation::gelu_erf) return times_normal_cdf<QUICK>(x, x);
  if constexpr (KIND == Activation::relu) asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
}
#endif
