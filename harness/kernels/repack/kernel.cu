// Copies any strided view. `repack` does so at the speed of an aligned copy, from rows at any
// alignment to rows aligned to 16 bytes; `gather` takes whatever is left, an element at a time.
#include "kernels/batch_of_blocks.cuh"
#include "memory/row_tiles.cuh"
#include "memory/vector.cuh"
#include "parameters.cuh"
#include "problem.cuh"
#include "ptx/griddepcontrol.cuh"

KNOB(THREADS, 256)
KNOB(GATHER_ROWS, 8)  // single elements need more loads in flight to cover the latency
EXPORT(COUNT, 16 / sizeof(Element))

struct Batch {
  BatchOfBlocks<BATCH_RANK> shared;
  gemm::BatchStrides<BATCH_RANK> x, out;
  NAMED_MEMBERS(Batch, shared, x, out)

  // Moves both to this block's matrix, and returns the block's number among that one's.
  __forceinline__ unsigned enter(const Element*& from, Element*& to) const {
    from += x.offset(shared.index()), to += out.offset(shared.index());
    return shared.block();
  }
};

// The 16 bytes that start `skip` bytes into `low`, and run on into `high`.
__forceinline__ uint4 shifted(uint4 low, uint4 high, int skip) {
  uint32_t w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) w[i] = skip & 8 ? w[i + 2] : w[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) w[i] = skip & 4 ? w[i + 1] : w[i];
  const int bits = skip % 4 * 8;
  return {__funnelshift_r(w[0], w[1], bits), __funnelshift_r(w[1], w[2], bits),
          __funnelshift_r(w[2], w[3], bits), __funnelshift_r(w[3], w[4], bits)};
}

extern "C" __global__ void __launch_bounds__(THREADS)
    NAMED(repack, const Element* x, Element* out, int64_t m, int64_t n, int64_t x_pitch,
          int64_t out_pitch, int blocks_across, int across_log2, Batch batch) {
  const RowTile<THREADS, 1, COUNT> tile(blocks_across, across_log2, batch.enter(x, out));
  const Element* from = x + tile.row * x_pitch + tile.col;
  Element* to = out + tile.row * out_pitch + tile.col;
  ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  if (tile.row >= m || tile.col >= n) return;

  // Two aligned loads hold the thread's 16 bytes. The second is the next thread's first.
  Vector<Element, COUNT> values;
  const int skip = uint64_t(from) % 16;
  const uint4* window = (const uint4*)((const char*)from - skip);
  if ((const Element*)window >= x && (const Element*)(window + 2) <= x + (m - 1) * x_pitch + n) {
    values.words[0] = shifted(window[0], window[1], skip);
  } else {  // the window would reach outside the array
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values.at[i] = from[tile.col + i < n ? i : 0];
  }
  if (tile.col + COUNT <= n) return values.store(to);
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    if (tile.col + i < n) to[i] = values.at[i];
}

extern "C" __global__ void __launch_bounds__(THREADS)
    NAMED(gather, const Element* x, Element* out, int64_t m, int64_t n, int64_t x_row,
          int64_t x_col, int64_t out_row, int64_t out_col, int blocks_across, int across_log2,
          Batch batch) {
  const RowTile<THREADS, GATHER_ROWS, 1> tile(blocks_across, across_log2, batch.enter(x, out));
  ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  if (tile.col >= n) return;

  Element values[GATHER_ROWS];
#pragma unroll
  for (int i = 0; i < GATHER_ROWS; ++i)
    values[i] = x[smaller(tile.row + i * tile.row_step, m - 1) * x_row + tile.col * x_col];
#pragma unroll
  for (int i = 0; i < GATHER_ROWS; ++i) {
    const int64_t row = tile.row + i * tile.row_step;
    if (row < m) out[row * out_row + tile.col * out_col] = values[i];
  }
}
