// Bias add, step 01: one element a thread. Neighbouring threads take neighbouring elements, so a
// warp's accesses coalesce.
#include "memory/bias.cuh"

KNOB(THREADS, 256)
EXPORT(COUNT, 1)

extern "C" __global__ void __launch_bounds__(THREADS)
    bias_add(const Element* x, const Bias* bias, Output* out, int m, int n, int64_t x_pitch,
             int64_t out_pitch) {
  const int64_t index = int64_t(blockIdx.x) * THREADS + threadIdx.x;
  const int per_row = ceil_div(n, COUNT);
  const int64_t row = index / per_row, col = index % per_row * COUNT;
  if (row < m)
    add_bias<COUNT>(&x[row * x_pitch + col], &bias[col], &out[row * out_pitch + col], n - col);
}
