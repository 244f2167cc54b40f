"""How the lab takes grouped and quantised problems, with the host's memory for the GPU's."""

from itertools import count

import numpy as np
import pytest

from harness.cli.main import main
from harness.lab.check import guarded
from harness.lab.check.kernels import ERASED
from harness.lab.timing.provider import Case
from harness.report.formats.markup import page_markdown
from harness.report.pages.ladder import ladder_page
from harness.report.render import write_reports
from harness.spec import (
    BlockScales,
    Problem,
    RowGroups,
    Unsupported,
)
from harness.spec.device import H100
from harness.spec.dtypes import FP32
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.stage import find_stage
from harness.storage.results import OK, ORDINARY_PRODUCT, Machine, Results

GROUPED = Problem.gemm(300, 24, 16, "bf16").with_aspects(RowGroups(5))
SCALED = Problem.gemm(5, 200, 144, "e4m3").with_aspects(BlockScales())


@pytest.fixture
def memory(monkeypatch):
    """Every buffer that the lab makes."""
    made, addresses = [], count(1 << 40, 1 << 40)

    class Buffer:
        def __init__(self, size):
            self.size, self.address, self.data = size, next(addresses), b""
            made.append(self)

        def fill(self, byte, stream):
            self.data = bytes([byte]) * self.size

        def write(self, data, stream):
            assert len(data) == self.size
            self.data = data

        def read(self, stream):
            return self.data

    monkeypatch.setattr(guarded, "Buffer", Buffer)
    return made


def test_an_upload_leaves_the_padding_erased(memory):
    array = guarded.Guarded(Matrix.strided(2, 3, FP32, 5, offset=4), None)
    array.upload(np.zeros((2, 3)))
    assert array.buffer.data.count(ERASED) == array.buffer.size - 24


def test_a_kernel_is_never_given_a_kind_that_it_would_misread():
    for provider in (find_stage("10"), find_stage("13")):
        for problem in (GROUPED, SCALED):
            with pytest.raises(Unsupported, match=str(problem.aspects[0])):
                provider.steps(problem, H100)
    with pytest.raises(Unsupported, match="takes a product in 8 groups, and not one of two"):
        find_stage("11").steps(GROUPED.without_aspects(), H100)


def test_the_baseline_is_the_ordinary_product_of_that_shape():
    assert SCALED.without_aspects() == Problem.gemm(5, 200, 144, "e4m3")
    assert GROUPED.without_aspects() == Problem.gemm(300, 24, 16, "bf16")
    assert GROUPED.without_aspects().key != GROUPED.key


def test_a_report_says_what_its_baselines_ran(tmp_path):
    row = Case(GROUPED, []).row(find_stage("11"), OK)
    row.microseconds, row.vs_cublas, row.vs_tuned, row.baseline = 2, 1, 1, ORDINARY_PRODUCT
    results = Results(Machine(), [row], "ladder")
    text = page_markdown(ladder_page(results))
    assert "(in 5 groups)" in text and f"Both baselines run {ORDINARY_PRODUCT}." in text
    assert tmp_path / "ladder_roofline.png" in write_reports(results, tmp_path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RowGroups(0), "at least one group"),
        (lambda: GROUPED.with_aspects(RowGroups(2)), "only an ungated GEMM"),
    ],
)
def test_an_impossible_problem_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("command", "status", "printed"),
    [
        ("run stage 12 --emulate --dtype bf16", 2, "use e4m3 or e5m2"),
        ("run stage 13 --emulate --dtype e4m3", 2, "use fp16 or bf16"),
        ("profile stage 11 --emulate", 0, "depends on the groups' sizes"),
        ("profile stage 13 --emulate", 0, "with int4 weights, counted on the CPU"),
        ("ladder --emulate --stages 13 matmul --out out", 0, "take no product with int4"),
        ("ladder --emulate --stages 05 12", 2, "different kinds of product: run each"),
    ],
)
def test_a_command_takes_the_stages_own_kind(
    command, status, printed, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == status
    assert printed in "".join(capsys.readouterr())
