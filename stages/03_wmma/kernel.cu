// Stage 03: tensor cores, through the WMMA API. While the warps multiply one slot, cp.async fills
// the other.
#include <mma.h>

#include "problem.cuh"
#include "ptx/cp_async.cuh"
namespace wmma = nvcuda::wmma;

KNOB(BLOCK_M, 128)
KNOB(BLOCK_N, 128)
KNOB(BLOCK_K, 64)
KNOB(PADDING, 8)  // elements added to each row of a tile; 0 brings the bank conflicts back
constexpr int WARP_TILE = 64, FRAGMENTS = WARP_TILE / 16;  // a warp owns 4x4 fragments of 16x16
EXPORT(THREADS, 32 * (BLOCK_M / WARP_TILE) * (BLOCK_N / WARP_TILE))
static_assert(BLOCK_M % WARP_TILE == 0 && BLOCK_N % WARP_TILE == 0, "a warp owns 64x64 outputs");
static_assert(BLOCK_K % 16 == 0 && PADDING % 8 == 0, "BLOCK_K goes in 16s and PADDING in 8s");

constexpr int PITCH = BLOCK_K + PADDING;
struct alignas(32) Slot {
  Element a[BLOCK_M][PITCH], b[BLOCK_N][PITCH];
};
struct Shared {
  Slot slots[2];
  float staging[THREADS / 32][16][16];
};
EXPORT(SHARED_BYTES, sizeof(Shared))

// WMMA knows CUDA's own names for the 16-bit types.
__half cuda_type(fp16);
__nv_bfloat16 cuda_type(bf16);
using CudaElement = decltype(cuda_type(Element{}));
using Sum = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

// Starts the copy of one tile, 16 bytes at a time, with zeros beyond the matrix's edges.
template <int ROWS>
__forceinline__ void load(Element (&tile)[ROWS][PITCH], const Element* corner, int64_t pitch,
                          int rows_left, int k_left) {
  constexpr int CHUNKS = BLOCK_K / 8, ROWS_A_PASS = THREADS / CHUNKS;
  static_assert(THREADS % CHUNKS == 0 && ROWS % ROWS_A_PASS == 0, "use powers of two for tiles");
  const int first_row = threadIdx.x / CHUNKS, k = threadIdx.x % CHUNKS * 8;
  if (uint64_t(corner) % 16 == 0 && pitch % 8 == 0 && smaller(k_left, BLOCK_K) % 8 == 0) {
#pragma unroll
    for (int i = 0; i < ROWS; i += ROWS_A_PASS) {
      const int row = first_row + i;
      ptx::cp_async(&tile[row][k], corner + row * pitch + k, row < rows_left && k < k_left);
    }
  } else {  // cp.async needs whole, aligned chunks, so these go through registers
#pragma unroll 1
    for (int row = first_row; row < ROWS; row += ROWS_A_PASS)
      for (int i = k; i < k + 8; ++i)
        tile[row][i] = row < rows_left && i < k_left ? corner[row * pitch + i] : Element{};
  }
}

__forceinline__ void multiply(Sum (&acc)[FRAGMENTS][FRAGMENTS], const Slot& slot, int warp_row,
                              int warp_col) {
#pragma unroll
  for (int k = 0; k < BLOCK_K; k += 16) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, CudaElement, wmma::row_major> a[FRAGMENTS];
    wmma::fragment<wmma::matrix_b, 16, 16, 16, CudaElement, wmma::col_major> b[FRAGMENTS];
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i) {
      wmma::load_matrix_sync(a[i], (const CudaElement*)&slot.a[warp_row + 16 * i][k], PITCH);
      wmma::load_matrix_sync(b[i], (const CudaElement*)&slot.b[warp_col + 16 * i][k], PITCH);
    }
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i) {
#pragma unroll
      for (int j = 0; j < FRAGMENTS; ++j) wmma::mma_sync(acc[i][j], a[i], b[j], acc[i][j]);
    }
  }
}

// WMMA hides which lane holds which sum, so rounding and clipping go through shared memory.
__forceinline__ void store(const Sum& sum, float (&staging)[16][16], Output* corner, int64_t pitch,
                           int rows_left, int cols_left) {
  wmma::store_matrix_sync(&staging[0][0], sum, 16, wmma::mem_row_major);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 16; i += 2) {
    const int r = i + threadIdx.x % 32 / 16, c = threadIdx.x % 16;
    if (r < rows_left && c < cols_left)
      corner[r * pitch + c] = ptx::from_float<Output>(staging[r][c]);
  }
  __syncwarp();
}

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm(const Element* a, const Element* b, Output* d, int m, int n, int k, int64_t a_pitch,
         int64_t b_pitch, int64_t d_pitch) {
  Shared& shared = ptx::dynamic_shared<Shared>();
  const int tiles_across = ceil_div(n, BLOCK_N), steps = ceil_div(k, BLOCK_K);
  const int row = blockIdx.x / tiles_across * BLOCK_M, col = blockIdx.x % tiles_across * BLOCK_N;
  const int warp = threadIdx.x / 32;
  const int warp_row = warp / (BLOCK_N / WARP_TILE) * WARP_TILE;
  const int warp_col = warp % (BLOCK_N / WARP_TILE) * WARP_TILE;

  const auto produce = [&](int step) {
    const int k0 = step * BLOCK_K;
    load(shared.slots[step % 2].a, a + row * a_pitch + k0, a_pitch, m - row, k - k0);
    load(shared.slots[step % 2].b, b + col * b_pitch + k0, b_pitch, n - col, k - k0);
    ptx::cp_async_commit();
  };

  Sum acc[FRAGMENTS][FRAGMENTS];
#pragma unroll
  for (int i = 0; i < FRAGMENTS * FRAGMENTS; ++i)
    wmma::fill_fragment(acc[i / FRAGMENTS][i % FRAGMENTS], 0.0f);

  if (steps > 0) produce(0);
  for (int step = 0; step < steps; ++step) {
    ptx::cp_async_wait<0>();
    __syncthreads();  // this slot has landed for everybody, and nobody still reads the other
    if (step + 1 < steps) produce(step + 1);
    multiply(acc, shared.slots[step % 2], warp_row, warp_col);
  }

#pragma unroll
  for (int i = 0; i < FRAGMENTS * FRAGMENTS; ++i) {
    const int r = row + warp_row + i / FRAGMENTS * 16, c = col + warp_col + i % FRAGMENTS * 16;
    store(acc[i / FRAGMENTS][i % FRAGMENTS], shared.staging[warp], d + r * d_pitch + c, d_pitch,
          m - r, n - c);
  }
}
