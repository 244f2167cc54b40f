// x * the up sums that a gated product's forward pass saved.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm::operations {

template <class Sums>
struct MultiplyByUp {
  static constexpr bool COSTLY = true;
  Sums up_sums;
  NAMED_MEMBERS(MultiplyByUp, up_sums)

  __forceinline__ const Sums& elements() const { return up_sums; }

  template <class Output>
  __forceinline__ float apply(float x, float up) const {
    return x * up;
  }
};

}  // namespace gemm::operations
