// Transpose, step 03: a thread loads a square block as vectors, one for each row, and stores it as
// vectors, one for each column. The transpose is only a renaming of registers: no shared memory,
// and no barrier.
#include "memory/vector.cuh"
#include "problem.cuh"
#include "tensor_descriptor.cuh"
using namespace tensor;

KNOB(BLOCK, 16 / sizeof(Element))  // 4x4 for fp32; 8x8 for 16-bit data, to keep vectors of 16 bytes
KNOB(TILE, 16 * BLOCK)
KNOB(WARP_COLS, 8)  // blocks across a warp: more widens its reads, and narrows its writes
constexpr int BLOCKS = TILE / BLOCK, WARP_ROWS = 32 / WARP_COLS;
EXPORT(THREADS, BLOCKS* BLOCKS)

// [row, col] seen as [thread, i, j]: element (i, j) of a thread's block.
__forceinline__ constexpr auto by_thread(auto tile) {
  return tile
      .transform(unmerge<BLOCKS / WARP_ROWS, WARP_ROWS, BLOCK>(lower<0>, upper<0, 2, 4>),
                 unmerge<BLOCKS / WARP_COLS, WARP_COLS, BLOCK>(lower<1>, upper<1, 3, 5>))
      .transform(merge(lower<0, 1, 2, 3>, upper<0>), pass_through(lower<4>, upper<1>),
                 pass_through(lower<5>, upper<2>));
}

extern "C" __global__ void __launch_bounds__(THREADS)
    transpose(const Element* x, Element* out, int m, int n, int64_t x_pitch, int64_t out_pitch) {
  const int tiles_down = ceil_div(m, TILE);
  const int row = blockIdx.x % tiles_down * TILE, col = blockIdx.x / tiles_down * TILE;
  x += row * x_pitch + col, out += col * out_pitch + row;
  const auto from = strided<TILE, TILE>(x_pitch, constant<1>);
  const auto to = strided<TILE, TILE>(constant<1>, out_pitch);

  if (m - row >= TILE && n - col >= TILE) {
    Vector<Element, BLOCK> rows[BLOCK];
    static_for<BLOCK>([&](auto i) {
      rows[i] = Vector<Element, BLOCK>::load(x + by_thread(from).offset(threadIdx.x, i, 0));
    });
    static_for<BLOCK>([&](auto j) {
      Vector<Element, BLOCK> column;
      static_for<BLOCK>([&](auto i) { column.at[i] = rows[i].at[j]; });
      column.store(out + by_thread(to).offset(threadIdx.x, 0, j));
    });
  } else {  // a tile on the edge
    for (int i = threadIdx.x; i < TILE * TILE; i += THREADS) {
      const int r = i / TILE, c = i % TILE;
      if (r < m - row && c < n - col) out[to.offset(r, c)] = x[from.offset(r, c)];
    }
  }
}
