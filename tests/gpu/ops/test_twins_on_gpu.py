"""The batched, grouped and expert twins of `harness.torch`, forward and backward."""

from contextlib import contextmanager
from functools import partial

import pytest

torch = pytest.importorskip("torch")

import float64  # noqa: E402
from calls import FP16, FP32, Call, captured, compile_together, ends, integers  # noqa: E402
from layer_calls import EXPERTS, HIDDEN, TOKENS, TOP_K, gpt_oss, layer, routing  # noqa: E402

import harness.torch  # noqa: E402

M, N, K = 136, 200, 144  # sums of so many ones are exact in bf16
ones = partial(integers, most=1)


class Training:
    """A call, and a gradient for its output."""

    def __init__(self, call):
        self.op, self.options = call.op, {k: v for k, v in call.options.items() if k != "backend"}
        names = (
            ("x", "gate_up", "down", "ids", "weights") if call.op == "moe" else ("a", "b", "ends")
        )
        self.arrays = dict(zip(names, call.arrays, strict=False))
        tensors = self.arrays | {k: v for k, v in self.options.items() if torch.is_tensor(v)}
        self.trained = {k: v.requires_grad_() for k, v in tensors.items() if v.is_floating_point()}
        self.grad = ones(*call.wanted().value.shape, dtype=call.arrays[0].dtype)

    def __call__(self, function=None):
        out = (function or getattr(harness.torch, self.op))(*self.arrays.values(), **self.options)
        gradients = torch.autograd.grad(out, list(self.trained.values()), self.grad.to(out.dtype))
        return {"out": out.detach(), **dict(zip(self.trained, gradients, strict=True))}

    def check(self, got):
        if self.op == "moe":
            with torch.no_grad():
                reference = float64.Layer(*self.arrays.values(), **self.options)
                wanted = {"out": reference.output(), **reference.gradients(self.grad)}
        else:
            exact = self(lambda *x, **options: getattr(float64, self.op)(*x, **options).value)
            wanted = {name: float64.Bounded(x.double()) for name, x in exact.items()}
        for name, x in got.items():
            try:
                wanted[name].check(x)
            except AssertionError as error:
                raise AssertionError(f"{name}: {error}") from None


def batched():
    a, b = ones(2, M, 3, K).transpose(1, 2), ones(3, N, K).mT
    return Call("matmul", a, b, bias=ones(N))


def along_m(rows=96, offsets=(10, 10, 61)):
    return Call("grouped_matmul", ones(rows, K), ones(3, N, K).mT, ends(*offsets), bias=ones(3, N))


def along_k():
    return Call("grouped_matmul", ones(248, M).T, ones(248, N), ends(0, 37, 37, 237, 237))


def with_skipped_slots():
    call = gpt_oss()
    call.arrays[3][call.arrays[3] == 1] = EXPERTS
    call.arrays[3][::5, 0] = -1
    return call


CASES = {
    "batched": batched,
    "along M": along_m,
    "along M, with no rows": partial(along_m, 0, (0, 0, 0)),
    "along K": along_k,
    "relu, which is exact": layer,
    **{name: partial(layer, activation=name) for name in ("silu", "gelu", "gelu_erf")},
    "thousands of tokens": partial(layer, 3000, 8, 4, 520, 392),
    "one token": partial(layer, 1),
    "no tokens": partial(layer, 0),
    "fp16, with fp32 biases": partial(layer, dtype=FP16, bias_dtype=FP32),
    "fp32": partial(layer, hidden=37, inner=21, dtype=FP32),
    "unaligned": partial(layer, hidden=HIDDEN + 3, inner=133),
    "gpt-oss, with skipped slots": with_skipped_slots,
}


@pytest.fixture(scope="module", autouse=True)
def compiled(device):
    def run(training):
        with torch.autograd.set_multithreading_enabled(False):  # or one thread runs every backward
            training()

    compile_together([partial(run, Training(build())) for build in CASES.values()])


@contextmanager
def never_waiting_for_the_gpu():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, torch):
    training = Training(CASES[name]())
    with never_waiting_for_the_gpu():
        got = training()
    training.check(got)
    for own in got.keys() & {"b", "gate_up", "down"}:
        assert got[own].stride() == training.trained[own].stride()


def test_a_nan_group_leaves_the_other_weights_gradients_as_they_were(torch):
    training = Training(along_m(134, (3, 133, 134)))
    want = training()
    training.arrays["a"].detach()[3:133] = training.grad[3:133] = torch.nan
    want["out"][3:133] = want["a"][3:133] = want["b"][1] = want["bias"][1] = torch.nan
    torch.testing.assert_close(training(), want, rtol=0, atol=0, equal_nan=True)


def test_the_gradients_bits_repeat(torch):
    training = Training(CASES["thousands of tokens"]())
    training.arrays["x"].detach().normal_(), training.grad.normal_()
    first = training()
    for _ in range(5):
        torch.testing.assert_close(training(), first, rtol=0, atol=0)


@pytest.mark.parametrize("build", [layer, along_m])
def test_a_graph_of_a_step_follows_a_new_routing(build, torch):
    training = Training(build())
    replay = captured(training)
    if build is layer:
        training.arrays["ids"].copy_(routing(TOKENS, EXPERTS, TOP_K))
    else:
        training.arrays["ends"].copy_(ends(0, 70, 96))
    training.check(replay())


def test_autocast(torch):
    narrow = layer()
    x, gate_up, down, *slots = narrow.arrays
    wide, training = (
        Training(Call("moe", x.float(), gate_up.float(), down.float(), *slots, **narrow.options)),
        Training(narrow),
    )
    wide.grad = training.grad
    got = wide(torch.autocast("cuda", torch.bfloat16)(harness.torch.moe))
    assert [x.dtype for x in got.values()] == [torch.bfloat16, *4 * [FP32]]
    torch.testing.assert_close(got, training(), rtol=0, atol=0, check_dtype=False)


@pytest.mark.parametrize(
    ("builds", "backend"),
    [
        ([layer, partial(layer, TOKENS + 2)], "inductor"),
        ([along_m, partial(along_m, 99)], "aot_eager"),
        ([batched], "aot_eager"),
    ],
    ids=["moe", "grouped", "batched"],
)
def test_compiles_whole(builds, backend, torch):
    options = {"compile_threads": 1} if backend == "inductor" else None
    function = getattr(harness.torch, builds[0]().op)
    own = torch.compile(function, fullgraph=True, dynamic=True, backend=backend, options=options)
    for build in builds:
        training = Training(build())
        training.check(training(own))


def test_the_kernels_can_follow_the_references_forward_pass(torch, tmp_path):
    training = Training(gpt_oss())

    def recorded(*arrays, **options):
        with harness.torch.record(tmp_path / "shapes.csv"):
            return harness.torch.moe(*arrays, **options)

    training.check({name: x for name, x in training(recorded).items() if name != "out"})
