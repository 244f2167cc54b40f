"""The lab's own GPU code for batches, groups and expert layers. None of our GEMMs runs."""

import pytest
from grouped_results import result_of

from harness.spec import D, Problem, RowGroups
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.experts import Experts
from harness.spec.matrix import Axis


def product(aspect, shape, dtype="bf16", epilogue="none"):
    return Problem.dense("gemm", shape, dtype, epilogue).with_aspects(aspect)


BATCH = product(Batch((5,)), (40, 24, 72), epilogue="bias")
PROBLEMS = [
    BATCH,
    product(RowGroups(5, top_k=2), (70, 24, 40), epilogue="bias_silu"),
    product(DepthGroups(4), (16, 24, 200)),
    product(Experts(6, 3), (12, 256, 192), epilogue="silu"),
    product(Experts(4, 2, alternates=True), (9, 72, 40), epilogue="bias").replace(limit=7.0),
]


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_the_checker_passes_numpys_result_and_fails_a_wrong_one(problem, kernels):
    from harness.lab.check.bound import Inputs
    from harness.lab.check.checker import Checker

    checker = Checker(problem, kernels)
    for inputs in (Inputs(1), Inputs(2, integers=True)):
        checker.load(inputs)
        arrays = {operand: array.download() for operand, array in checker.arrays.items()}
        checker.arrays[D].upload(result_of(problem, arrays))
        assert checker.judge_output().fault is None
        checker.arrays[D].upload(result_of(problem, arrays, "drops 16 of K"))
        assert "elements are wrong" in checker.judge_output().fault


@pytest.mark.parametrize(
    "problem",
    [
        BATCH.replace(b=BATCH.b.along(Axis(5, 0)), bias=BATCH.bias.stacked(5)),
        product(Batch((3,)), (197, 197, 64), "fp16"),
        product(Batch((70001,)), (8, 24, 16)),
    ],
    ids=str,
)
def test_cublaslt_computes_a_batch(problem, device, fault_of):
    from harness.ops.vendor.offers import offers

    (offer,) = offers(problem, device)
    assert fault_of(offer.run, problem) is None


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_pytorch_is_right_when_it_is_replayed_as_a_graph(problem, kernels, torch):
    from harness.gpu.stream import Graph
    from harness.lab.baselines.torch_peer import TorchPeer
    from harness.lab.check.bound import Inputs
    from harness.lab.check.checker import Checker
    from harness.lab.check.kernels import ERASED

    checker, peer, stream = Checker(problem, kernels), TorchPeer(problem, True), kernels.stream
    checker.load(Inputs(1, for_peer=True))
    peer.start(checker.addresses(), stream.handle)
    graph = Graph(stream, lambda: peer(checker.addresses(), stream.handle))
    checker.load(Inputs(2, for_peer=True))
    checker.arrays[D].buffer.fill(ERASED, stream)
    graph.replay()
    assert checker.judge_output().fault is None
