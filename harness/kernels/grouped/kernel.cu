// The production GEMM for a call of several products. stage.py names the scheduler, and how each
// operand is loaded.
#include "kernels/gemm/epilogue/operations/all.cuh"
#include "kernels/gemm/epilogue/store/select.cuh"
#include "kernels/gemm/exports.cuh"
#include "kernels/gemm/grouped.cuh"
#include "kernels/gemm/groups/along_k.cuh"
#include "kernels/gemm/groups/along_m.cuh"
#include "kernels/gemm/groups/batches.cuh"
#include "kernels/gemm/mainloop/gathered_tile.cuh"
#include "kernels/gemm/mainloop/narrowing.cuh"
#include "kernels/gemm/mainloop/select.cuh"
#include "kernels/gemm/tile.cuh"
#include "problem.cuh"
using namespace gemm::operations;

KNOB(BLOCK_M, 128)
KNOB(BLOCK_N, 256)
KNOB(CONSUMERS, 2)
KNOB(CLUSTER_M, 1)  // blocks above one another, which share B
KNOB(CLUSTER_N, 1)  // blocks beside one another, which share A
KNOB(SWAPPED, 0)    // puts M on wgmma's fine-grained side
KNOB(GRAIN, 0)      // and then narrows each tile's wgmmas to a multiple of this many rows
KNOB(HALF_RING, 0)  // leaves shared memory and registers on the SM for the next launch
KNOB(A_BOX, 64)     // the most rows in a box of A; a tile loads no more boxes than it needs

using StoredA = gemm::Operand<Element, A_COLUMN_MAJOR>;
using StoredB = gemm::Operand<ElementB, B_COLUMN_MAJOR>;
using A = LOADED_A;
using B = LOADED_B;
using D = gemm::Output<Output, gemm::Access::D_ACCESS_NAME, D_RANK>;

using Epilogue = gemm::Epilogue<D, gemm::List<EPILOGUE_OPERATIONS>>;
using Cluster = gemm::Cluster<CLUSTER_M, CLUSTER_N>;
using Tile =
    gemm::Tile<BLOCK_M, BLOCK_N, CONSUMERS, Cluster, SWAPPED, Epilogue::WEIGHTS, WITH_INTERLEAVED>;
using Mainloop =
    Either<GRAIN == 0, QUANTISATION::Mainloop<Tile, A, B>, gemm::Narrowing<Tile, A, B, GRAIN>>;
constexpr gemm::Extents TILE{CLUSTER_M * Tile::M, CLUSTER_N * Tile::N, Mainloop::BLOCK_K};
[[maybe_unused]] constexpr int ROW_GRAIN = GRAIN && CLUSTER_M == 1 ? GRAIN : TILE.m;
using Scheduler = SCHEDULER;
using Kernel = gemm::Grouped<Mainloop, Scheduler, Epilogue, gemm::StoreFor<Tile, D>, HALF_RING>;

EXPORT_GEMM(Kernel, Mainloop)
EXPORT(TMA_STORES, Kernel::TMA_STORES)

// The small parameters lie together, since the first load waits for each cache line of them.
extern "C" __global__ void __launch_bounds__(THREADS, Kernel::BLOCKS_PER_SM)
    NAMED(grouped, const __grid_constant__ Scheduler::Params schedule,
          const __grid_constant__ gemm::Dealing dealing,
          const __grid_constant__ Mainloop::Arrays arrays,
          const __grid_constant__ Epilogue epilogue, const __grid_constant__ TensorMap a,
          const __grid_constant__ TensorMap b, const __grid_constant__ TensorMap up,
          const __grid_constant__ TensorMap d_map) {
  Kernel::run({{a, a}, {b, b}, {up, up}, arrays}, d_map, epilogue, schedule, dealing);
}
