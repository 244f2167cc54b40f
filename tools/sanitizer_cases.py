"""What `tools.sanitize` launches: every lesson, every helper kernel, and every kind of GEMM."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from harness.kernels.conversions import after_converting, quantising
from harness.kernels.families import family_of
from harness.kernels.repacking import after_repacking
from harness.lab.timing.provider import Provider
from harness.spec import C, Problem, ceil_div
from harness.spec.aspects.block_scales import BLOCK
from harness.spec.device import H100
from harness.spec.dtypes import BF16, E4M3, FP32
from harness.spec.epilogue.operation import is_in_vectors
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand
from harness.spec.problem import OPS
from harness.stage import KERNELS, Stage, all_stages, every_stage
from tools.pipelines import CONFIGS, Production
from tools.random_gemms.kinds import Sizes
from tools.random_gemms.variants import LAP, Variant, with_few_sms

_M, _N = 137, 267
_LAPPING_DEPTH = 4224  # only a slot that is filled again can be overwritten too soon


class Case(NamedTuple):
    kind: str
    provider: Provider
    problem: Problem


def cases() -> list[Case]:
    return [*_lessons(), *_helpers(), *_pipelines(), *_of_every_kind()]


def _padded(problem: Problem) -> Problem:
    return problem.replace(**{name: getattr(problem, name).aligned_copy() for name in "abd"})


def _lessons() -> Iterator[Case]:
    dense = Problem.gemm(_M, _N, 203)
    ragged = dense.replace(**{x: replace(getattr(dense, x), row_stride=272) for x in "abd"})
    for stage in all_stages():
        yield Case("lesson", stage, ragged)
        depth = 328 if stage.needs_hopper else 75  # 328 laps a ring
        yield Case("lesson", stage, Problem.gemm(_M, _N, depth))
    for stage in every_stage():
        for own in stage.problems[:1]:
            yield Case("lesson", stage, _padded(own.dense_at((_M, _N, 603))))


def _helpers() -> Iterator[Case]:
    for k, epilogue in ((0, "bias_relu"), (8, "bias_gelu"), (8, "gated_silu")):
        problem = Problem.dense("gemm", (_M, _N, k), "bf16", epilogue)
        yield Case("epilogue", Stage(KERNELS / "epilogue"), problem)
    for op in OPS[1:]:
        for dtype in ("fp16", "fp32"):
            for stage in all_stages(op):
                yield Case(op, stage, _padded(Problem.dense(op, (_M, _N), dtype)))
            for shape in ((_M, _N), (_M + 1, _N - 1)):
                yield Case(op, all_stages(op)[-1], Problem.dense(op, shape, dtype))
    for rows in (_M, ceil_div(_M, BLOCK)):
        scales = Matrix.dense(rows, ceil_div(_N, BLOCK), FP32)
        problem = quantising(Matrix.dense(_M, _N, BF16), Matrix.dense(_M, _N, E4M3), scales)
        yield Case("quantize", Stage(KERNELS / "quantize"), problem)


def _pipelines() -> Iterator[Case]:
    for config in CONFIGS:
        problem = Problem.dense("gemm", (_M, _N, 1003), "bf16", "bias_gelu")
        yield Case("pipeline", Production(config), problem)
    deep = Problem.gemm(3 * _M, 256, 1544, "bf16")  # so its few blocks draw their tiles
    yield Case("pipeline", Production(CONFIGS[0], with_few_sms), deep)


def _of_every_kind() -> Iterator[Case]:
    """The first of the random variants to take each path."""
    seen = set()
    for variant in (Variant(0, number) for number in range(8 * len(LAP))):
        if not variant.is_large and (path := _path(variant)) not in seen:
            seen.add(path)
            provider = Production(variant.config, with_few_sms)
            yield Case(variant.kind, provider, min(map(variant.problem, range(24)), key=_distance))
            deep = variant.at(Sizes(_M, _N, _LAPPING_DEPTH, 3))
            if family_of(variant.config).offers(after_repacking(deep), variant.config, H100):
                yield Case(variant.kind, provider, deep)


def _path(variant: Variant) -> Hashable:
    problem, config = variant.problem(0), variant.config
    tiles = (problem.operands.get(operand) for operand in (C, Operand.SUMS))
    fetches = any(is_in_vectors(matrix) for matrix in tiles if matrix)
    is_gated = bool(problem.up) or Operand.GRAD_UP in problem.operands
    converts, is_skinny = after_converting(problem) != problem, bool(getattr(config, "splits", 0))
    return variant.kind, config.kernel, is_skinny, converts, is_gated, fetches


def _distance(problem: Problem) -> float:
    """From a shape that has several tiles and steps, and is small enough for racecheck."""
    return math.hypot(*map(math.log, (problem.m / _M, problem.n / _N, problem.k / 400)))
