// x + beta * C, for a C with any strides.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm::operations {

template <class Residual>
struct AddResidual {
  static constexpr bool COSTLY = true;
  Residual c;
  float beta;
  NAMED_MEMBERS(AddResidual, c, beta)

  __forceinline__ void move_to(const auto& index) { c.move_to(index); }
  __forceinline__ const Residual& elements() const { return c; }

  template <class Output>
  __forceinline__ float apply(float x, float residual) const {
    return fmaf(beta, residual, x);
  }
};

}  // namespace gemm::operations
