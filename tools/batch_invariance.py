"""Times the batch-invariant mode against the default one, on the suite's decode and prefill groups.

Both are untuned and spaced, and each is checked first. It needs an H100.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Any

from harness.gpu.device import Device, current_device
from harness.gpu.launcher import Launcher
from harness.lab.check.checker import Checker
from harness.lab.check.kernels import lab_kernels
from harness.lab.timing.buffers import RotatingBuffers
from harness.lab.timing.comparison import Ratio
from harness.lab.timing.machine import describe_machine
from harness.lab.timing.timer import Timer
from harness.lab.tuning.bench import SUITE, UNTUNED
from harness.spec import Problem
from harness.spec.program import Step
from harness.storage.regime import Regime
from harness.storage.shapes import read_shapes
from tools.docs.batch_invariance import FILE, NAME

COMMAND = "python -m tools.batch_invariance"
GROUPS, ROUNDS = ("decode", "prefill"), 11


def in_each_mode(problem: Problem) -> dict[str, Problem]:
    numerics = replace(problem.numerics, batch_invariant=True)
    return {"default": problem, "invariant": problem.replace(numerics=numerics)}


def measure(problem: Problem, plans: dict[Problem, list[Step]], device: Device) -> dict[str, Any]:
    kernels, modes = lab_kernels(device), in_each_mode(problem)
    runs = {mode: Launcher(plans[own], device) for mode, own in modes.items()}
    for mode, verdict in Checker(problem, kernels).check_afresh(runs, lambda _: None, lambda: None):
        if verdict.fault:
            sys.exit(f"{problem}: the {mode} mode is wrong: {verdict.fault}")
    timer = Timer(runs, RotatingBuffers(problem, kernels), kernels, regime=Regime.SPACED)
    samples = timer.run(ROUNDS)
    return {
        "shape": problem.shape,
        "speed": Ratio.of(samples["invariant"], samples["default"]).median,
        "microseconds": {mode: median(samples[mode]) for mode in modes},
        "route": {mode: UNTUNED.details(own, device.spec)["route"] for mode, own in modes.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("reports"), help=f"the folder for {NAME}")
    folder, device = parser.parse_args().out, current_device()
    folder.mkdir(parents=True, exist_ok=True)
    shapes = [shape for shape in read_shapes(SUITE).shapes if shape.group in GROUPS]
    problems = [own for shape in shapes for own in in_each_mode(shape.problem).values()]
    with ThreadPoolExecutor() as pool:  # NVRTC releases the GIL
        steps = pool.map(lambda problem: UNTUNED.steps(problem, device.spec), problems)
    plans, rows = dict(zip(problems, steps, strict=True)), []
    for shape in shapes:
        rows.append(row := {"group": shape.group} | measure(shape.problem, plans, device))
        print(f"{row['shape']}: {row['speed']:.3f} of the default mode's speed", flush=True)
    machine = replace(describe_machine(device, Regime.SPACED), command=COMMAND)
    FILE.save(folder / NAME, {"machine": asdict(machine), "rows": rows})


if __name__ == "__main__":
    main()
