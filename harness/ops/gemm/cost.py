"""Predicts the time of every configuration on a problem, from its sizes alone."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np

from harness.ops.gemm.config import SHARED_RING_KIB, Config, Traits, all_configs
from harness.spec.device import DeviceSpec
from harness.spec.problem import Problem

C = dict(clock=1700., ingest=56., l2=9e6, dram=2.95e6, fixed=2.2, lat=1.0, store=4e6, reduce=2.5, part=2.5e6, dsm=0.8, tile=0.15, mis=1.25)


class Table:
    def __init__(self, configs: Any, traits: Traits) -> None:
        self.configs = configs
        for f in fields(Config)[1:]:
            setattr(self, f.name, np.array([getattr(c, f.name) for c in configs], float))
        self.skinny = np.array([c.kernel == "skinny" for c in configs])


@cache
def _table(traits: Traits) -> Table:
    return Table(all_configs(traits), traits)


def ranked(problem: Problem, device: DeviceSpec) -> list[tuple[float, Config]]:
    tr = Traits.of(problem); t: Any = _table(tr); cd = lambda a, b: np.ceil(a / b)
    m, n, k = problem.m, problem.n * (2 if problem.up else 1), problem.k
    tm = np.where(t.swapped, t.block_n, t.block_m); tn = np.where(t.swapped, t.block_m, t.block_n)
    sh = t.cluster_m * t.cluster_n
    tiles = cd(m, tm * t.cluster_m) * cd(n, tn * t.cluster_n); steps = np.ceil(k * problem.dtype.size / 128)
    W = np.array(device.resident_clusters)[(sh * t.splits - 1).astype(int)]
    W = np.where((t.ring_kib == SHARED_RING_KIB) & (t.splits > 2), 132 // t.splits, W)
    cut = np.where(t.schedule > 0, tiles % W, 0); c1 = np.maximum(cut, 1)
    share = np.maximum(np.where(t.schedule == 1, cd(steps, W // c1), cd(cut * steps, W)), 4) * (cut > 0)
    waves = cd(tiles - cut, W); path = waves * cd(steps, t.splits) + share
    la = np.where(tr.a_column_major, cd(tm, 64) * 64, tm); lb = np.where(tr.b_column_major, cd(tn, 64) * 64, tn)
    mis = C["mis"] if min(problem.a.alignment, problem.b.alignment) < 64 else 1
    mma = cd(t.block_m, 64) * np.maximum(2 * t.block_n, 64 + t.block_n) / C["clock"]
    ing = (la + lb) * 128 / C["ingest"] / C["clock"] * mis ** np.where(sh > 1, .5, 1)
    slots = np.minimum((t.ring_kib - ~t.skinny * 8 * t.consumers) * 8 // (la + lb), 32)
    step = (mma**12 + ing**12 + (C["lat"] / (slots - 1)) ** 12 + 0.1**12) ** (1 / 12) * (1 + 0.01 * (sh == 1))
    dram = (problem.a.size + n * k) * problem.dtype.size / C["dram"]
    main = ((path * step + waves * np.where(t.skinny, 2, C["tile"])) ** 8 + dram**8) ** (1 / 8)
    active = np.minimum(tiles, W) * sh
    parts = np.where(t.schedule == 1, cut * cd(steps, np.maximum(share, 1)), (W + cut) * (cut > 0)) * sh * np.minimum(tm, m) * tn * 4
    time = C["fixed"] + main + np.minimum(tm, m) * tn * 2 / 35e3 / np.where(t.skinny, t.splits ** .5 / 2, 1) + (cut > 0) * C["reduce"] + parts / C["part"] + (t.splits > 1) * C["dsm"] - .3 * (t.ring_kib == SHARED_RING_KIB)
    bad = (steps < t.splits) | ((t.schedule > 0) & ((cut == 0) | (share >= steps)))
    return [(float(time[i]), t.configs[i]) for i in np.argsort(time, kind="stable")[:600] if not bad[i]]


def best_config(problem: Problem, device: DeviceSpec) -> tuple[float, Config]:
    return ranked(problem, device)[0]


def shortlist(problem: Problem, device: DeviceSpec) -> list[Config]:
    return [c for _, c in ranked(problem, device)[:6]]


def predicted(problem: Problem, config: Config, device: DeviceSpec) -> float:
    return 1.0


def waves(problem: Problem, config: Config, device: DeviceSpec) -> float:
    return 1.0
