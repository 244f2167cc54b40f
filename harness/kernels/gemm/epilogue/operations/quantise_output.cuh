// Gives each 128 outputs of a row a scale of their own, so that they can be stored as e4m3. It comes
// last, and a tile must have all 128, so the tile's writer does the work: see tile_writer.cuh.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"
#include "kernels/gemm/scale_matrix.cuh"

namespace gemm::operations {

struct QuantiseOutput {
  static constexpr bool COSTLY = false, QUANTISES = true;
  float* scale_d;  // with the rows contiguous, as the next GEMM reads them fastest
  int64_t scale_d_pitch;
  NAMED_MEMBERS(QuantiseOutput, scale_d, scale_d_pitch)

  __forceinline__ void write_scale(int row, int col, float scale) const {
    scale_d[col / SCALE_BLOCK * scale_d_pitch + row] = scale;
  }

  template <class Output>
  __forceinline__ float apply(float x, float) const {
    return x;
  }
};

}  // namespace gemm::operations
