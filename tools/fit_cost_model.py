#!/usr/bin/env python3
"""Refits the cost model after a change to the production kernels.

`measure FILE` times the likeliest configurations on seeded random problems (an H100, 3 minutes).
`fit FILE...` rewrites kernels/gemm/cost_constants.py from those times (no GPU; needs SciPy).
"""

import argparse
import math
import os
import pickle
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # the package need not be installed

from harness.kernels.families import FAMILIES  # noqa: E402
from harness.kernels.family import Columns, Config  # noqa: E402
from harness.kernels.gemm.cost_constants import FITTED, Constants  # noqa: E402
from harness.kernels.gemm.family import TileFamily  # noqa: E402
from harness.ops.custom.steps import custom_steps  # noqa: E402
from harness.ops.select.ranking import likeliest  # noqa: E402
from harness.spec.arithmetic import round_up  # noqa: E402
from harness.spec.ceilings import least_microseconds  # noqa: E402
from harness.spec.device import H100  # noqa: E402
from harness.spec.matrix import Matrix  # noqa: E402
from harness.spec.problem import Problem  # noqa: E402
from harness.storage.files import write_atomically  # noqa: E402

# Only likely configurations are timed, so a free fit would go wild on the rest.
# The energy terms would soak up every other error, and then mislead on problems bound by DRAM.
_INERTIA = np.array([6 if name.startswith("energy") else 0.03 for name in Constants._fields])
_FAVOURITES, _OTHER_MODELS = 10, 14
_FITTED_FAMILIES = [family for family in FAMILIES.values() if isinstance(family, TileFamily)]
Groups = dict[TileFamily[Any], Columns[Any]]
Timed = tuple[Problem, dict[Config, float], float]  # ours, and cuBLAS's first pick


def random_problem(seed: int) -> Problem:
    """Mostly plain bf16, as the model has few constants for the rest."""
    draw = random.Random(seed)
    grain = draw.choice([8, 64, 64, 128, 256])

    def extent(least: int, most: int, step: int = grain) -> int:
        return step * max(1, round(math.exp(draw.uniform(math.log(least), math.log(most))) / step))

    while True:
        m = extent(1, 256, draw.choice([1, 8])) if draw.random() < 0.4 else extent(128, 16384)
        n, k = extent(256, 32000), extent(128, 24000)
        if seed % 12 == 0:
            m, n, k = extent(64, 1024), extent(64, 1024), extent(8192, 65536)
        problem = Problem.gemm(m, n, k, "bf16")
        if problem.flops < 4e11:
            break
    if seed % 12 == 1:
        return Problem.gemm(m, n, round_up(k, 16), "e4m3")
    if seed % 12 == 2:
        return Problem.dense("gemm", (m, n, k), "bf16", draw.choice(["bias", "bias_gelu"]))
    if draw.random() < 0.35 and m % 8 == 0:
        problem = problem.replace(a=Matrix.dense(k, m, problem.dtype).T)
    if draw.random() < 0.35:
        problem = problem.replace(b=Matrix.dense(k, n, problem.dtype).T)
    return problem


def worth_timing(problem: Problem) -> list[Config]:
    """The model's favourites, and those of models that err in other ways. A fit to the favourites
    alone would never learn of a good configuration that it underrates."""
    draw = np.random.default_rng([problem.m, problem.n, problem.k])
    groups = {family: family.configs(problem) for family in _FITTED_FAMILIES}
    every = [config for group in groups.values() for config in group.configs]
    chosen = dict.fromkeys(likeliest(problem, H100)[:_FAVOURITES])
    for _ in range(_OTHER_MODELS):
        constants = Constants(*FITTED * draw.lognormal(0, 0.4, len(FITTED)))
        times = microseconds(problem, groups, constants) * draw.lognormal(0, 0.02, len(every))
        chosen[next(c for i in np.argsort(times) if (c := every[i]) not in chosen)] = None
    return list(chosen)


def measure(problems: list[Problem], path: Path) -> None:
    from harness.gpu.device import current_device
    from harness.gpu.launcher import Launcher, Runnable
    from harness.lab.check.kernels import lab_kernels
    from harness.lab.timing.buffers import RotatingBuffers
    from harness.lab.timing.timer import SAMPLE_US, Timer
    from harness.ops.vendor.offers import offers
    from harness.storage.regime import Regime

    device, timed = current_device(), list[Timed]()
    kernels = lab_kernels(device)
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) - 2)) as pool:
        compiling = [
            {c: pool.submit(custom_steps, p, c, device.spec) for c in worth_timing(p)}
            for p in problems
        ]
        for problem, plans in zip(problems, compiling, strict=True):
            runs: dict[Config | None, Runnable] = {
                config: Launcher(plan.result(), device) for config, plan in plans.items()
            }
            runs[None] = offers(problem, device, exact=False)[0].run
            # Short problems draw too little power for the length of a sample to matter.
            sample_us = float(np.clip(30 * least_microseconds(problem), SAMPLE_US / 4, SAMPLE_US))
            buffers = RotatingBuffers(problem, kernels)
            timer = Timer(runs, buffers, kernels, regime=Regime.SPACED, sample_us=sample_us)
            samples = timer.run(rounds=1)
            ours = {config: times[0] for config, times in samples.items() if config}
            timed.append((problem, ours, samples[None][0]))
            write_atomically(path, pickle.dumps(timed))


def by_family(times: dict[Config, float]) -> tuple[Groups, np.ndarray]:
    """The configurations of each family that these constants describe, and their times."""
    groups = {
        family: Columns(own)
        for family in _FITTED_FAMILIES
        if (own := [config for config in times if isinstance(config, family.config_type)])
    }
    return groups, np.array([times[c] for group in groups.values() for c in group.configs])


def microseconds(problem: Problem, groups: Groups, constants: Constants) -> np.ndarray:
    return np.concatenate(
        [
            f.microseconds(problem, of, f.work(problem, of, H100, problem.m), constants)
            for f, of in groups.items()
        ]
    )


def fit(timed: list[Timed]) -> Constants:
    from scipy.optimize import least_squares

    cases = [(problem, *by_family(times)) for problem, times, _ in timed]
    start = np.log(FITTED)

    def errors(logs: np.ndarray) -> np.ndarray:
        constants, found = Constants(*np.exp(logs)), [_INERTIA * (logs - start)]
        for problem, columns, times in cases:
            error = np.log(microseconds(problem, columns, constants) / times)
            # The order within a problem matters more than its absolute time.
            weights = (times.min() / times) ** 3
            level = 0.7 * np.average(error, weights=weights)
            # A slow configuration matters only if the model takes it for a fast one.
            found.append((error - level) * np.where(error < 0, 1, weights))
        return np.concatenate(found)

    solution = least_squares(errors, start, loss="soft_l1", f_scale=0.03, max_nfev=15)
    constants = Constants(*(float(f"{value:.3g}") for value in np.exp(solution.x)))
    picks = [t[np.argmin(microseconds(p, c, constants))] / t.min() for p, c, t in cases]
    print(
        f"its pick takes {np.exp(np.log(picks).mean()):.3f} times the best; worst {max(picks):.2f}"
    )
    return constants


def write(constants: Constants) -> None:
    path = ROOT / "harness" / "kernels" / "gemm" / "cost_constants.py"
    text = path.read_text()
    for name, value in constants._asdict().items():
        text = re.sub(rf"(?m)^(    {name}: float = )\S+", rf"\g<1>{value}", text)
    path.write_text(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["measure", "fit"])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--problems", type=int, default=228)
    arguments = parser.parse_args()
    if arguments.what == "measure":
        measure([random_problem(seed) for seed in range(arguments.problems)], arguments.files[0])
    else:
        write(fit([case for file in arguments.files for case in pickle.loads(file.read_bytes())]))
