"""Spares a new batch size a compile, where a kernel that is already built will do."""

from collections.abc import Callable

from harness.kernels.families import family_of
from harness.kernels.family import Config
from harness.ops.select.ranking import best_config, predicted
from harness.spec import DeviceSpec, Problem

# Our configuration for an untuned problem, and its regret: its time over the best one's.
Pick = Callable[[Problem, DeviceSpec], tuple[Config, float]]

_TOLERANCE = 1.06
_MOST_WEIGHTS = 1024  # remembered at once
_USED: dict[tuple[object, ...], list[Config]] = {}


def ideal(problem: Problem, device: DeviceSpec) -> tuple[Config, float]:
    return best_config(problem, device), 1


def already_built(problem: Problem, device: DeviceSpec) -> tuple[Config, float]:
    """With no regret, or the backend would depend on what ran before."""
    return built_or(best_config(problem, device), problem, device), 1


def built_or(best: Config, problem: Problem, device: DeviceSpec) -> Config:
    """`best`, or a configuration that was used on the same N and K and is about as fast.

    Only one that sums in the same order, so the bits never depend on what ran before.
    """
    if len(_USED) > _MOST_WEIGHTS:
        _USED.clear()
    kind = *map(type, problem.aspects), len(problem.d.batch), *problem.defines.values()
    used = _USED.setdefault((problem.n, problem.k, *kind), [])
    if best in used:
        return best
    order = family_of(best).sum_order(problem, best)
    alike = [config for config in used if family_of(config).sum_order(problem, config) == order]
    if alike:
        least, *times = predicted(problem, [best, *alike], device)
        if min(times) <= _TOLERANCE * least:
            return alike[times.index(min(times))]
    used.append(best)
    return best
