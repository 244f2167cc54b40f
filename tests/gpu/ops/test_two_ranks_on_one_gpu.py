"""DDP, `fully_shard` and tensor parallelism. NCCL refuses two ranks on one GPU, so gloo serves."""

import pytest

pytest.importorskip("torch", reason="needs the torch extra")

from parallel_cases import ON_ANY_DEVICE
from two_ranks import failures_on


def test_each_parallelism_reaches_our_kernels(tmp_path):
    """One test, so that xdist starts the pair only once."""
    failures = failures_on("cuda", tmp_path, seconds=90)
    failed = [f"{case}: {failures[case]}" for case in ON_ANY_DEVICE if failures[case]]
    assert not failed, "\n".join(failed)
