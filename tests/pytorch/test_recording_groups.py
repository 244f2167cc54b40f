"""`record` on batched and grouped products, and on expert layers."""

import re
from collections import Counter

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from twin_calls import CALLS, E, H, I, T, ends, integers, step  # noqa: E402

from harness.storage.shapes import read_shapes  # noqa: E402
from harness.torch import grouped_matmul, matmul, record  # noqa: E402


def keys_in(path):
    return {shape.problem.key: shape.calls for shape in read_shapes(path).shapes}


@pytest.mark.parametrize("name", [x for x in CALLS if not re.search("moe|oss|in fp32", x)])
def test_recorded_keys_are_those_looked_up(name, tmp_path, launches):
    function, inputs = CALLS[name]()
    with record(tmp_path / "shapes.csv"):
        got = step(function, inputs)
    assert not launches
    torch.testing.assert_close(got, step(function, inputs), rtol=0.02, atol=0.02)
    assert keys_in(tmp_path / "shapes.csv") == Counter(launches)


@pytest.mark.parametrize("name", ["moe", "gpt-oss"])
def test_an_expert_layer_is_one_row(name, tmp_path, launches):
    function, inputs = CALLS[name]()
    warning = pytest.warns(UserWarning, match="1 backward of an expert layer")
    with warning, record(tmp_path / "shapes.csv"):
        step(function, inputs)
        with torch.inference_mode():
            function(*inputs)
    assert not launches
    with torch.no_grad():
        function(*inputs)
    assert keys_in(tmp_path / "shapes.csv") == {launches[0]: 2}


def test_our_kernels_can_take_a_recorded_layers_backward_pass(tmp_path, launches):
    function, inputs = CALLS["gpt-oss"]()
    with record(tmp_path / "shapes.csv"):
        out = function(*inputs)
    grad, trained = torch.ones_like(out), [x for x in inputs if x.requires_grad]
    got, want = (torch.autograd.grad(y, trained, grad) for y in (out, function(*inputs)))
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_pytorchs_own_products_are_listed_as_ours_would_be(tmp_path, launches):
    a, b, bias = (x.detach() for x in CALLS["batched"](bias=(E, 1))[1])
    rows, wide, offsets = a[0], integers(T, I).detach(), ends(T)
    with record(tmp_path / "shapes.csv"):
        a @ b, torch.baddbmm(bias, a, b), torch.nn.functional.grouped_mm(a, b)
        torch.nn.functional.grouped_mm(rows, b, offs=offsets)
        torch.nn.functional.grouped_mm(rows.T, wide, offs=offsets)
    matmul(a, b), matmul(a, b, bias), matmul(a, b)
    grouped_matmul(rows, b, offsets), grouped_matmul(rows.T, wide, offsets)
    assert keys_in(tmp_path / "shapes.csv") == Counter(launches)


def test_baddbmm_keeps_its_factors_and_its_addend(tmp_path):
    a, b, c = integers(E, T, H), integers(E, H, I), integers(E, T, I)
    with record(tmp_path / "shapes.csv"):
        torch.baddbmm(c, a, b, beta=0, alpha=0.5), torch.baddbmm(c[0], a, b)
    problems = [shape.problem for shape in read_shapes(tmp_path / "shapes.csv").shapes]
    assert {(x.alpha, x.beta, x.c and x.c.size) for x in problems} == {
        (0.5, 0, None),
        (1, 1, T * I),
    }


def test_groups_along_n_are_counted_and_left_out(tmp_path):
    a, b = integers(2, T, H), integers(H, 16, transposed=True)
    with pytest.warns(UserWarning, match="1 grouped along N"), record(tmp_path / "shapes.csv"):
        torch.nn.functional.grouped_mm(a, b, offs=torch.tensor([8, 16], dtype=torch.int32))
