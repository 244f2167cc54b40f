from harness.kernels.gemm.dependent_launch import dependent_launch
from harness.kernels.gemm.epilogue.arguments import epilogue_arguments
from harness.kernels.gemm.mainloop.operands import gemm_defines, operand_arguments
from harness.kernels.gemm.scheduler.partition import Partition, into_launches, partition
from harness.kernels.gemm.scheduler.tile_grid import group_rows
from harness.spec import D, DeviceSpec, Kernel, Launch, Problem, TensorMap, Workspace, ceil_div

NEEDS_HOPPER = True
EXTRA_DEFINES = gemm_defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    cluster = kernel.CLUSTER_M * kernel.CLUSTER_N
    down = ceil_div(problem.m, kernel.CLUSTER_M * kernel.TILE_M)
    across = ceil_div(problem.n, kernel.CLUSTER_N * kernel.TILE_N)
    steps = max(ceil_div(problem.k, kernel.BLOCK_K), 1)
    work = partition(down * across, steps, device.clusters_that_fit(cluster), kernel.SCHEDULE)
    blocks, all_split = work.workers * cluster, work.whole_tiles == 0
    of_the_multiply = {
        # Many short stretches of K run out of step, and what one fetched ahead is not yet wanted.
        **operand_arguments(problem, kernel, l2_promotion=128 if all_split else None),
        "d_map": TensorMap(D, (16, 64), swizzle=128) if kernel.TMA_STORES else None,
        "overlap": dependent_launch(problem, kernel, blocks, work.splits if all_split else 1),
    }
    epilogue = epilogue_arguments(problem)
    partials = Workspace(work.partials * kernel.PARTIAL_BYTES, "parts")
    aspect = kernel.CLUSTER_N * kernel.WEIGHTS * kernel.TILE_N / (kernel.CLUSTER_M * kernel.TILE_M)
    grid = {"down": down, "across": across, "group_rows": group_rows(down, work.workers, aspect)}
    launches, first = [], 0
    for run in into_launches(work):
        of_both: dict[str, object] = {
            "epilogue": epilogue,
            "partials": partials if run.split_tiles else None,
            "partition": run,
            "grid": grid | {"first": first},
        }
        args = of_both | of_the_multiply | {"tickets": _tickets(run, kernel)}
        launches.append(
            Launch("gemm", blocks, kernel.THREADS, args, kernel.SHARED_BYTES, cluster, True)
        )
        if run.split_tiles:
            launches.append(_reduction(of_both, run, cluster, kernel))
        first += run.tiles
    return launches


def _tickets(run: Partition, kernel: Kernel) -> dict[str, object]:
    count = max(0, run.whole_tiles + run.partials - run.workers) if kernel.DYNAMIC else 0
    return {"counter": Workspace(8, "tickets") if count else None, "count": count}


def _reduction(args: dict[str, object], run: Partition, cluster: int, kernel: Kernel) -> Launch:
    rounds = ceil_div(run.splits, kernel.REDUCE_LOADS)
    # Any more, and a block would discard lines that its neighbour has yet to read.
    team_log2 = min(4, (rounds - 1).bit_length())
    threads = (run.split_tiles * cluster * kernel.REDUCE_ITEMS) << team_log2
    blocks = ceil_div(threads, kernel.REDUCE_THREADS)
    args = args | {"team_log2": team_log2}
    return Launch("reduce", blocks, kernel.REDUCE_THREADS, args, dependent=True)
