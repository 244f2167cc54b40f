"""The epilogues that read a matrix, the saved sums, and products that share a launch."""

import pytest
from fused_problems import CASES

from harness.emulator import SMALL_H100, emulate
from harness.ops.custom.steps import custom_steps


@pytest.mark.parametrize("name", CASES)
def test_it_is_right(name):
    problem, config = CASES[name]
    result = emulate(custom_steps(problem, config, SMALL_H100), problem)
    assert not result.findings, result.findings[0]
