// The activations, in fp32. NaN and infinity pass through as they do in PyTorch.
#pragma once
#include "base.cuh"

enum class Activation : int { none, relu, gelu, silu };

#ifdef __CUDACC_RTC__
// x * sigmoid(z), given -z * log2(e). One tanh.approx would be cheaper, but its absolute error of
// 2^-11 is a fifth of GELU(-3).
__forceinline__ float times_sigmoid(float x, float exponent) {
  float power, share;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(1 + power));
  return x * share;
}

template <Activation KIND>
__forceinline__ float activate(float x) {
  constexpr float LOG2_E = 1.4426950408889634;
  // The tanh form of GELU, by way of (1 + tanh(u)) / 2 = sigmoid(2u).
  constexpr float LINEAR = -2 * 0.7978845608028654 * LOG2_E, CUBIC = 0.044715 * LINEAR;
  if constexpr (KIND == Activation::gelu) return times_sigmoid(x, x * (LINEAR + CUBIC * x * x));
  if constexpr (KIND == Activation::silu) return times_sigmoid(x, -LOG2_E * x);
  if constexpr (KIND == Activation::relu) asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
}
#endif
