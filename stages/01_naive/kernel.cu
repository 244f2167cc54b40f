// Stage 01: one thread computes one output, and reads both of its rows from global memory.
#include "problem.cuh"

KNOB(BLOCK_M, 16)
KNOB(BLOCK_N, 16)
EXPORT(THREADS, BLOCK_M* BLOCK_N)

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm(const Element* a, const Element* b, Output* d, int m, int n, int k, int64_t a_pitch,
         int64_t b_pitch, int64_t d_pitch) {
  const int tiles_across = ceil_div(n, BLOCK_N);
  const int row = blockIdx.x / tiles_across * BLOCK_M + threadIdx.x / BLOCK_N;
  const int col = blockIdx.x % tiles_across * BLOCK_N + threadIdx.x % BLOCK_N;
  if (row >= m || col >= n) return;

  float acc = 0;
  for (int i = 0; i < k; ++i)
    acc += ptx::to_float(a[row * a_pitch + i]) * ptx::to_float(b[col * b_pitch + i]);
  d[row * d_pitch + col] = ptx::from_float<Output>(acc);
}
