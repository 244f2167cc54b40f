"""`harness.matmul` with leading dimensions."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from calls import (  # noqa: E402
    BF16,
    E4M3,
    E5M2,
    FP16,
    FP32,
    Call,
    captured,
    compile_calls,
    integers,
    powers_of_two,
    surrounded,
)

BATCH, M, N, K = 5, 136, 200, 144  # no tile divides them


def plain(batch=BATCH, m=M, n=N, k=K, dtype=BF16, **options):
    a, b = integers(batch, m, k, dtype=dtype), integers(batch, n, k, dtype=dtype)
    return Call("matmul", a, b.mT, **options)


def heads(rows, width):
    """`[batch, head, row, width]`, as attention views its projections."""
    return integers(2, rows, 3, width).transpose(1, 2)


def in_place(**options):
    c = integers(BATCH, M, N)
    return plain(c=c, out=c, beta=1, **options)


def with_activation(activation):
    return plain(bias=integers(N), alpha=1 / 16, activation=activation)


def fp8(**options):
    a, b = integers(BATCH, M, K, dtype=E4M3), integers(BATCH, N, K, dtype=E5M2)
    return Call("matmul", a, b.mT, **options)


def broadcast_among_nans():
    a, b = (surrounded(integers(*shape))[0] for shape in ((5, 40, 72), (1, 72, 24)))
    return Call("matmul", a, b)


def on_any_backend(backend):
    return {
        f"{backend}: plain": partial(plain, backend=backend),
        f"{backend}: a bias": lambda: plain(bias=integers(N), activation="relu", backend=backend),
        f"{backend}: one A": lambda: Call(
            "matmul", integers(M, K), integers(BATCH, N, K).mT, backend=backend
        ),
    }


CASES = {
    **on_any_backend("custom"),
    **on_any_backend("cublas"),
    **on_any_backend("auto"),
    "70,001 batches": partial(plain, 70_001, 8, 24, 16),
    "70,001 batches, auto": partial(plain, 70_001, 8, 24, 16, backend="auto"),
    "several waves of large tiles": partial(plain, 24, 1000, 1032, 520),
    "one row each": partial(plain, 64, 1, 512, 128),
    "fp16": partial(plain, dtype=FP16),
    "column-major A, row-major B": lambda: Call(
        "matmul", integers(BATCH, K, M).mT, integers(BATCH, K, N)
    ),
    "one B, among NaNs": broadcast_among_nans,
    "one B, under more rows": lambda: Call("matmul", integers(2, 3, M, K), integers(N, K).T),
    "each broadcasts along another axis": lambda: Call(
        "matmul", integers(2, 1, M, K), integers(3, N, K).mT
    ),
    "per-head views": lambda: Call("matmul", heads(M, 64), heads(N, 64).mT),
    "per-head output": lambda: Call("matmul", integers(2, 3, M, N), heads(N, 64), out=heads(M, 64)),
    "four axes that do not merge": lambda: Call(
        "matmul", integers(2, 1, 3, 1, 9, 16), integers(2, 1, 2, 16, 8)
    ),
    **{name: partial(with_activation, name) for name in ("silu", "gelu", "gelu_erf")},
    "an fp32 bias for each batch": lambda: plain(bias=integers(BATCH, 1, N, dtype=FP32)),
    "C, alpha and beta": lambda: plain(c=integers(BATCH, M, N), alpha=2, beta=0.5),
    "one C for all": lambda: plain(c=integers(M, N), alpha=2, beta=0.5),
    "in place": in_place,
    "in place, auto": partial(in_place, backend="auto"),
    "alpha is 0": lambda: plain(c=integers(BATCH, M, N), alpha=0, beta=2),
    "fp32 output": partial(plain, out_dtype=FP32),
    "fp8 output": lambda: plain(out_dtype=E4M3, scale_out=powers_of_two() / 8),
    "fp8, with a scale for each batch": lambda: fp8(
        scale_a=powers_of_two(BATCH, 1, 1), scale_b=powers_of_two()
    ),
    "fp8, with scales by row and column": lambda: fp8(
        scale_a=powers_of_two(BATCH, M, 1), scale_b=powers_of_two(BATCH, 1, N), fast_accum=True
    ),
    "unaligned": partial(plain, 3, 135, 201, 143),
    "fp32": lambda: plain(3, 67, 71, 37, FP32, bias=integers(71, dtype=FP32), activation="silu"),
    "fp32, auto": partial(plain, 3, 67, 71, 37, FP32, backend="auto"),
    "no K": lambda: plain(k=0, bias=integers(N)),
    "no batches": partial(plain, 0),
    "no rows": partial(plain, m=0),
}


@pytest.fixture(scope="module", autouse=True)
def compiled(device):
    compile_calls(CASES.values())


@pytest.mark.parametrize("name", CASES)
def test_matches(name, torch):
    CASES[name]().check()


def test_writes_nothing_between_the_matrices(torch):
    out, whole = surrounded(integers(BATCH, M, N))
    plain().check(out=out)
    assert whole.isnan().sum() == whole.numel() - out.numel()


@pytest.mark.parametrize("backend", ["custom", "auto"])
def test_batches_over_2_to_the_31_elements_apart(backend, torch):
    step, call = 2**31 + 2**20, plain(2, backend=backend)
    memory = call.arrays[0].new_empty(step + 2**20)
    a, b, out = (
        memory.as_strided((2, rows, cols), (step, cols, 1), place * 2**18)
        for place, (rows, cols) in enumerate([(M, K), (N, K), (M, N)])
    )
    call.arrays = a.copy_(call.arrays[0]), b.mT.copy_(call.arrays[1])
    call.check(out=out.fill_(torch.nan))


def test_a_graph_follows_new_inputs(torch):
    replay = captured(call := plain())
    call.arrays[0].copy_(integers(BATCH, M, K))
    call.wanted().check(replay())


def test_batches_that_do_not_broadcast_are_refused(torch):
    with pytest.raises(ValueError, match="must broadcast"):
        Call("matmul", integers(5, 40, 72), integers(3, 72, 24))()
