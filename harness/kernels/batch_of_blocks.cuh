// How an elementwise kernel's blocks share a batch. Mirrors batch_of_blocks.py.
#pragma once
#include "kernels/gemm/batch.cuh"

// Each matrix has `blocks` of its own.
template <int RANK>
struct BatchOfBlocks {
  unsigned blocks;
  gemm::BatchIndex<RANK> sizes;
  NAMED_MEMBERS(BatchOfBlocks, blocks, sizes)

  __forceinline__ gemm::BatchIndex<RANK> index() const {
    return gemm::batch_index(blockIdx.x / blocks, sizes);
  }
  // Among its own matrix's.
  __forceinline__ unsigned block() const { return RANK ? blockIdx.x % blocks : blockIdx.x; }
};
