// The arithmetic of a bias add: in fp32, and rounded once.
#pragma once
#include "memory/vector.cuh"
#include "problem.cuh"

template <int COUNT>
__forceinline__ Vector<Bias, COUNT> load_bias(const Bias* from) {
  return HAS_BIAS ? Vector<Bias, COUNT>::load(from) : Vector<Bias, COUNT>{};
}

template <int COUNT>
__forceinline__ Vector<Output, COUNT> biased(const Vector<Element, COUNT>& x,
                                             const Vector<Bias, COUNT>& bias) {
  Vector<Output, COUNT> result;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    float value = ptx::to_float(x.at[i]);
    if (HAS_BIAS) value += ptx::to_float(bias.at[i]);
    result.at[i] = ptx::from_float<Output>(activate<ACTIVATION>(value));
  }
  return result;
}

// Adds the bias to the next COUNT elements of a row, or to the `left` that remain at its end.
template <int COUNT>
__forceinline__ void add_bias(const Element* x, const Bias* bias, Output* out, int64_t left) {
  if (left >= COUNT) {
    biased(Vector<Element, COUNT>::load(x), load_bias<COUNT>(bias)).store(out);
  } else if constexpr (COUNT > 1) {
    for (int i = 0; i < left; ++i) add_bias<1>(x + i, bias + i, out + i, 1);
  }
}
