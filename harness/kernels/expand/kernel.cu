// Writes out what a reader reads, in the output's type: a packed weight as the numbers that it stands
// for, or a matrix with its columns in another order. The output's rows are padded to 16 bytes.
#include "kernels/batch_of_blocks.cuh"
#include "kernels/gemm/readers.cuh"
#include "memory/row_tiles.cuh"
#include "memory/vector.cuh"
#include "problem.cuh"
#include "ptx/griddepcontrol.cuh"

KNOB(THREADS, 256)
EXPORT(COUNT, 16 / sizeof(Output))
using Reader = READER;

// With an `order`, column k of what is read goes to column order[k].
extern "C" __global__ void __launch_bounds__(THREADS)
    NAMED(expand, const __grid_constant__ Reader reader, Output* out, int64_t pitch,
          gemm::BatchStrides<BATCH_RANK> strides, const int* order, int m, int n, int blocks_across,
          int across_log2, BatchOfBlocks<BATCH_RANK> batch) {
  const RowTile<THREADS, 1, COUNT> tile(blocks_across, across_log2, batch.block());
  const struct {
    gemm::BatchIndex<BATCH_RANK> index;
  } product{batch.index()};
  ptx::griddepcontrol_wait();
  ptx::griddepcontrol_launch_dependents();
  if (tile.row >= m || tile.col >= n) return;
  const int first = tile.col / COUNT * COUNT;  // tells the compiler that they share a block
  Vector<Output, COUNT> values{};
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    if (first + i < n)
      values.at[i] = ptx::from_float<Output>(reader.at(product, tile.row, first + i));
  Output* row = out + strides.offset(product.index) + tile.row * pitch;
  if (!order) return values.store(row + first);
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    if (first + i < n) row[order[first + i]] = values.at[i];
}
