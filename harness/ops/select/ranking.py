"""Ranks every family's configurations by their predicted time."""

from collections.abc import Hashable, Sequence
from itertools import chain, islice, zip_longest

import numpy as np

from harness.kernels.families import families_for, family_of
from harness.kernels.family import Column, Columns, Config
from harness.spec import DeviceSpec, Problem
from harness.spec.ranges import top_of_range

_LIKELIEST, _TRUSTED, _IN_EVERY_FORM = 20, 3, 4


def best_config(problem: Problem, device: DeviceSpec) -> Config:
    """For the whole range of M that the problem is in."""
    configs, times = costed(problem, device, top_of_range(problem.m))
    return configs[int(np.argmin(times))]


def predicted(problem: Problem, configs: Sequence[Config], device: DeviceSpec) -> list[float]:
    return [float(family_of(c).cost(problem, Columns([c]), device, problem.m)[0]) for c in configs]


def is_candidate(config: Config, problem: Problem, device: DeviceSpec) -> bool:
    """Whether a search could have found it, at some M."""
    family = family_of(config)
    return not family.declines(problem, device) and family.offers(problem, config, device)


def shortlist(problem: Problem, device: DeviceSpec) -> list[Config]:
    """What is worth timing: the likeliest configurations, then other forms of the first few."""
    forms = [family_of(c).tunings(problem, c, device) for c in likeliest(problem, device)]
    others = islice(filter(None, (own[1:] for own in forms)), _IN_EVERY_FORM)
    return [*(own[0] for own in forms), *chain.from_iterable(others)]


def likeliest(problem: Problem, device: DeviceSpec) -> list[Config]:
    """By the costs, and in case they err, by how well the SMs are filled."""
    opinions = (
        _leaders(*costed(problem, device, problem.m, sms_only)) for sms_only in (False, True)
    )
    in_turn = filter(None, chain.from_iterable(zip_longest(*opinions)))
    return list(dict.fromkeys(in_turn))[:_LIKELIEST]


def costed(
    problem: Problem, device: DeviceSpec, m: Column, sms_only: bool = False
) -> tuple[list[Config], Column]:
    offers = [(family, family.configs(problem)) for family in families_for(problem, device)]
    times = [family.cost(problem, own, device, m, sms_only) for family, own in offers]
    if problem.numerics.batch_invariant:
        times = [np.where(own.cuts_k, np.inf, x) for (_, own), x in zip(offers, times, strict=True)]
    return [*chain.from_iterable(own.configs for _, own in offers)], np.hstack(times)


def _leaders(configs: Sequence[Config], times: Column) -> list[Config]:
    """The few best, then the best of each kind."""
    chosen: list[Config] = []
    kinds: set[Hashable] = set()
    for index in np.argsort(times, kind="stable"):
        if len(chosen) == _LIKELIEST or times[index] > 1.25 * times.min():
            break
        kind = family_of(configs[index]).kind(configs[index])
        if len(chosen) < _TRUSTED or kind not in kinds:
            chosen.append(configs[index])
            kinds.add(kind)
    return chosen
