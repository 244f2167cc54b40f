// An activation of x.
#pragma once
#include "activation.cuh"
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm::operations {

template <Activation KIND>
struct Activate {
  static constexpr bool COSTLY = KIND != Activation::none && KIND != Activation::relu;

  template <class Output>
  __forceinline__ float apply(float x, float) const {
    return activate<KIND, has_quick_activations<Output>>(x);
  }
};

}  // namespace gemm::operations
