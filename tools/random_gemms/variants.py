"""A variant is one draw of all that a kernel is compiled for. Its problems differ only in size."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from random import Random

import numpy as np

from harness.kernels.experts.family import ExpertLayer
from harness.kernels.families import FAMILIES, families_for, family_of
from harness.kernels.family import Config
from harness.kernels.gemm.mainloop.operands import gemm_defines
from harness.kernels.persistent.family import Persistent
from harness.kernels.repacking import after_repacking
from harness.spec import BlockScales, DeviceSpec, Problem
from harness.spec.aspects.experts import Experts
from harness.spec.aspects.packed_weights import DEPTH, PackedWeights
from harness.spec.device import H100
from tools.random_gemms.dense import extent
from tools.random_gemms.kinds import KINDS, Sizes

_TURNS = zip_longest(*([name] * kind.share for name, kind in KINDS.items()))
LAP = [name for turn in _TURNS for name in turn if name]  # the kinds that the variants take in turn
_STEP_BYTES = 128  # of a row, in one step along K
_DEEP_BYTES = 24 * _STEP_BYTES  # from which the persistent kernel is built with dynamic tiles
_OUTPUTS, _INPUTS = 45_000, 110_000  # elements of a small problem, at most
_LARGE = 40  # times as many
_PORTABLE_EVERY, _ATTEMPTS = 23, 40


def with_few_sms(device: DeviceSpec) -> DeviceSpec:
    """So that small problems still take several waves."""
    return replace(device, sms=6, resident_clusters=(6, 3, 2, 1, 1, 1, 1, 1))


@dataclass(frozen=True)
class Variant:
    seed: int
    number: int

    @property
    def kind(self) -> str:
        return LAP[self.number % len(LAP)]

    @property
    def is_large(self) -> bool:
        return self._lap % 4 == 1

    @property
    def prefers_the_checker(self) -> bool:
        """The float64 reference is slow, and does not allow for the short fp8 sums of a layer's
        second product, whose factors are never whole numbers."""
        return self.is_large or self.kind == "moe, block-scaled"

    def planned_for(self, device: DeviceSpec) -> DeviceSpec:
        is_whole = self._draw("SMs").random() < (0.7 if self.is_large else 0.25)
        return device if is_whole else with_few_sms(device)

    @cached_property
    def config(self) -> Config:
        return self._config("first")

    @cached_property
    def other_config(self) -> Config:
        """For a batch-invariant problem's first rows, whose bits must not change."""
        return self._config("other")

    def problem(self, index: int) -> Problem:
        """Of a size that needs no other kernel, if one is soon found."""
        draw, family = self._draw(f"problem {index}"), family_of(self.config)
        for attempt in range(2 * _ATTEMPTS):
            aligned = after_repacking(problem := self.at(self._sizes(draw)))
            is_same = attempt >= _ATTEMPTS or _compiled_for(aligned) == self._defines
            if is_same and family.offers(aligned, self.config, H100):
                return problem
        raise AssertionError(f"{self.config} takes no problem like {problem.key}")

    @property
    def _lap(self) -> int:
        return self.number // len(LAP)

    def _draw(self, purpose: str) -> Random:
        return Random(f"{self.seed} {self.number} {purpose}")

    def at(self, sizes: Sizes) -> Problem:
        """N keeps its remainder by 16, on which the way of storing depends."""
        draw = self._draw("kind")
        remainder = draw.choice([0, 0, 8, draw.randrange(16)])
        n = sizes.n // 16 * 16 + remainder
        return KINDS[self.kind].build(draw, sizes._replace(n=n if n > 1 else n + 16))

    @cached_property
    def _typical(self) -> Problem:
        """At sizes that a model might have, and ready for the multiply."""
        draw = self._draw("typical")
        sizes = Sizes(16 * extent(draw, 512) + 1, 256 + extent(draw, 8192), 4096, 8)
        return after_repacking(self.at(sizes))

    @cached_property
    def _defines(self) -> dict[str, str]:
        return _compiled_for(self._typical)

    def _config(self, purpose: str) -> Config:
        """A third are the cost model's choice in their family, and the rest any that can run."""
        draw, problem = self._draw(f"{purpose} configuration"), self._typical
        family, portable = draw.choice(families_for(problem, H100)), FAMILIES["portable"]
        # It sums in another order than the tensor cores do.
        may_be_portable = not (problem.numerics.batch_invariant or portable.declines(problem, H100))
        if may_be_portable and self.number % _PORTABLE_EVERY == 0:
            family = portable
        if isinstance(problem.grouping, Experts):
            forms = family.tunings(problem, ExpertLayer(), H100)
            firsts, seconds = [x.first for x in forms], [x.second for x in forms]
            return ExpertLayer(*(draw.choice([*filter(None, x)] or x) for x in (firsts, seconds)))
        of = family.configs(problem)
        can_run = np.isfinite(family.cost(problem, of, self.planned_for(H100), problem.m))
        if problem.numerics.batch_invariant:
            can_run &= of.cuts_k == 0
        usable = np.flatnonzero(can_run)
        best = usable[family.cost(problem, of, H100, problem.m)[usable].argmin()]
        config = of.configs[best if draw.random() < 1 / 3 else draw.choice(usable.tolist())]
        if type(config) is Persistent and not problem.numerics.batch_invariant:
            return replace(config, zigzag=draw.randrange(2))
        return config

    @cached_property
    def _depths(self) -> range:
        """Each split of K needs a step, and all lie on one side of `_DEEP_BYTES`."""
        problem, size = self._typical, self._typical.dtype.size
        if self._lap % 8 == 1 and not isinstance(problem.grouping, Experts):
            return range(_DEEP_BYTES // size, 3 * _DEEP_BYTES // size)
        is_by_128 = isinstance(problem.quantisation, PackedWeights | BlockScales)
        step = DEPTH if is_by_128 else _STEP_BYTES // size
        least = max(getattr(self.config, "splits", 1) - 1, 0) * step + 1
        return range(least, min(least + 14 * step, _DEEP_BYTES // size - 8))

    def _sizes(self, draw: Random) -> Sizes:
        """Drawing all three again favours a short K, so half of the problems keep their first."""
        room, depths = (_LARGE if self.is_large else 1) / KINDS[self.kind].effort, self._depths
        keeps_k, k = draw.random() < 0.5, 0
        while True:
            if not (k and keeps_k):
                k = min(depths.start - 1 + extent(draw, len(depths)), depths[-1])
            rows = int(room * _INPUTS / (k - depths.start / 2))  # of A and B together
            most = min(3000 if self.is_large else 600, rows if keeps_k else _INPUTS)
            m, n = extent(draw, most), extent(draw, most)
            if m * n <= room * _OUTPUTS and m + n <= rows:
                return Sizes(m, n, k, draw.randint(2, 6))


def _compiled_for(problem: Problem) -> dict[str, str]:
    return problem.defines if isinstance(problem.grouping, Experts) else gemm_defines(problem)


def shares(seed: int, variants: int, count: int) -> list[int]:
    """How many of `count` problems each variant takes. A slow one takes a twentieth as many."""
    slow = (Variant(seed, number).prefers_the_checker for number in range(variants))
    weights = np.cumsum([1 if is_slow else 20 for is_slow in slow])
    return np.diff(weights * count // weights[-1], prepend=0).tolist()
