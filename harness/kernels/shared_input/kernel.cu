// Up to three products of one A in one launch, with their weights and outputs where they are. Each
// has a run of the blocks, which work through it as the skinny or the persistent kernel's would.
#include "kernels/gemm/epilogue/operations/all.cuh"
#include "kernels/gemm/epilogue/store/select.cuh"
#include "kernels/gemm/exports.cuh"
#include "kernels/gemm/mainloop/select.cuh"
#include "kernels/gemm/persistent.cuh"
#include "kernels/gemm/scheduler/data_parallel.cuh"
#include "kernels/gemm/skinny.cuh"
#include "kernels/gemm/tile.cuh"
#include "problem.cuh"
using namespace gemm::operations;

// These are the two kernels' own.
KNOB(BLOCK_M, 128)
KNOB(BLOCK_N, 256)
KNOB(CONSUMERS, 2)
KNOB(CLUSTER_M, 1)
KNOB(CLUSTER_N, 1)
KNOB(SPLITS, 0)  // 0 for the persistent kernel
KNOB(SWAPPED, 0)
KNOB(HALF_RING, 0)
KNOB(LEAN, 0)
KNOB(LEAD_US, 0)

using A = gemm::Operand<Element, A_COLUMN_MAJOR>;
using B = gemm::Operand<ElementB, B_COLUMN_MAJOR>;
using D = gemm::Output<Output, gemm::Access::D_ACCESS_NAME>;

using Epilogue = gemm::Epilogue<D, gemm::List<EPILOGUE_OPERATIONS>>;
using Tile =
    gemm::Tile<BLOCK_M, BLOCK_N, CONSUMERS, gemm::Cluster<CLUSTER_M, CLUSTER_N>, SWAPPED, 1>;
using Mainloop = QUANTISATION::Mainloop<Tile, A, B>;
using Store = gemm::StoreFor<Tile, D>;
using Kernel =
    Either<SPLITS == 0,
           gemm::Persistent<Mainloop, gemm::DataParallel, Epilogue, Store, HALF_RING, LEAN, false>,
           gemm::Skinny<Mainloop, Epilogue, Store, SPLITS, HALF_RING>>;

EXPORT_GEMM(Kernel, Mainloop)
EXPORT(TMA_STORES, Kernel::TMA_STORES)

struct Product {
  gemm::Partition partition;
  gemm::TileGrid grid;
  Epilogue epilogue;
  NAMED_MEMBERS(Product, partition, grid, epilogue)
};

struct Maps {
  TensorMap b, b_edge, d;
  NAMED_MEMBERS(Maps, b, b_edge, d)
};

template <class Skeleton>
__forceinline__ void run(const Mainloop::Params& mainloop, const Product& own,
                         const TensorMap& d_map, const gemm::DependentLaunch& overlap,
                         unsigned block) {
  if constexpr (SPLITS == 0)
    Skeleton::run(mainloop, d_map, own.epilogue, nullptr, {own.partition, own.grid}, overlap,
                  block);
  else
    Skeleton::run(mainloop, own.epilogue, own.partition.steps, overlap, block);
}

// They are no array: NVRTC spaces a struct with empty members wider than its `sizeof`.
extern "C" __global__ void __launch_bounds__(THREADS, Kernel::BLOCKS_PER_SM)
    NAMED(shared_input, unsigned second_start, unsigned third_start,
          const __grid_constant__ gemm::DependentLaunch overlap,
          const __grid_constant__ Product first, const __grid_constant__ Product second,
          const __grid_constant__ Product third, const __grid_constant__ TensorMap a,
          const __grid_constant__ TensorMap a_edge, const __grid_constant__ Maps first_maps,
          const __grid_constant__ Maps second_maps, const __grid_constant__ Maps third_maps,
          const __grid_constant__ Mainloop::Arrays arrays) {
  const bool is_first = blockIdx.x < second_start, is_third = blockIdx.x >= third_start;
  const Maps& maps = is_first ? first_maps : is_third ? third_maps : second_maps;
  run<Kernel>({{a, a_edge}, {maps.b, maps.b_edge}, {maps.b, maps.b_edge}, arrays},
              is_first   ? first
              : is_third ? third
                         : second,
              maps.d, overlap,
              blockIdx.x - (is_first   ? 0
                            : is_third ? third_start
                                       : second_start));
}
