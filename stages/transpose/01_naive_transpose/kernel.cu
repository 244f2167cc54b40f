// Transpose, step 01: one element a thread. The same coordinates go through two descriptors whose
// strides are swapped. The reads coalesce; each write lands in a sector of its own.
#include "problem.cuh"
#include "tensor_descriptor.cuh"
using namespace tensor;

KNOB(TILE, 32)
EXPORT(THREADS, TILE* TILE)

extern "C" __global__ void __launch_bounds__(THREADS)
    transpose(const Element* x, Element* out, int m, int n, int64_t x_pitch, int64_t out_pitch) {
  const int tiles_down = ceil_div(m, TILE);
  const int row = blockIdx.x % tiles_down * TILE, col = blockIdx.x / tiles_down * TILE;
  x += row * x_pitch + col, out += col * out_pitch + row;
  const auto from = strided<TILE, TILE>(x_pitch, constant<1>);
  const auto to = strided<TILE, TILE>(constant<1>, out_pitch);

  const int r = threadIdx.x / TILE, c = threadIdx.x % TILE;
  if (r < m - row && c < n - col) out[to.offset(r, c)] = x[from.offset(r, c)];
}
