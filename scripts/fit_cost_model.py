#!/usr/bin/env python3
"""Refits the cost model after a change to the production kernels.

`measure FILE` times each shortlist on seeded random problems (an H100, about a second each).
`fit FILE...` rewrites harness/ops/gemm/constants.py from those times (no GPU; needs SciPy).
"""

import argparse
import math
import pickle
import random
import re
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # the package need not be installed

from harness.ops.gemm.config import Config  # noqa: E402
from harness.ops.gemm.constants import FITTED, Constants  # noqa: E402
from harness.ops.gemm.model import Columns, microseconds  # noqa: E402
from harness.spec.device import H100  # noqa: E402
from harness.spec.matrix import Matrix  # noqa: E402
from harness.spec.problem import Problem  # noqa: E402

Timed = tuple[Problem, dict[Config, float]]


def random_problem(seed: int) -> Problem:
    draw = random.Random(seed)
    grain = draw.choice([8, 64, 64, 128, 256])

    def extent(least: int, most: int, step: int = grain) -> int:
        return step * max(1, round(math.exp(draw.uniform(math.log(least), math.log(most))) / step))

    while True:
        m = extent(1, 256, 1) if draw.random() < 0.25 else extent(128, 16384)
        problem = Problem.gemm(m, extent(256, 24000), extent(128, 24000), "bf16")
        if problem.b.size > 2e5 and problem.flops < 5e11:
            break
    if draw.random() < 0.2 and m % 8 == 0:
        problem = replace(problem, a=Matrix.dense(problem.k, m, problem.dtype).T)
    if draw.random() < 0.3:
        problem = replace(problem, b=Matrix.dense(problem.k, problem.n, problem.dtype).T)
    return problem


def measure(problems: list[Problem], path: Path) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from harness.gpu.device import current_device
    from harness.gpu.launcher import Launcher
    from harness.lab.check.kernels import lab_kernels
    from harness.lab.rotation import Rotation
    from harness.lab.timing import Race
    from harness.lab.tune import start_compiling

    device, timed = current_device(), list[Timed]()
    kernels = lab_kernels(device)
    with ThreadPoolExecutor(12) as pool:
        compiling = [start_compiling(problem, device, pool) for problem in problems]
        for problem, plans in zip(problems, compiling, strict=True):
            runs = {config: Launcher(plan.result(), device) for config, plan in plans.items()}
            samples = Race(runs, Rotation(problem, kernels), kernels).run(rounds=1)
            timed.append((problem, {config: median(times) for config, times in samples.items()}))
            path.write_bytes(pickle.dumps(timed))


def fit(timed: list[Timed]) -> Constants:
    from scipy.optimize import least_squares

    cases = [(p, Columns(list(times)), np.array(list(times.values()))) for p, times in timed]
    start = np.log(FITTED)

    def errors(logs: np.ndarray) -> np.ndarray:
        constants, found = Constants(*np.exp(logs)), [0.02 * (logs - start)]
        for problem, columns, times in cases:
            error = np.log(microseconds(problem, columns, H100, constants) / times)
            # The order within a problem matters more than its absolute time.
            found.append(error - 0.6 * error.mean())
        return np.concatenate(found)

    solution = least_squares(errors, start, loss="soft_l1", f_scale=0.03, max_nfev=15)
    constants = Constants(*(float(f"{value:.3g}") for value in np.exp(solution.x)))
    picks = [t[np.argmin(microseconds(p, c, H100, constants))] / t.min() for p, c, t in cases]
    print(
        f"its pick takes {np.exp(np.log(picks).mean()):.3f} times the best; worst {max(picks):.2f}"
    )
    return constants


def write(constants: Constants) -> None:
    path = ROOT / "harness" / "ops" / "gemm" / "constants.py"
    text = path.read_text()
    for name, value in constants._asdict().items():
        text = re.sub(rf"(?m)^(    {name}: float = )\S+", rf"\g<1>{value}", text)
    path.write_text(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["measure", "fit"])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--problems", type=int, default=150)
    arguments = parser.parse_args()
    if arguments.what == "measure":
        measure([random_problem(seed) for seed in range(arguments.problems)], arguments.files[0])
    else:
        write(fit([case for file in arguments.files for case in pickle.loads(file.read_bytes())]))
