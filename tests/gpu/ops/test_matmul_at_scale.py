"""The public `matmul` on thousands of random problems, and on one very large one."""

import random

import pytest
from random_problems import BACKENDS, KINDS, problems_of_one_kind

import harness
from harness.gpu.stream import Event
from harness.lab.baselines.torch_peer import tensor_at
from harness.lab.check.bound import Inputs
from harness.lab.check.checker import Checker
from harness.spec import BIAS, SCALE_A, SCALE_B, UP, A, B, C, D, Problem
from harness.spec.errors import HarnessError
from harness.spec.operands import Operand

KINDS_A_TEST = 5


class PublicCall:
    """A `Runnable` that goes through the front door, on tensors over the checker's memory."""

    workspace_bytes = 0  # it takes its own

    def __init__(self, torch, problem, backend):
        self._torch, self._problem, self._backend = torch, problem, backend

    def __call__(self, addresses, stream):
        problem = self._problem
        x = {o: tensor_at(self._torch, m, addresses[o]) for o, m in problem.operands.items()}
        options = {"activation": problem.activation, "backend": self._backend, "stream": stream}
        if problem.up:
            harness.gated_matmul(x[A], x[B], x[UP], out=x[D], **options)
            return
        harness.matmul(
            x[A], x[B].T, out=x[D], bias=x.get(BIAS), c=x.get(C),
            alpha=problem.alpha, beta=problem.beta, fast_accum=problem.fast_accum,
            scale_a=x[SCALE_A].T if SCALE_A in x else None, scale_b=x.get(SCALE_B),
            scale_out=x.get(Operand.SCALE_OUT), **options,
        )  # fmt: skip


@pytest.mark.parametrize("first", range(0, KINDS, KINDS_A_TEST))
def test_random_problems_through_matmul(torch, device, fault_of, first):
    faults = []
    for seed in range(first, first + KINDS_A_TEST):
        problems = problems_of_one_kind(seed, len(BACKENDS), device.spec)
        backends = random.Random(seed).sample(BACKENDS, len(BACKENDS))
        if problems[0].dtype.size == 4:  # our kernels refuse fp32
            backends = [name.replace("custom", "auto") for name in backends]
        for problem, backend in zip(problems, backends, strict=True):
            try:
                fault = fault_of(PublicCall(torch, problem, backend), problem)
            except HarnessError as error:
                fault = repr(error)
            faults += [f"{backend}: {problem.key}: {fault}"] if fault else []
    assert not faults, "\n".join(faults)


@pytest.mark.exclusive
def test_32768_cubed_costs_in_proportion(torch, kernels, record_property):
    def cost(size, calls):
        """Milliseconds and extra bytes a call. Both sizes run as long, so at the same clock."""
        problem, stream = Problem.gemm(size, size, size, "bf16"), kernels.stream
        checker, run = Checker(problem, kernels), PublicCall(torch, problem, "custom")
        torch.cuda.reset_peak_memory_stats()
        before, start, end = torch.cuda.memory_allocated(), Event(), Event()
        for integers in (True, False):
            checker.load(Inputs(1, integers))
            assert checker.check(run).fault is None
        run(checker.addresses(), stream.handle)  # so that the host is ahead, and the card warm
        start.record(stream)
        for _ in range(calls):
            run(checker.addresses(), stream.handle)
        end.record(stream)
        milliseconds = end.microseconds_since(start) / calls / 1e3
        return milliseconds, torch.cuda.max_memory_allocated() - before

    (small_ms, small_bytes), (large_ms, large_bytes) = cost(16384, 24), cost(32768, 3)
    record_property(
        "measured",
        f"{large_ms:.1f} ms and {large_bytes / 2**20:.0f} MiB extra, against {small_ms:.1f} ms "
        f"and {small_bytes / 2**20:.0f} MiB at 16384 cubed",
    )
    assert large_ms <= 1.25 * 8 * small_ms
    assert max(small_bytes, large_bytes) <= 65 << 20  # the workspace's limit, at any size
