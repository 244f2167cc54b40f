// Writes the sums for the backward pass, in D's type. A gated product's two lie side by side.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm::operations {

struct SavePreactivation {
  static constexpr bool COSTLY = false, SAVES = true;
  void* preactivation;
  int64_t pitch;
  NAMED_MEMBERS(SavePreactivation, preactivation, pitch)

  template <class Output>
  __forceinline__ Output saved(Output d, int weight) const {
    d.data = static_cast<typename Output::Element*>(preactivation) + weight * d.n;
    d.row_stride = pitch, d.col_stride = 1;
    return d;
  }

  template <class Output>
  __forceinline__ float apply(float x, float) const {
    return x;
  }
};

}  // namespace gemm::operations
