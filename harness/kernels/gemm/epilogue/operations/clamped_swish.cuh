// gpt-oss's activation, which changes both sums of a gated product before they are multiplied.
#pragma once
#include "activation.cuh"
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm::operations {

struct ClampedSwish {
  static constexpr bool COSTLY = true;
  static constexpr float SLOPE = 1.702;
  float limit;
  NAMED_MEMBERS(ClampedSwish, limit)

  // Comparisons, because fminf and fmaxf would drop a NaN.
  template <class Output>
  __forceinline__ float apply(float x, float) const {
    x = x > limit ? limit : x;
    return times_sigmoid<has_quick_activations<Output>>(x, SLOPE / 2 * x);
  }
  __forceinline__ float apply_to_up(float up, float) const {
    return (up > limit ? limit : up < -limit ? -limit : up) + 1;
  }
};

}  // namespace gemm::operations
