// Takes the gradient of an activation's output back to the sums that it was applied to.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"
#include "kernels/gemm/epilogue/slopes.cuh"

namespace gemm::operations {

// After a gate, it also writes the gradient of the up sums, which is dense and of D's type.
template <Activation KIND, class Sums, bool GATED>
struct ActivationGradient {
  static constexpr bool COSTLY = true, SAVES = GATED;
  Sums sums;
  void* grad_up;
  NAMED_MEMBERS(ActivationGradient, sums, grad_up)

  __forceinline__ const Sums& elements() const { return sums; }

  template <class Output>
  __forceinline__ Output saved(Output d, int) const {
    d.data = static_cast<typename Output::Element*>(grad_up), d.row_stride = d.n, d.col_stride = 1;
    return d;
  }

  template <class Output>
  __forceinline__ float to_save(float grad, float sum) const {
    return grad * activate<KIND, has_quick_activations<Output>>(sum);
  }

  template <class Output>
  __forceinline__ float apply(float grad, float sum) const {
    return grad * slope_of<KIND, has_quick_activations<Output>>(sum);
  }
};

}  // namespace gemm::operations
