// The production GEMM for many tiles, and the reduction that follows it where it splits K.
#include "kernels/gemm/epilogue/operations/all.cuh"
#include "kernels/gemm/epilogue/store/select.cuh"
#include "kernels/gemm/exports.cuh"
#include "kernels/gemm/mainloop/select.cuh"
#include "kernels/gemm/persistent.cuh"
#include "kernels/gemm/reduction/workspace.cuh"
#include "kernels/gemm/scheduler/dynamic.cuh"
#include "kernels/gemm/scheduler/split_k.cuh"
#include "kernels/gemm/tile.cuh"
#include "problem.cuh"

KNOB(BLOCK_M, 128)
KNOB(BLOCK_N, 256)
KNOB(CONSUMERS, 2)
KNOB(CLUSTER_M, 2)  // blocks above one another, which share B
KNOB(CLUSTER_N, 1)  // blocks beside one another, which share A
KNOB(SCHEDULE, 0)   // 0 data-parallel, 1 split-K
KNOB(SWAPPED, 0)    // puts M on wgmma's fine-grained side
KNOB(HALF_RING, 0)  // leaves shared memory on the SM for the next launch
KNOB(LEAN, 0)       // leaves registers too, for the next launch or the reduction
KNOB(LEAD_US, 0)    // for the plan: how long before its end a lean block lets that one in
KNOB(ZIGZAG, 0)     // every other wave walks K backwards
KNOB(DYNAMIC, 0)    // workers take tiles as they come free, and not in fixed turns
static_assert(SCHEDULE == 0 || SCHEDULE == 1, "SCHEDULE is 0 (data-parallel) or 1 (split-K)");

// Without a namespace, the entry `gemm` would clash with the namespace `gemm`.
namespace persistent {
using namespace gemm::operations;

using A = gemm::Operand<Element, A_COLUMN_MAJOR>;
using B = gemm::Operand<ElementB, B_COLUMN_MAJOR>;
using D = gemm::Output<Output, gemm::Access::D_ACCESS_NAME>;

using Epilogue = gemm::Epilogue<D, gemm::List<EPILOGUE_OPERATIONS>>;
using Cluster = gemm::Cluster<CLUSTER_M, CLUSTER_N>;
using Tile = gemm::Tile<BLOCK_M, BLOCK_N, CONSUMERS, Cluster, SWAPPED, Epilogue::WEIGHTS>;
using Mainloop = QUANTISATION::Mainloop<Tile, A, B>;
using Static = Either<SCHEDULE == 0, gemm::DataParallel, gemm::SplitK>;
using Scheduler = Either<DYNAMIC, gemm::Dynamic<Static, Cluster>, Static>;
using Store = gemm::StoreFor<Tile, D>;
using Kernel = gemm::Persistent<Mainloop, Scheduler, Epilogue, Store, HALF_RING, LEAN, ZIGZAG>;
using Reduction = gemm::WorkspaceReduction<Tile, Static, Epilogue>;
using Partial = gemm::Partial<Tile>;

static_assert(Kernel::SLOTS + 2 <= gemm::Mailboxes<1>::COUNT,
              "a message could be overwritten unread");

EXPORT_GEMM(Kernel, Mainloop)
EXPORT(TMA_STORES, Kernel::TMA_STORES)
EXPORT(PARTIAL_BYTES, Cluster::BLOCKS * sizeof(Partial))
EXPORT(REDUCE_THREADS, Reduction::THREADS)
EXPORT(REDUCE_LOADS, Reduction::LOADS)
EXPORT(REDUCE_ITEMS, Partial::ITEMS)

// The small parameters lie together, since the first load waits for each cache line of them.
extern "C" __global__ void __launch_bounds__(THREADS, Kernel::BLOCKS_PER_SM)
    NAMED(gemm, const __grid_constant__ gemm::Partition partition,
          const __grid_constant__ gemm::TileGrid grid,
          const __grid_constant__ gemm::DependentLaunch overlap,
          const __grid_constant__ gemm::Tickets tickets, const __grid_constant__ Epilogue epilogue,
          Partial* partials, OPERAND_MAPS, const __grid_constant__ TensorMap d_map,
          const __grid_constant__ Mainloop::Arrays arrays) {
  const gemm::DynamicSchedule schedule{{partition, grid}, tickets};
  Kernel::run({{a, a_edge}, {b, b_edge}, {up, up_edge}, arrays}, d_map, epilogue, partials,
              schedule, overlap);
}

extern "C" __global__ void __launch_bounds__(REDUCE_THREADS)
    NAMED(reduce, const __grid_constant__ Epilogue epilogue, const Partial* partials,
          const __grid_constant__ gemm::Partition partition,
          const __grid_constant__ gemm::TileGrid grid, int team_log2) {
  Reduction::run(epilogue, partials, {partition, grid}, team_log2);
}

}  // namespace persistent
