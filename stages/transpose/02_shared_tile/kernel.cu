// Transpose, step 02: a tile goes into shared memory by rows and comes out by columns, so that both
// the reads and the writes coalesce.
#include "problem.cuh"
#include "tensor_descriptor.cuh"
using namespace tensor;

KNOB(TILE, 64)
KNOB(THREADS, 256)
KNOB(PADDING, 4 / sizeof(Element))  // one bank a row; with 0, a column lies in a single bank
constexpr int LINES_A_PASS = THREADS / TILE, PASSES = TILE / LINES_A_PASS;
static_assert(PASSES * THREADS == TILE * TILE, "use powers of two for TILE and THREADS");

extern "C" __global__ void __launch_bounds__(THREADS)
    transpose(const Element* x, Element* out, int m, int n, int64_t x_pitch, int64_t out_pitch) {
  const int tiles_down = ceil_div(m, TILE);
  const int row = blockIdx.x % tiles_down * TILE, col = blockIdx.x / tiles_down * TILE;
  x += row * x_pitch + col, out += col * out_pitch + row;
  const auto from = strided<TILE, TILE>(x_pitch, constant<1>);
  const auto to = strided<TILE, TILE>(constant<1>, out_pitch);
  constexpr auto staged = strided<TILE, TILE>(constant<TILE + PADDING>, constant<1>);
  __shared__ Element tile[staged.span()];

  const int along = threadIdx.x % TILE, first_line = threadIdx.x / TILE;
  static_for<PASSES>([&](auto pass) {
    const int r = first_line + pass * LINES_A_PASS, c = along;
    tile[staged.offset(r, c)] = r < m - row && c < n - col ? x[from.offset(r, c)] : Element{};
  });
  __syncthreads();
  static_for<PASSES>([&](auto pass) {
    const int r = along, c = first_line + pass * LINES_A_PASS;
    if (r < m - row && c < n - col) out[to.offset(r, c)] = tile[staged.offset(r, c)];
  });
}
