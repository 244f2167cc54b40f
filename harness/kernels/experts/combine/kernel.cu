// Adds up each token's rows of the experts' outputs, in the order of its slots and in fp32.
#include "kernels/experts/slots.cuh"
#include "kernels/gemm/epilogue/output.cuh"
#include "memory/row_tiles.cuh"
#include "problem.cuh"
#include "ptx/griddepcontrol.cuh"

KNOB(THREADS, 128)
KNOB(LOADS, 8)  // that a thread has in flight
EXPORT(COUNT, 16 / sizeof(Output))

using D = gemm::Output<Output, gemm::Access::D_ACCESS_NAME>;
using Weight = WEIGHT_TYPE;

// `rows` start on 16 bytes, and are padded to that. Null `weights` are all 1.
extern "C" __global__ void __launch_bounds__(THREADS)
    NAMED(combine, D d, const Output* rows, int64_t pitch, const int* positions,
          PerSlot<const Weight> weights, int top_k, int blocks_across, int across_log2) {
  const RowTile<THREADS, 1, COUNT> tile(blocks_across, across_log2);
  ptx::griddepcontrol_wait();
  ptx::griddepcontrol_launch_dependents();
  if (tile.row >= d.m || tile.col >= d.n) return;
  float sums[COUNT] = {};
  for (int first = 0; first < top_k; first += LOADS) {
    int position[LOADS];
    float weight[LOADS];
    Vector<Output, COUNT> loaded[LOADS] = {};
#pragma unroll
    for (int j = 0; j < LOADS; ++j) {
      const bool exists = first + j < top_k;
      position[j] = exists ? positions[tile.row * top_k + first + j] : SKIPPED;
      weight[j] = exists && weights.data ? ptx::to_float(weights.at(tile.row, first + j)) : 1;
    }
#pragma unroll
    for (int j = 0; j < LOADS; ++j)
      if (position[j] != SKIPPED) loaded[j] = loaded[j].load(rows + position[j] * pitch + tile.col);
#pragma unroll
    for (int j = 0; j < LOADS; ++j) {
      if (position[j] == SKIPPED) continue;  // even if its weight is NaN
#pragma unroll
      for (int i = 0; i < COUNT; ++i) sums[i] += weight[j] * ptx::to_float(loaded[j].at[i]);
    }
  }
  d.write<COUNT>(tile.row, tile.col, sums);
}
