// x + beta * C, for a C with any strides.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm::operations {

template <class T, int RANK>
struct AddResidual {
  static constexpr bool COSTLY = true;
  [[no_unique_address]] BatchStrides<RANK> c_batch;
  const T* c;
  int64_t c_row_stride, c_col_stride;
  float beta;
  NAMED_MEMBERS(AddResidual, c_batch, c, c_row_stride, c_col_stride, beta)

  __forceinline__ void move_to(const auto& index) { c += c_batch.offset(index); }

  __forceinline__ float element_value(int row, int col) const {
    return ptx::to_float(c[row * c_row_stride + col * c_col_stride]);
  }

  template <class Output>
  __forceinline__ float apply(float x, float residual) const {
    return x + beta * residual;
  }
};

}  // namespace gemm::operations
