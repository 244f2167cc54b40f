"""An accelerated model under DDP, `fully_shard` and tensor parallelism, on two CPU processes."""

import pytest

pytest.importorskip("torch", reason="needs the torch extra")

from parallel_cases import CASES
from two_ranks import failures_on


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    return failures_on("cpu", tmp_path_factory.mktemp("ranks"), seconds=300)


@pytest.mark.parametrize("case", CASES)
def test_on_two_ranks(case, failures):
    assert not failures[case], failures[case]
