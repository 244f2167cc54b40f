// The fp32 scales of a block-scaled operand: one for each 128 of K and each 2^rows_log2 rows.
#pragma once
#include "kernels/gemm/batch.cuh"

namespace gemm {

constexpr int SCALE_BLOCK = 128;

template <int RANK>
struct ScaleMatrix {
  const float* data;
  unsigned row_stride, block_stride;  // one matrix spans fewer than 2^31 of them
  int rows_log2;
  int up_row;  // where a gated product's second weight starts, among the rows that these scale
  BatchStrides<RANK> batch;
  NAMED_MEMBERS(ScaleMatrix, data, row_stride, block_stride, rows_log2, up_row, batch)

  __forceinline__ const float* of_product(const auto& product) const {
    if constexpr (RANK > 0) return data + batch.offset(product.index);
    return data;
  }
  __forceinline__ unsigned offset(int row, int block) const {
    return (row >> rows_log2) * row_stride + block * block_stride;
  }
};

}  // namespace gemm
