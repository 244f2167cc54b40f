// x * alpha * scale_a * scale_b. Either scale may be null. scale_a has one value, or one for each
// row. scale_b has one value or, if PER_COLUMN, one for each column.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm::operations {

template <bool PER_COLUMN, int A_RANK, int B_RANK>
struct Scale {
  static constexpr bool COSTLY = false;
  Line<float, A_RANK> scale_a;
  Line<float, B_RANK> scale_b;
  float alpha;
  NAMED_MEMBERS(Scale, scale_a, scale_b, alpha)

  __forceinline__ void move_to(const auto& index) {
    scale_a.move_to(index);
    scale_b.move_to(index);
  }

  __forceinline__ float row_value(Index row) const {
    const float of_a = scale_a.data ? scale_a.at(row) : 1;
    return alpha * of_a * (scale_b.data && !PER_COLUMN ? scale_b.at(0) : 1);
  }
  __forceinline__ float column_value(Index col) const
    requires PER_COLUMN
  {
    return scale_b.at(col);
  }

  template <class Output>
  __forceinline__ float apply(float x, float factor) const {
    return x * factor;
  }
};

}  // namespace gemm::operations
