// The GEMM of last resort for several products, or a quantised one: stage 02's, with the grouped kernel's
// schedulers and epilogue. It takes any GPU, type and strides, and uses no tensor cores.
#include "kernels/gemm/epilogue/epilogue.cuh"
#include "kernels/gemm/epilogue/operations/all.cuh"
#include "kernels/gemm/groups/along_k.cuh"
#include "kernels/gemm/groups/along_m.cuh"
#include "kernels/gemm/groups/batches.cuh"
#include "kernels/gemm/readers.cuh"
#include "problem.cuh"
using namespace gemm::operations;

EXPORT(SIDE, 64)
EXPORT(DEPTH, 32)
EXPORT(THREADS, 256)  // each has four rows by four columns

constexpr gemm::Extents TILE{SIDE, SIDE, DEPTH};
[[maybe_unused]] constexpr int ROW_GRAIN = SIDE;
using Scheduler = SCHEDULER;
using ReaderA = READER_A;
using ReaderB = READER_B;
using D = gemm::Output<Output, gemm::Access::D_ACCESS_NAME, D_RANK>;
using Epilogue = gemm::Epilogue<D, gemm::List<EPILOGUE_OPERATIONS>>;
using Panel = float[DEPTH][SIDE + 4];  // the padding spreads a row of the operand over the banks

// Neighbouring threads read neighbouring elements. What is not `inside` the product is zero.
template <bool MN_MAJOR>
__forceinline__ void load(Panel& panel, int rows_inside, int depth_inside, auto read) {
  for (int i = threadIdx.x; i < SIDE * DEPTH; i += THREADS) {
    const int row = MN_MAJOR ? i % SIDE : i / DEPTH, k = MN_MAJOR ? i / SIDE : i % DEPTH;
    panel[k][row] = row < rows_inside && k < depth_inside ? read(row, k) : 0;
  }
}

__forceinline__ void multiply(float4 (&sums)[4], const Panel& a, const Panel& b, gemm::Coord own) {
#pragma unroll 4
  for (int k = 0; k < DEPTH; ++k) {
    const float4 of_b = *(const float4*)&b[k][own.col];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float of_a = a[k][own.row + i];
      sums[i].x += of_a * of_b.x, sums[i].y += of_a * of_b.y;
      sums[i].z += of_a * of_b.z, sums[i].w += of_a * of_b.w;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    NAMED(portable, const __grid_constant__ Scheduler::Params schedule,
          const __grid_constant__ Epilogue epilogue, const __grid_constant__ ReaderA a,
          const __grid_constant__ ReaderB b, const __grid_constant__ ReaderB up, int depth) {
  constexpr int WEIGHTS = Epilogue::WEIGHTS;
  __shared__ __align__(16) Panel of_a, of_b[WEIGHTS];
  const gemm::Coord own{int(threadIdx.x / 16 * 4), int(threadIdx.x % 16 * 4)};
  Scheduler scheduler(schedule);  // every warp finds the same tiles
  for (unsigned number = blockIdx.x;; number += gridDim.x) {
    const auto tile = scheduler.find(number);
    if (tile.steps == 0) break;
    const auto [row, col] = tile.corner;
    const int end = smaller(tile.k_end, depth);
    float4 sums[WEIGHTS][4] = {};
    for (int first = tile.k_begin; first < end; first += DEPTH) {
      load<A_COLUMN_MAJOR>(of_a, tile.end_row - row, end - first,
                           [&](int r, int k) { return a.at(tile, row + r, first + k); });
#pragma unroll
      for (int w = 0; w < WEIGHTS; ++w)
        load<B_COLUMN_MAJOR>(of_b[w], epilogue.d.n - col, end - first, [&](int r, int k) {
          return WITH_INTERLEAVED ? b.at(tile, 2 * (col + r) + w, first + k)
                                  : (w ? up : b).at(tile, col + r, first + k);
        });
      __syncthreads();
#pragma unroll
      for (int w = 0; w < WEIGHTS; ++w) multiply(sums[w], of_a, of_b[w], own);
      __syncthreads();
    }
    const Epilogue of_tile = epilogue.of_product(tile.index, tile.end_row);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      of_tile.finish_four(row + own.row + i, col + own.col, sums[0][i], sums[WEIGHTS - 1][i]);
  }
  if (threadIdx.x < 32) scheduler.finish(epilogue.d);
}
