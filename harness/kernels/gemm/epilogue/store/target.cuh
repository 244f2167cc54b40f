// Where TMA stores a subtile. A target has `clips(corner)`, which says whether its tensor map keeps
// that subtile inside the product's own rows, and `store(corner, buffer)`.
#pragma once
#include "gemm/piece.cuh"
#include "kernels/gemm/batch.cuh"
#include "kernels/gemm/coord.cuh"
#include "ptx/tma.cuh"

namespace gemm {

struct WholeMatrix {
  const TensorMap* map;

  __forceinline__ bool clips(Coord) const { return true; }
  __forceinline__ void store(Coord at, const void* buffer) const {
    ptx::tma_store(*map, at.col, at.row, buffer);
  }
};

// One matrix of a batch or, with no axes, some rows of one matrix.
template <int RANK, class Index>
struct PartOfOutput {
  const TensorMap* map;
  const Index& index;
  const int& end_row;

  __forceinline__ bool clips(Coord at) const { return at.row + PIECE_ROWS <= end_row; }
  __forceinline__ void store(Coord at, const void* buffer) const {
    int coordinates[2 + RANK] = {at.col, at.row};
    if constexpr (RANK > 0) {
#pragma unroll
      for (int axis = 0; axis < RANK; ++axis) coordinates[2 + axis] = index.of[axis];
    }
    ptx::tma_store(*map, coordinates, buffer);
  }
};

}  // namespace gemm
