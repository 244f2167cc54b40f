// Stage 02: a block stages tiles of A and B in shared memory, and each thread keeps an 8x8 tile of
// sums in registers, so that every value fetched is used many times.
#include "problem.cuh"
#include "ptx/shared.cuh"

KNOB(BLOCK_M, 128)
KNOB(BLOCK_N, 128)
KNOB(BLOCK_K, 32)
KNOB(PADDING, 4)  // floats added to each line of a tile; 0 brings the bank conflicts back
EXPORT(THREADS, BLOCK_M / 8 * (BLOCK_N / 8))
static_assert(PADDING % 4 == 0, "lines are read as float4, so PADDING is a multiple of 4");
static_assert(BLOCK_K % 8 == 0 && BLOCK_M * 8 % THREADS == 0 && BLOCK_N * 8 % THREADS == 0,
              "the threads must share a tile evenly: use powers of two, from 8 to 512");

// Stored as [k][row], so that one 16-byte read gives a thread four rows at the same k.
template <int ROWS>
struct alignas(16) Tile {
  float at[BLOCK_K][ROWS + PADDING];
};

struct Shared {
  Tile<BLOCK_M> a;
  Tile<BLOCK_N> b;
};
EXPORT(SHARED_BYTES, sizeof(Shared))

// A warp writes 4 rows at 8 values of k. Unpadded, all 8 of a row would fall in one bank.
template <int ROWS>
__forceinline__ void load(Tile<ROWS>& tile, const Element* corner, int64_t pitch, int rows_left,
                          int k_left) {
#pragma unroll
  for (int i = 0; i < ROWS; i += THREADS / 8) {
#pragma unroll
    for (int j = 0; j < BLOCK_K; j += 8) {
      const int row = i + threadIdx.x / 8, k = j + threadIdx.x % 8;
      const Element value = row < rows_left && k < k_left ? corner[row * pitch + k] : Element{};
      tile.at[k][row] = ptx::to_float(value);
    }
  }
}

// A thread's 8 rows are two runs of 4, half a tile apart: neighbours then read adjacent 16 bytes.
template <int ROWS>
__forceinline__ int own_row(int thread, int i) {
  return i / 4 * (ROWS / 2) + thread * 4 + i % 4;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gemm(const Element* a, const Element* b, Output* d, int m, int n, int k, int64_t a_pitch,
         int64_t b_pitch, int64_t d_pitch) {
  Shared& shared = ptx::dynamic_shared<Shared>();
  const int tiles_across = ceil_div(n, BLOCK_N);
  const int row = blockIdx.x / tiles_across * BLOCK_M, col = blockIdx.x % tiles_across * BLOCK_N;
  const int y = threadIdx.x / (BLOCK_N / 8), x = threadIdx.x % (BLOCK_N / 8);

  float acc[8][8] = {};
  for (int k0 = 0; k0 < k; k0 += BLOCK_K) {
    load(shared.a, a + row * a_pitch + k0, a_pitch, m - row, k - k0);
    load(shared.b, b + col * b_pitch + k0, b_pitch, n - col, k - k0);
    __syncthreads();  // the tiles are whole
#pragma unroll 8
    for (int kk = 0; kk < BLOCK_K; ++kk) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
#pragma unroll
        for (int j = 0; j < 8; ++j)
          acc[i][j] +=
              shared.a.at[kk][own_row<BLOCK_M>(y, i)] * shared.b.at[kk][own_row<BLOCK_N>(x, j)];
      }
    }
    __syncthreads();  // nobody still reads them
  }

#pragma unroll
  for (int i = 0; i < 8; ++i) {
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int r = row + own_row<BLOCK_M>(y, i), c = col + own_row<BLOCK_N>(x, j);
      if (r < m && c < n) d[r * d_pitch + c] = ptx::from_float<Output>(acc[i][j]);
    }
  }
}
