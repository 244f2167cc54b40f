// The activations' derivatives, in fp32. QUICK is as in activation.cuh.
#pragma once
#include "activation.cuh"

namespace gemm {

// Of x * sigmoid(u), where u has the derivative `u_slope`.
template <bool QUICK = false>
__forceinline__ float times_sigmoid_slope(float x, float u, float u_slope) {
  const float sigmoid = times_sigmoid<QUICK>(1, u / 2);
  return sigmoid * (1 + x * u_slope * (1 - sigmoid));
}

template <Activation KIND, bool QUICK = false>
__forceinline__ float slope_of(float x) {
  constexpr float LINEAR = 2 * 0.7978845608028654, CUBIC = 0.044715 * LINEAR;  // GELU's tanh form
  constexpr float NORMAL_PEAK = 0.3989422804014327;
  if constexpr (KIND == Activation::gelu)
    return times_sigmoid_slope<QUICK>(x, x * (x * x * CUBIC + LINEAR), 3 * CUBIC * x * x + LINEAR);
  if constexpr (KIND == Activation::silu) return times_sigmoid_slope<QUICK>(x, x, 1);
  if constexpr (KIND == Activation::gelu_erf)
    return times_normal_cdf<QUICK>(1, x) + x * NORMAL_PEAK * __expf(-0.5f * x * x);
  return KIND == Activation::relu ? x > 0 : 1;
}

}  // namespace gemm
