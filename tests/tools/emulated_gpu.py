"""Stand-ins for the GPU of `tools.random_gemms`. Workers import them, so they are no test's own."""

import os

import numpy as np

from harness.emulator import emulate
from harness.emulator.verdict.product import outputs_of
from harness.spec import D
from harness.spec.device import H100
from tools.random_gemms.variants import with_few_sms


class Emulated:
    spec = with_few_sms(H100)

    def start(self, steps, problem, arena):
        after = arena.before.copy()
        inputs = {
            operand: arena.elements(after, operand)[..., : matrix.rows, :]
            for operand, matrix in problem.operands.items()
            if operand not in outputs_of(problem)
        }
        emulation = emulate(steps, problem, inputs, device=self.spec)
        assert not emulation.findings, emulation.findings
        for operand, values in emulation.outputs.items():
            arena.elements(after, operand)[..., : values.shape[-2], :] = values
        self.spoil(arena.elements(after, D))
        return lambda: after

    def spoil(self, d):
        pass


class OneWrongElement(Emulated):
    def spoil(self, d):
        d[-1, -1] = 2 * d[-1, -1].astype(np.float32) + 1


class Dying:
    @property
    def spec(self):
        os._exit(1)
