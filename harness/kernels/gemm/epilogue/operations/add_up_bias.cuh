// Adds a bias to a gated product's second sum.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm::operations {

template <class T, int RANK>
struct AddUpBias {
  static constexpr bool COSTLY = false;
  Line<T, RANK> up_bias;
  NAMED_MEMBERS(AddUpBias, up_bias)

  __forceinline__ void move_to(const auto& index) { up_bias.move_to(index); }
  __forceinline__ float column_value(Index col) const { return up_bias.at(col); }

  template <class Output>
  __forceinline__ float apply(float x, float) const {
    return x;
  }
  __forceinline__ float apply_to_up(float up, float of_column) const { return up + of_column; }
};

}  // namespace gemm::operations
