// How an elementwise kernel's blocks share a matrix. Mirrors harness/kernels/row_tiles.py.
#pragma once
#include "base.cuh"

// A block is 2^across_log2 threads wide, so that narrow matrices still fill it. A thread takes
// COUNT neighbouring columns of ROWS rows, which are `row_step` apart.
template <int THREADS, int ROWS, int COUNT>
struct RowTile {
  int64_t row, col;
  int row_step;

  __forceinline__ RowTile(unsigned blocks_across, int across_log2, unsigned block = blockIdx.x) {
    row_step = THREADS >> across_log2;
    row = int64_t(block / blocks_across) * row_step * ROWS + (threadIdx.x >> across_log2);
    const int lane = threadIdx.x & ((1 << across_log2) - 1);
    col = ((int64_t(block % blocks_across) << across_log2) + lane) * COUNT;
  }
};
