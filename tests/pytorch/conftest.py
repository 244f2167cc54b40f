"""Lets the CPU take the GPU's path through `harness.torch`, up to the launch itself."""

from functools import partial
from operator import attrgetter
from types import SimpleNamespace

import pytest

from harness.ops import fused, grouped_matmul, linear, matmul, moe, moe_backward
from harness.ops.arrays.argument import Argument
from harness.spec.operands import Operand


@pytest.fixture
def builds(monkeypatch):
    """What `prebuild` was asked for, with each weight as its shape."""
    asked = []

    def prebuild(weight, *rest, batch_invariant=False):
        asked.append((tuple(weight.shape), *rest, *["invariant"] * batch_invariant))

    monkeypatch.setattr(linear, "prebuild", prebuild)
    return asked


@pytest.fixture
def problems(launches):
    """The same calls, as `Problem`s."""
    return launches.problems


class _Keys(list):
    def __init__(self):
        self.problems = []

    def note(self, problem):
        self.append(problem.key)
        self.problems.append(problem)


@pytest.fixture
def launches(monkeypatch, builds, no_product_is_too_short):
    """The tuning key of each call that passes the launcher's own checks. ATen then computes it."""
    import fused_on_cpu
    import kernels_on_cpu
    import quantised

    from harness.torch import eager, inductor
    from harness.torch.builds import WAITING

    keys = _Keys()

    def run(parse, transposed, arrays, options):
        arguments = {
            Operand(i): Argument.of("x", (t.shape, t.stride(), t.dtype, 0), t.data_ptr() % 256)
            for i, t in enumerate(arrays)
            if t is not None
        }
        keys.note(parse(arguments, options).problem)
        x, weight, out, _, bias = (t if t is None else t.detach() for t in arrays)
        return eager.aten_gemm(transposed, x, weight, bias, out)

    for owner, name, parse, transposed in (
        (eager, "LINEAR", partial(linear.parse, True), True),
        (eager, "MATMUL", partial(linear.parse, False), False),
        (inductor, "OPERATION", matmul.parse, False),
    ):
        monkeypatch.setattr(owner, name, SimpleNamespace(run=partial(run, parse, transposed)))

    def run_several(operation, arrays, options, stream=None):
        problem, out = kernels_on_cpu.run(operation, arrays, options)
        keys.note(problem)
        return out

    for module in (matmul, grouped_matmul, moe, moe_backward):
        monkeypatch.setattr(module.OPERATION, "run", partial(run_several, module.OPERATION))

    def run_fused(operation, arrays, options):
        problem, out = fused_on_cpu.run(operation, arrays, options)
        keys.append(problem.key)
        return out

    for operation in fused_on_cpu.OPERATIONS:
        monkeypatch.setattr(operation, "run", partial(run_fused, operation))
    monkeypatch.setattr(fused, "prebuild", lambda *arguments, **named: None)
    monkeypatch.setattr("harness.ops.quantize.quantize", quantised.quantize)
    monkeypatch.setattr(eager, "is_on_gpu", attrgetter("is_cpu"))
    monkeypatch.setattr(inductor, "_DEVICE", "cpu")
    WAITING.clear()
    return keys
