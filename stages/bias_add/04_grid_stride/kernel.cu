// Bias add, step 04: a grid of fixed size strides over the matrix, so its size no longer depends on
// the problem's, and a thread divides once and not once for each vector.
#include "memory/bias.cuh"

KNOB(THREADS, 256)
KNOB(BLOCKS_PER_SM, 32)
EXPORT(COUNT, 16 / sizeof(Element))

extern "C" __global__ void __launch_bounds__(THREADS)
    bias_add(const Element* x, const Bias* bias, Output* out, int m, int n, int64_t x_pitch,
             int64_t out_pitch) {
  const int index = blockIdx.x * THREADS + threadIdx.x, stride = gridDim.x * THREADS;
  const int per_row = ceil_div(n, COUNT);
  int64_t row = index / per_row, col = index % per_row * COUNT;
  while (row < m) {
    add_bias<COUNT>(&x[row * x_pitch + col], &bias[col], &out[row * out_pitch + col], n - col);
    row += stride / per_row, col += stride % per_row * COUNT;
    if (col >= n) ++row, col -= per_row * COUNT;
  }
}
