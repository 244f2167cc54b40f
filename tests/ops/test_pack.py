"""`harness.pack`, and the `PackedWeight` that it returns."""

import copy
import pickle
import subprocess
import sys
import tracemalloc
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import harness
from harness.ops.packed_weight import Described
from harness.spec import A, B
from harness.spec.aspects.packed_weights import PackedWeights
from harness.spec.errors import InputError

STORED = Path(__file__).parents[1] / "data" / "format_1"
BF16 = ml_dtypes.bfloat16


def drawn(shape, group, dtype=np.float16, most_zero=15):
    random, groups = np.random.default_rng(0), (*shape[:-1], -(-shape[-1] // group))
    codes = random.integers(16, size=shape, dtype=np.uint8)
    zeros = random.integers(most_zero + 1, size=groups, dtype=np.uint8)
    return codes, random.normal(size=groups).astype(dtype), zeros


def dense(codes, scales, zeros, group, dtype):
    """The scale is rounded to the input's type, and then so is the product."""
    scales, zeros = (x.repeat(group, -1)[..., : codes.shape[-1]] for x in (scales, zeros))
    return ((codes - zeros.astype(float)) * scales.astype(dtype).astype(float)).astype(dtype)


def as_the_checker_reads(weight, dtype):
    """With the decoder that the kernels are tested against."""
    described = Described.of(weight.description)
    given = {A: np.zeros(1, dtype), B: np.asarray(weight.data)}
    return PackedWeights(described.packing).numbers(B, given, described.n, described.k)


@pytest.fixture(params=["numpy", "torch"])
def own(request):
    """Turns a NumPy array into the library's."""
    if request.param == "numpy":
        return lambda x: x
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    return lambda x: torch.tensor(x.astype(float)).to(getattr(torch, x.dtype.name))


def values(x):
    return np.array(x.tolist())


@pytest.mark.parametrize("scale_type", [np.float16, BF16, np.float32])
@pytest.mark.parametrize(
    ("shape", "group"),
    [
        ((2880, 200), 64),
        ((72, 96), 32),
        ((64, 256), 128),
        ((3, 70, 300), 128),
        ((1, 1), 32),
        ((1, 5, 64), 64),
        ((9, 600), 256),
        ((9, 288), 96),
        ((9, 300), 300),
    ],
    ids=str,
)
def test_the_kernels_and_dequantize_see_the_same_int4_weight(shape, group, scale_type, own):
    arrays = drawn(shape, group, scale_type, most_zero=127)
    weight = harness.pack(*map(own, arrays), group=group)
    assert weight.shape == shape
    for dtype in (np.float16, BF16):
        want = dense(*arrays, group, dtype).astype(float)
        assert np.array_equal(as_the_checker_reads(weight, dtype), want)
        assert np.array_equal(values(weight.dequantize(dtype)), want)
    assert np.array_equal(values(weight.mT.dequantize(BF16)), want.swapaxes(-1, -2))


def test_mxfp4_codes_are_e2m1_and_its_scales_e8m0(own):
    codes, _, exponents = drawn((2, 72, 200), 32)
    exponents += 120
    scales = exponents.view(ml_dtypes.float8_e8m0fnu)
    want = codes.view(ml_dtypes.float4_e2m1fn).astype(float)
    want *= scales.astype(float).repeat(32, -1)[..., :200]
    for given in (exponents, scales):
        weight = harness.pack(own(codes), own(given), format="mxfp4")
        assert np.array_equal(as_the_checker_reads(weight, BF16), want)
        assert np.array_equal(values(weight.dequantize()), want)


def test_any_strides_give_the_same_bytes(own):
    arrays = drawn((128, 128), 128)
    transposed = [own(x.T.copy()).T for x in arrays]
    assert np.array_equal(harness.pack(*transposed).data, harness.pack(*arrays).data)


@pytest.mark.parametrize(
    ("k", "group"), [(200, 64), (256, 128), (2880, 128), (100, 32), (1024, 256), (200, 200)]
)
def test_the_group_is_told_by_the_shapes(k, group):
    arrays = drawn((8, k), group)
    assert np.array_equal(harness.pack(*arrays).dequantize(), dense(*arrays, group, np.float16))


def test_zeros_of_8_cost_no_bytes():
    codes, scales, zeros = drawn((64, 256), 32)
    plain, eights = harness.pack(codes, scales), np.full_like(zeros, 8)
    assert harness.pack(codes, scales, eights).nbytes == plain.nbytes
    assert plain.nbytes == codes.size // 2 + scales.nbytes
    assert np.array_equal(plain.dequantize(), dense(codes, scales, eights, 32, np.float16))


def test_a_stack_needs_room_for_only_a_few_experts_more():
    codes, scales, zeros = drawn((32, 250, 1000), 128)
    tracemalloc.start()
    weight = harness.pack(codes, scales, zeros)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - weight.nbytes < 4 * codes[0].nbytes


def test_its_memory_goes_with_its_last_reference():
    weight = harness.pack(*drawn((8, 64), 32))
    assert weight.T.T.shape == (8, 64)
    data = weakref.ref(weight.data)
    del weight
    assert data() is None


CODES, SCALES, ZEROS = drawn((8, 192), 64)
BYTES = np.full((8, 6), 127, np.uint8)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"codes": CODES + 1}, InputError, "`codes` holds 16: its values must be from 0 to 15"),
        ({"zeros": ZEROS | 128}, InputError, "`zeros` holds 1..: .* from 0 to 127"),
        ({"codes": CODES.astype(np.int8)}, TypeError, "`codes` is int8: it must be uint8"),
        ({"codes": CODES.tolist()}, TypeError, "`codes` is of type list"),
        ({"codes": CODES[0]}, InputError, r"\[N,K\] or \[E,N,K\]"),
        ({"codes": CODES[:0]}, InputError, "not empty"),
        ({"scales": SCALES.astype(float)}, TypeError, "float16 or bfloat16 or float32"),
        ({"scales": SCALES.T}, InputError, r"\(8, 6\) for groups of 32 or \(8, 3\) for"),
        ({"scales": SCALES[:, :2]}, InputError, "groups of 128 and of 96: say which"),
        ({"scales": SCALES[:, :0]}, InputError, r"`scales` has shape \(8, 0\)"),
        ({"group": 32}, InputError, r"must be \(8, 6\) for groups of 32$"),
        ({"group": 16}, InputError, "a multiple of 32"),
        ({"group": 0}, InputError, "a multiple of 32"),
        ({"zeros": ZEROS[:, :2]}, InputError, r"`zeros` has shape \(8, 2\): it must be \(8, 3\)"),
        ({"zeros": ZEROS.astype(np.float16)}, TypeError, "`zeros` is float16"),
        ({"format": "nf4"}, InputError, "use 'int4' or 'mxfp4'"),
        ({"format": "mxfp4"}, TypeError, "`scales` is float16: it must be uint8"),
        ({"format": "mxfp4", "scales": BYTES, "zeros": BYTES}, InputError, "no zero points"),
        ({"format": "mxfp4", "scales": BYTES[:, :3], "group": 64}, InputError, "groups of 32"),
    ],
)  # fmt: skip
def test_a_bad_argument_is_explained(changes, error, message):
    with pytest.raises(error, match=message):
        harness.pack(**{"codes": CODES, "scales": SCALES} | changes)


def test_it_moves_between_libraries_and_devices_but_keeps_its_type():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    weight = harness.pack(CODES, SCALES, ZEROS).T
    assert weight.to("cpu").data is weight.data
    assert np.array_equal(weight.to(torch.device("cpu")).dequantize().numpy(), weight.dequantize())
    assert (weight.to("meta").device.type, weight.to("meta").shape) == ("meta", (192, 8))
    with pytest.raises(TypeError):
        weight.to(torch.float16)
    with pytest.raises(InputError, match="`scales` is in torch on cpu and the codes in numpy"):
        harness.pack(CODES, torch.tensor(SCALES))


def test_a_copy_has_the_same_values(own):
    weight = harness.pack(*map(own, (CODES, SCALES, ZEROS))).T
    for other in (pickle.loads(pickle.dumps(weight)), copy.deepcopy(weight)):
        assert other.data is not weight.data
        assert np.array_equal(other.T.dequantize(), weight.T.dequantize())


def test_layout_1_still_reads_and_is_still_written():
    """Each entry holds `pack`'s arguments, what it returned, and the dense weight."""
    for arguments, weight, want in pickle.loads((STORED / "packed.pickle").read_bytes()):
        assert weight.version == 1
        assert np.array_equal(as_the_checker_reads(weight, np.float16), want)
        assert np.array_equal(weight.dequantize("fp16"), want)
        assert np.array_equal(harness.pack(**arguments).data, weight.data)


def test_an_unknown_layout_is_refused_on_loading(monkeypatch):
    weight = harness.pack(CODES, SCALES)
    monkeypatch.setattr(type(weight), "__getstate__", lambda _: {"version": 2, "tiles": []})
    with pytest.raises(InputError, match="layout 2, and this release reads layout 1: upgrade"):
        pickle.loads(pickle.dumps(weight))


def test_torch_load_reads_it_in_a_new_process_with_weights_only(tmp_path):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    weight = harness.pack(*map(torch.tensor, (CODES, SCALES, ZEROS)))
    torch.save({"packed": weight.T, "dense": weight.dequantize().T}, tmp_path / "saved.pt")
    code = "import torch, harness; s = torch.load('saved.pt', weights_only=True)\n"
    code += "assert torch.equal(s['packed'].dequantize(), s['dense'])"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
