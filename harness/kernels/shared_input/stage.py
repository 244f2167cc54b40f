from dataclasses import replace
from itertools import accumulate
from typing import Any

from harness.kernels.gemm.dependent_launch import dependent_launch
from harness.kernels.gemm.epilogue.arguments import epilogue_arguments
from harness.kernels.gemm.mainloop.operands import gemm_defines, operand_arguments
from harness.kernels.gemm.scheduler.partition import Partition
from harness.kernels.gemm.scheduler.tile_grid import group_rows
from harness.kernels.shared_input.products import joined, rounds_for
from harness.spec import BIAS, B, D, DeviceSpec, Kernel, Launch, Problem, TensorMap, ceil_div
from harness.spec.aspects.shared_input import PLACES

NEEDS_HOPPER = True
EXTRA_DEFINES = gemm_defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    cluster = kernel.CLUSTER_M * kernel.CLUSTER_N * max(kernel.SPLITS, 1)
    height, width = kernel.CLUSTER_M * kernel.TILE_M, kernel.CLUSTER_N * kernel.TILE_N
    products, down = problem.side_by_side, ceil_div(problem.m, height)
    steps, across = ceil_div(problem.k, kernel.BLOCK_K), [ceil_div(x.n, width) for x in products]
    tiles = [down * own for own in across]
    rounds = 1 if kernel.SPLITS else int(rounds_for(tiles, device.clusters_that_fit(cluster)))
    workers = [ceil_div(own, rounds) for own in tiles]
    ends = [cluster * end for end in accumulate(workers)]
    # All go down A at one pace, so that they find it in L2.
    rows = group_rows(down, sum(workers), width / height)
    args: dict[str, Any] = {}
    for slot, ordinal in enumerate(("first", "second", "third")):
        index = min(slot, len(products) - 1)  # no block reads a spare one
        places, product = PLACES[index], products[index]
        of_operands: dict[str, Any] = operand_arguments(product, kernel)
        maps = {name: of_operands[name] for name in ("b", "b_edge")}
        maps["d"] = TensorMap(D, (16, 64), swizzle=128) if kernel.TMA_STORES else None
        args[f"{ordinal}_maps"] = {
            name: replace(x, operand=places[x.operand]) if x and slot == index else None
            for name, x in maps.items()
        }
        args[ordinal] = {
            "partition": Partition(tiles[index], steps, workers[index], tiles[index], steps),
            "grid": {"down": down, "across": across[index], "group_rows": rows, "first": 0},
            "epilogue": _moved(epilogue_arguments(product), places),
        }
    args |= {name: of_operands[name] for name in ("a", "a_edge", "arrays")}
    args["second_start"], args["third_start"] = [*ends, ends[-1]][:2]
    args["overlap"] = dependent_launch(joined(problem), kernel, ends[-1], max(kernel.SPLITS, 1))
    return [
        Launch("shared_input", ends[-1], kernel.THREADS, args, kernel.SHARED_BYTES, cluster, True)
    ]


def _moved(argument: Any, places: Any) -> Any:
    if isinstance(argument, dict):
        return {name: _moved(member, places) for name, member in argument.items()}
    return places[argument] if any(argument is own for own in (B, D, BIAS)) else argument
