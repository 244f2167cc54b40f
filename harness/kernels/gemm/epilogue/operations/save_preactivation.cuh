// Writes a gated product's two sums for the backward pass: dense, side by side, and in D's type.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm::operations {

struct SavePreactivation {
  static constexpr bool COSTLY = false, SAVES = true;
  void* preactivation;
  NAMED_MEMBERS(SavePreactivation, preactivation)

  template <class Output>
  __forceinline__ Output saved(Output d, int weight) const {
    d.data = static_cast<typename Output::Element*>(preactivation) + weight * d.n;
    d.row_stride = 2 * d.n, d.col_stride = 1;
    return d;
  }

  template <class Output>
  __forceinline__ float apply(float x, float) const {
    return x;
  }
};

}  // namespace gemm::operations
