// Turns a matrix into e4m3, with an fp32 scale for each 128 columns of BLOCK_ROWS rows, in one pass:
// a thread keeps its values in registers while the largest is found.
#include "kernels/batch_of_blocks.cuh"
#include "kernels/gemm/quantise.cuh"
#include "kernels/gemm/scale_matrix.cuh"
#include "memory/vector.cuh"
#include "problem.cuh"
#include "ptx/griddepcontrol.cuh"
#include "ptx/warp.cuh"

constexpr int COUNT = 8, LANES = gemm::SCALE_BLOCK / COUNT;  // that share a row's block
EXPORT(THREADS, 256)
constexpr int ROWS_A_PASS = THREADS / LANES;
KNOB(PASSES, BLOCK_ROWS == 1 ? 4 : BLOCK_ROWS / ROWS_A_PASS)
EXPORT(ROWS, PASSES* ROWS_A_PASS)
static_assert(BLOCK_ROWS == 1 || BLOCK_ROWS == ROWS);

template <class T>
struct Array {
  T* data;
  int64_t row_stride, col_stride;
  gemm::BatchStrides<BATCH_RANK> batch;
  NAMED_MEMBERS(Array, data, row_stride, col_stride, batch)

  __forceinline__ T* at(const auto& index, int row, int col) const {
    return data + batch.offset(index) + row * row_stride + col * col_stride;
  }
};

__forceinline__ Vector<Element, COUNT> load(const Element* from, int64_t stride, int inside) {
  if (WITH_VECTORS)
    return inside > 0 ? Vector<Element, COUNT>::load(from) : Vector<Element, COUNT>{};
  Vector<Element, COUNT> values{};
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    if (i < inside) values.at[i] = from[i * stride];
  return values;
}

__forceinline__ void store(e4m3* to, const float (&values)[COUNT], int inside) {
  Vector<e4m3, COUNT> narrow;
  narrow.words[0] = {ptx::pack_four<e4m3>(values), ptx::pack_four<e4m3>(values + 4)};
  if (WITH_VECTORS && inside > 0) narrow.store(to);
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    if (!WITH_VECTORS && i < inside) to[i] = narrow.at[i];
}

__forceinline__ float largest_in_block(float most) {
  __shared__ float of_warps[THREADS / 32];
  most = gemm::largest_among<32>(most);
  if (ptx::lane() == 0) of_warps[threadIdx.x / 32] = most;
  __syncthreads();
  return gemm::largest_among<THREADS / 32>(of_warps[ptx::lane() % (THREADS / 32)]);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    NAMED(quantize, Array<const Element> x, Array<e4m3> out, Array<float> scales, int m, int n,
          unsigned blocks_across, BatchOfBlocks<BATCH_RANK> batch) {
  const auto index = batch.index();
  const int block_col = batch.block() % blocks_across, block_row = batch.block() / blocks_across;
  const int col = block_col * gemm::SCALE_BLOCK + threadIdx.x % LANES * COUNT;
  const auto row_of = [&](int pass) {
    return block_row * ROWS + pass * ROWS_A_PASS + int(threadIdx.x / LANES);
  };
  const auto inside = [&](int pass) { return row_of(pass) < m ? n - col : 0; };
  ptx::griddepcontrol_wait();
  ptx::griddepcontrol_launch_dependents();

  Vector<Element, COUNT> values[PASSES];
  float most[PASSES] = {};
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass)
    values[pass] = load(x.at(index, row_of(pass), col), x.col_stride, inside(pass));
#pragma unroll
  for (int i = 0; i < PASSES * COUNT; ++i) {
    float& own = most[BLOCK_ROWS == 1 ? i / COUNT : 0];
    own = gemm::larger_magnitude(own, ptx::to_float(values[i / COUNT].at[i % COUNT]));
  }
  if (BLOCK_ROWS > 1) most[0] = largest_in_block(most[0]);
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    const gemm::BlockScale scale(BLOCK_ROWS == 1 ? gemm::largest_among<LANES>(most[pass])
                                                 : most[0]);
    const int row = row_of(pass);
    if (threadIdx.x % LANES == 0 && row < m && row % BLOCK_ROWS == 0)
      *scales.at(index, row / BLOCK_ROWS, block_col) = scale.scale;
    float scaled[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) scaled[i] = scale.divide(ptx::to_float(values[pass].at[i]));
    store(out.at(index, row, col), scaled, inside(pass));
  }
}
