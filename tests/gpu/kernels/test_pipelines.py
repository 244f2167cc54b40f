"""Races, which show only over many runs, on short K or with other work on the GPU.

These are stricter than the repeats of `check`, which must pass any right kernel of a user's: here
the inputs are not integers, the bits must repeat, and no time limit cuts the runs short.
"""

import numpy as np
import pytest

from harness.gpu.memory import Buffer
from harness.gpu.stream import Graph, Stream
from harness.lab.check.bound import Inputs
from harness.lab.check.checker import Checker
from harness.spec import A, B, D, Problem
from harness.spec.operands import address_list
from harness.stage import every_stage
from tools.pipelines import CONFIGS, Production

STAGES = [stage for stage in every_stage() if stage.needs_hopper]
pipelined = pytest.mark.parametrize(
    "provider", [*STAGES, *map(Production, CONFIGS)], ids=lambda provider: provider.name
)


def problem_for(provider, *shape):
    has_aspects = getattr(provider, "aspects", ())
    return provider.problems[0].dense_at(shape) if has_aspects else Problem.gemm(*shape)


def right_checksum(checker, run, kernels, workspace):
    """The checksum of an output that the checker has passed."""
    run(checker.addresses(workspace.address), kernels.stream.handle)
    checksum = kernels.checksum(checker.arrays[D].buffer)
    assert checker.judge_output().fault is None
    return checksum


@pipelined
def test_bits_repeat_while_another_stream_is_busy(provider, kernels, launcher):
    problem = problem_for(provider, 4096, 4096, 1024)
    ours, theirs, other_stream = Checker(problem, kernels), Checker(problem, kernels), Stream()
    ours.load(Inputs(1))
    theirs.load(Inputs(2))
    run = launcher(provider, problem)
    workspace, other_workspace = Buffer(run.workspace_bytes), Buffer(run.workspace_bytes)
    expected = right_checksum(ours, run, kernels, workspace)
    for _ in range(200):
        ours.arrays[D].buffer.fill(0xFF, kernels.stream)
        run(theirs.addresses(other_workspace.address), other_stream.handle)
        run(ours.addresses(workspace.address), kernels.stream.handle)
        run(theirs.addresses(other_workspace.address), other_stream.handle)
        assert kernels.checksum(ours.arrays[D].buffer) == expected
    other_stream.synchronize()
    assert theirs.judge_output().fault is None


@pipelined
def test_short_k_with_alternating_inputs(provider, kernels, launcher):
    problem = problem_for(provider, 8192, 8192, 64)
    run, checkers = launcher(provider, problem), [Checker(problem, kernels) for _ in range(2)]
    workspace, output, expected = Buffer(run.workspace_bytes), checkers[0].arrays[D], []
    for seed, checker in enumerate(checkers):
        checker.arrays[D] = output  # before `load`, which notes where D is
        checker.load(Inputs(seed))
        expected.append(right_checksum(checker, run, kernels, workspace))
    assert expected[0] != expected[1]
    for turn in range(300):
        run(checkers[turn % 2].addresses(workspace.address), kernels.stream.handle)
        assert kernels.checksum(output.buffer) == expected[turn % 2]


@pytest.mark.parametrize(
    "provider",
    [*(stage for stage in STAGES if not stage.aspects), *map(Production, CONFIGS)],
    ids=lambda provider: provider.name,
)
@pytest.mark.parametrize("in_graph", [False, True])
def test_a_chain_reads_the_output_before_it(provider, in_graph, kernels, launcher):
    """One operand is a permutation, so the right result is exact and never overflows."""
    size, random, stream = 1024, np.random.default_rng(0), kernels.stream
    values, order = (
        random.standard_normal((size, size)).astype(np.float16),
        random.permutation(size),
    )
    run = launcher(provider, Problem.gemm(size, size, size))
    permutation, workspace = Buffer(values.nbytes), Buffer(run.workspace_bytes)
    permutation.write(np.eye(size, dtype=np.float16)[order].tobytes(), stream)
    buffers = [Buffer(values.nbytes), Buffer(values.nbytes)]
    buffers[0].write(values.tobytes(), stream)

    def chain():
        for link in range(20):
            chained, other = (A, B) if link % 3 else (B, A)
            places = {chained: buffers[link % 2].address, other: permutation.address}
            places[D] = buffers[1 - link % 2].address
            run(address_list(places, workspace.address), stream.handle)

    if in_graph:
        graph = Graph(stream, chain)
        graph.replay()
    else:
        kernels.pause(5_000_000)  # so that all are queued before the first one runs
        chain()
    for link in range(20):
        values = values[:, order] if link % 3 else values.T[order]
    assert np.array_equal(np.frombuffer(buffers[0].read(stream), np.float16), values.ravel())
