// x + bias, which has one value for each column.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm::operations {

template <class T, int RANK>
struct AddBias {
  static constexpr bool COSTLY = false;
  Line<T, RANK> bias;
  NAMED_MEMBERS(AddBias, bias)

  __forceinline__ void move_to(const auto& index) { bias.move_to(index); }
  __forceinline__ float column_value(Index col) const { return bias.at(col); }

  template <class Output>
  __forceinline__ float apply(float x, float of_column) const {
    return x + of_column;
  }
};

}  // namespace gemm::operations
