"""A grouped kernel that holds a tile back, and stores it an element at a time."""

from dataclasses import replace

import pytest

from harness.kernels.grouped.family import Grouped
from harness.spec import Problem, RowGroups
from harness.spec.aspects.batch import Batch
from tools.pipelines import Production
from tools.random_gemms.variants import with_few_sms


@pytest.mark.parametrize(
    ("grouping", "epilogue", "config"),
    [
        (RowGroups(5), "bias_silu", Grouped(128, 128, 2, cluster_m=2)),
        (Batch((2, 2)), "bias_relu", Grouped(128, 192, 2, cluster_m=2)),
    ],
    ids=["along M", "batched"],
)
def test_each_tile_goes_to_its_own_columns(grouping, epilogue, config, launcher, fault_of):
    dense = Problem.dense("gemm", (136, 584, 72), "fp16", epilogue).with_aspects(grouping)
    problem = dense.replace(d=replace(dense.d, row_stride=1, col_stride=dense.m))
    assert fault_of(launcher(Production(config, with_few_sms), problem), problem) is None
