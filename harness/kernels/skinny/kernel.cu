// The production GEMM for problems with few tiles, above all for a small M.
#include "kernels/gemm/epilogue/operations/all.cuh"
#include "kernels/gemm/epilogue/store/select.cuh"
#include "kernels/gemm/exports.cuh"
#include "kernels/gemm/mainloop/select.cuh"
#include "kernels/gemm/skinny.cuh"
#include "kernels/gemm/tile.cuh"
#include "problem.cuh"
using namespace gemm::operations;

KNOB(BLOCK_M, 16)
KNOB(BLOCK_N, 32)
KNOB(CONSUMERS, 1)
KNOB(SPLITS, 1)     // blocks of a cluster, which share one tile's K
KNOB(SWAPPED, 0)    // puts M on wgmma's fine-grained side
KNOB(HALF_RING, 1)  // leaves shared memory on the SM for the next launch
KNOB(LEAD_US, 99)   // for the plan: how long before its end it lets that one in

using A = gemm::Operand<Element, A_COLUMN_MAJOR>;
using B = gemm::Operand<ElementB, B_COLUMN_MAJOR>;
using D = gemm::Output<Output, gemm::Access::D_ACCESS_NAME>;

using Epilogue = gemm::Epilogue<D, gemm::List<EPILOGUE_OPERATIONS>>;
using Tile =
    gemm::Tile<BLOCK_M, BLOCK_N, CONSUMERS, gemm::Cluster<1, 1>, SWAPPED, Epilogue::WEIGHTS>;
using Mainloop = QUANTISATION::Mainloop<Tile, A, B>;
using Kernel = gemm::Skinny<Mainloop, Epilogue, gemm::StoreFor<Tile, D>, SPLITS, HALF_RING>;

EXPORT_GEMM(Kernel, Mainloop)

// The small parameters lie together, since the first load waits for each cache line of them.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    NAMED(skinny, int steps, const __grid_constant__ gemm::DependentLaunch overlap,
          const __grid_constant__ Epilogue epilogue, OPERAND_MAPS,
          const __grid_constant__ Mainloop::Arrays arrays) {
  Kernel::run({{a, a_edge}, {b, b_edge}, {up, up_edge}, arrays}, epilogue, steps, overlap);
}
