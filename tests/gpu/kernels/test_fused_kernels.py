"""The fused epilogues and shared inputs give every output within the emulator's bounds."""

import pytest
from fused_problems import CASES

from harness.emulator import seeded_inputs
from harness.emulator.verdict.reference import references
from harness.gpu.launcher import Launcher
from harness.gpu.memory import Buffer
from harness.lab.check.guarded import Guarded
from harness.ops.custom.steps import custom_steps
from harness.spec.dtypes import numpy_dtype_named
from harness.spec.operands import address_list


@pytest.mark.parametrize("name", CASES)
def test_it_is_right(name, device, kernels):
    (problem, config), stream = CASES[name], kernels.stream
    inputs = seeded_inputs(problem)
    arrays = {operand: Guarded(matrix, stream) for operand, matrix in problem.operands.items()}
    for operand, values in inputs.items():
        arrays[operand].upload(values)
    run = Launcher(custom_steps(problem, config, device.spec), device)
    workspace = Buffer(run.workspace_bytes)
    run(address_list({o: x.address for o, x in arrays.items()}, workspace.address), stream.handle)
    for operand, right in references(problem, inputs).items():
        got = arrays[operand].download().view(numpy_dtype_named("bfloat16"))
        assert not right.wrong(got).any(), operand.name
