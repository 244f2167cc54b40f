#!/usr/bin/env python3
"""Records the machine code and the plans of the cases in fingerprint_cases.txt. Needs no GPU.

A change that leaves them alone has not changed what those cases compute, or how fast.
"""

import argparse
import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # the package need not be installed

from harness.compiler import nvrtc  # noqa: E402
from harness.compiler.build import in_parallel  # noqa: E402
from harness.compiler.cubin import Cubin  # noqa: E402
from harness.lab.timing.sources import FINGERPRINT  # noqa: E402
from harness.spec.aspects.aspect import Aspect  # noqa: E402
from harness.spec.aspects.batch import Batch  # noqa: E402
from harness.spec.aspects.block_scales import BlockScales, row_scales  # noqa: E402
from harness.spec.aspects.depth_groups import DepthGroups  # noqa: E402
from harness.spec.aspects.experts import ExpertGradients, Experts  # noqa: E402
from harness.spec.aspects.packed_weights import MXFP4_PACKING, PackedWeights, Packing  # noqa: E402
from harness.spec.aspects.row_groups import RowGroups  # noqa: E402
from harness.spec.aspects.shared_input import SharedInput  # noqa: E402
from harness.spec.device import H100  # noqa: E402
from harness.spec.dtypes import FP32, INT32, dtype_named  # noqa: E402
from harness.spec.errors import HarnessError, Unsupported  # noqa: E402
from harness.spec.formats import Numerics  # noqa: E402
from harness.spec.matrix import Matrix  # noqa: E402
from harness.spec.operands import Operand, Workspace  # noqa: E402
from harness.spec.problem import Problem  # noqa: E402
from harness.spec.program import Address, Step  # noqa: E402
from harness.stage import Stage, checked_steps  # noqa: E402
from harness.storage.files import write_atomically  # noqa: E402

CASES = Path(__file__).with_name("fingerprint_cases.txt")
# Few tiles, ragged tiles, several launches and a deep K. Aligned alike, to share a kernel.
SHAPES = [(16, 4096, 4096), (1008, 2064, 528), (8192, 8192, 16384), (128, 128, 65536)]

ASPECTS: dict[str, Aspect] = {
    "batch": Batch((2, 3)),
    "along_m": RowGroups(8),
    "along_k": DepthGroups(8),
    "experts": Experts(8, 2),
    "blocks": BlockScales(),
    "int4": PackedWeights(),
    "int4_zeros": PackedWeights(Packing(group=32, has_zeros=True)),
    "mxfp4": PackedWeights(MXFP4_PACKING),
}


def _gathered(problem: Problem) -> Problem:
    along_k = {"gathered": Operand.A} if isinstance(problem.grouping, DepthGroups) else {}
    sources: dict[str, Any] = {"sources": Matrix.dense(1, problem.m, INT32), **along_k}
    return problem.replace(grouping=replace(problem.grouping, **sources))


def _backward(problem: Problem) -> Problem:
    gradients = ExpertGradients(**vars(problem.grouping), grad_out=problem.a)
    return problem.replace(grouping=gradients, preactivation=problem.d)


CHANGES: dict[str, Callable[[Problem], Problem]] = {
    "gathered": _gathered,
    "backward": _backward,
    "tf32": lambda p: p.replace(numerics=Numerics(tf32=True)),
    "interleaved": lambda p: p.replace(up=None, interleaved=True),
    "saved": lambda p: p.replace(preactivation=Matrix.dense(p.m, p.weights * p.n, p.dtype)),
    "through_gelu": lambda p: p.replace(sums=p.d, forward_activation="gelu_erf"),
    "through_gate": lambda p: p.replace(
        sums=p.d, up_sums=p.d, grad_up=p.d, forward_activation="silu"
    ),
    "shared": lambda p: p.replace(grouping=SharedInput(*2 * (p.b, p.d, p.bias))),
    "quantised": lambda p: p.replace(scale_d=row_scales(p.d)),
    "transposed": lambda p: p.replace(quantisation=PackedWeights(is_transposed=True)),
}


class Case(NamedTuple):
    stage: Stage
    words: list[str]  # the problem, less its shape

    @staticmethod
    def parse(line: str) -> "Case":
        kernel, _, problem = line.partition(":")
        folder, *settings = kernel.split()
        knobs = {name: int(value) for name, value in (s.split("=") for s in settings)}
        return Case(Stage(ROOT / folder, knobs), problem.split())

    def problems(self) -> list[Problem]:
        ordinary = (problem_of(self.stage.op, shape, self.words) for shape in SHAPES)
        return [problem.with_aspects(*self.stage.aspects) for problem in ordinary]


def problem_of(op: str, shape: Sequence[int], words: Sequence[str]) -> Problem:
    """The top of fingerprint_cases.txt explains the words."""
    dtype, epilogue, *options = words
    ungated = epilogue.removeprefix("gated").removeprefix("_")
    problem = Problem.dense(op, shape, dtype, ungated).with_aspects(
        *(ASPECTS[x] for x in options if x in ASPECTS)
    )
    if epilogue.startswith("gated"):
        problem = problem.replace(up=problem.b)
    for word, change in CHANGES.items():
        problem = change(problem) if word in options else problem
    m, n = problem.m, problem.n
    lengths = {Operand.SCALE_A: m, Operand.SCALE_B: n}
    for name, _, forms in (option.partition("=") for option in options if "=" in option):
        operand = Operand[name.upper()]
        absent = problem.d if operand == Operand.C else Matrix.dense(1, 1, FP32)
        matrix = problem.operands.get(operand, absent)
        for form in forms.split(","):
            matrix = _in_form(matrix, form, lengths.get(operand, 1))
        problem = problem.with_operands({operand: matrix})
    alpha, beta = 0.5 if "alpha" in options else 1.0, 0.25 if problem.c else 0.0
    return problem.replace(alpha=alpha, beta=beta, fast_accum="fast" in options)


def _in_form(matrix: Matrix, form: str, length: int) -> Matrix:
    rows, cols, dtype = matrix.rows, matrix.cols, matrix.dtype
    match form:
        case "dense":
            return Matrix.dense(rows, cols, dtype)
        case "transposed":
            return Matrix.dense(cols, rows, dtype).T
        case "odd":
            return Matrix.strided(rows, cols, dtype, cols + 1)
        case "each":
            return Matrix.dense(1, length, dtype)
    return Matrix.dense(rows, cols, dtype_named(form))


def fingerprint_of(line: str) -> str:
    """Such as `gemm:1f0c52aa reduce:77e0b1c4 plan:09d3e6f1`."""
    case = Case.parse(line)
    problems, plan = case.problems(), case.stage.load_plan()
    kernel = case.stage.build(problems[0], H100)
    cubin = Cubin(kernel.cubin)
    plans: list[object] = []
    for problem in problems:
        try:
            steps = checked_steps(plan, problem, kernel, H100)
            plans.append([_launched(step, problem, cubin) for step in steps])
        except Unsupported:
            plans.append("declined")
    parts = {entry: cubin.machine_code(entry) for entry in sorted(kernel.entries)}
    parts["plan"] = json.dumps(plans).encode()
    return " ".join(
        f"{name}:{hashlib.sha256(part).hexdigest()[:8]}" for name, part in parts.items()
    )


def _launched(step: Step, problem: Problem, cubin: Cubin) -> object:
    """What the driver is given, however the plan spelt it and the kernel grouped it."""
    launch, places = step.launch, cubin.parameter_places(step.launch.entry)
    block, addresses = bytearray(sum(places[-1])), []
    for position, offset, value in step.fields:
        start = places[position][0] + offset
        if not isinstance(value, Address):
            block[start : start + len(value)] = value
        elif isinstance(value.memory, Workspace) or value.memory in problem.operands:  # not null
            addresses.append((start, _described(value)))
    geometry = (launch.grid, launch.threads, launch.shared_bytes, launch.cluster, launch.dependent)
    return launch.entry, list(map(int, geometry)), block.hex(), sorted(addresses)


def _described(address: Address) -> str:
    memory, tiling = address.memory, address.tiling
    size = memory.bytes if isinstance(memory, Workspace) else ""
    boxes = tiling and (tiling.dtype.name, *astuple(tiling)[1:])
    return f"{memory.name} {size} {address.offset} {boxes}"


def listed_cases(words: Sequence[str] = ()) -> list[str]:
    lines = (line.strip() for line in CASES.read_text().splitlines())
    return [x for x in lines if x and not x.startswith("#") and all(word in x for word in words)]


def differences(recorded: dict[str, str], found: dict[str, str]) -> list[str]:
    lines = []
    for case, now in found.items():
        changed = set(now.split()) ^ set(recorded.get(case, "").split())
        names = ", ".join(sorted({part.partition(":")[0] for part in changed}))
        if changed:
            lines.append(f"{case}\n    {f'differs in {names}' if case in recorded else 'is new'}")
    return lines


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--check", action="store_true", help="list what differs, and write nothing")
    parser.add_argument("words", nargs="*", help="take only the cases that hold all of these")
    options = parser.parse_args(arguments)
    version = ".".join(map(str, nvrtc.version()))
    stored = json.loads(FINGERPRINT.read_bytes()) if FINGERPRINT.exists() else {"cases": {}}
    if (options.check or options.words) and stored.get("nvrtc") != version:
        parser.error(f"no fingerprint of NVRTC {version} is recorded: run `make fingerprint` first")
    if not (cases := listed_cases(options.words)):
        parser.error(f"no line of {CASES.name} holds {' and '.join(options.words)}")
    found = {}
    for case, result in zip(cases, in_parallel(fingerprint_of, cases), strict=True):
        if isinstance(result, HarnessError):
            print(f"error: {case}\n{result}", file=sys.stderr)
            return result.exit_status
        found[case] = result
    changes = differences(stored["cases"], found)
    print(
        *changes, f"{len(changes)} of {len(cases)} cases differ from {FINGERPRINT.name}", sep="\n"
    )
    if options.check:
        if changes:
            print("If that is meant, run `make fingerprint`, and then `make gpu-test` on an H100.")
        return int(bool(changes))
    every = stored["cases"] | found
    kept = {case: every[case] for case in listed_cases() if case in every}
    text = json.dumps({"format": 1, "nvrtc": version, "cases": kept}, indent=0)
    write_atomically(FINGERPRINT, f"{text}\n".encode())
    return 0


if __name__ == "__main__":
    sys.exit(main())
