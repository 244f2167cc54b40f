"""What `grouped_matmul` and `moe` refuse before they need a GPU."""

import numpy as np
import pytest

import harness
from harness.ops import grouped_matmul, moe
from harness.ops.arrays.argument import Argument
from harness.ops.arrays.dlpack import dense_strides
from harness.ops.request import Options
from harness.spec import BIAS, OFFSETS, SCALE_A, SCALE_B, A, B, D
from harness.spec.errors import InputError

E, M, N, K, TOP_K = 4, 9, 6, 8, 2
HALF, FP32, INT32 = "bfloat16", "float32", "int32"
GROUPED = {"a": A, "b": B, "offsets": OFFSETS, "out": D, "bias": BIAS}
GROUPED |= {"scale_a": SCALE_A, "scale_b": SCALE_B}
LAYER = {name: operand for operand, name in moe.NAMES.items()}
TYPES = {"offsets": INT32, "expert_ids": INT32, "weights": FP32, "scale_a": FP32, "scale_b": FP32}


def parsed(module, operands, shapes, types=TYPES, **changes):
    call = shapes | changes
    arguments = {
        operand: Argument(name, call[name], dense_strides(call[name]), types.get(name, HALF), 0, 0)
        for name, operand in operands.items()
        if name in call
    }
    return module.parse(arguments, Options(**{n: call[n] for n in call.keys() - operands}))


def along_m(**changes):
    shapes = {"a": (M, K), "b": (E, K, N), "offsets": (E,)}
    return parsed(grouped_matmul, GROUPED, shapes, **changes)


def along_k(**changes):
    return along_m(**{"b": (K, N)} | changes)


def layer(**changes):
    shapes = {"x": (M, K), "gate_up": (E, 2 * N, K), "down": (E, K, N)}
    return parsed(
        moe, LAYER, shapes | dict.fromkeys(("expert_ids", "weights"), (M, TOP_K)), **changes
    )


def test_good_calls_give_their_shapes_and_their_work():
    requests = [along_m(bias=(E, N)), along_k(bias=(N,)), layer(down_bias=(E, K))]
    assert [request.out_shape for request in requests] == [(M, N), (E, M, N), (M, K)]
    assert [request.problem.flops / (M * N * K) for request in requests] == [2, 2, 6 * TOP_K]


@pytest.mark.parametrize(
    ("call", "name", "shapes"),
    [
        (along_m, "a", [(K,), (E, M, K)]),
        (along_m, "b", [(K,), (E, N, K), (1, E, K, N)]),
        (along_m, "offsets", [(), (0,), (E + 1,), (1, E)]),
        (along_m, "out", [(E, M, N), (M + 1, N)]),
        (along_m, "bias", [(E,), (M, N), (E, N + 1), (E, M, N), (1, E, 1, N)]),
        (along_m, "scale_a", [(E,), (E, M, 1)]),
        (along_m, "scale_b", [(E,), (E + 1, N)]),
        (along_k, "b", [(N, K)]),
        (along_k, "out", [(M, N), (E + 1, M, N)]),
        (layer, "x", [(K,), (1, M, K), (M, K + 1)]),
        (layer, "gate_up", [(2 * N, K), (E, K, 2 * N), (E, 2 * N + 1, K)]),
        (layer, "down", [(K, N), (E, N, K), (E + 1, K, N)]),
        (layer, "expert_ids", [(M,), (M + 1, TOP_K)]),
        (layer, "weights", [(M,), (M, E)]),
        (layer, "gate_up_bias", [(2 * N,), (E, N)]),
        (layer, "down_bias", [(K,), (E, N)]),
        (layer, "out", [(M, N), (M * TOP_K, K)]),
    ],
)
def test_a_bad_shape_names_its_argument(call, name, shapes):
    for shape in shapes:
        with pytest.raises(InputError, match=rf"`{name}(\[0\])?` (has shape )?\("):
            call(**{name: shape})


@pytest.mark.parametrize(
    ("call", "name", "dtype", "more"),
    [
        (along_m, "a", "float64", {}),
        (along_m, "b", "float16", {}),
        (along_k, "offsets", "int64", {}),
        (along_m, "bias", "float16", {"bias": (E, N)}),
        (layer, "x", "float8_e4m3fn", {}),
        (layer, "gate_up", "float16", {}),
        (layer, "down", FP32, {}),
        (layer, "expert_ids", "int16", {}),
        (layer, "weights", "float64", {}),
        (layer, "down_bias", "float16", {"down_bias": (E, K)}),
        (layer, "out", FP32, {"out": (M, K)}),
    ],
)
def test_a_bad_type_names_its_argument(call, name, dtype, more):
    with pytest.raises(TypeError, match=rf"^`{name}(\[0\])?` is {dtype}: it must be"):
        call(types=TYPES | {name: dtype}, **more)


@pytest.mark.parametrize(
    ("call", "changes", "message"),
    [
        (along_m, {"activation": "gpt_oss"}, "unknown activation 'gpt_oss'"),
        (layer, {"activation": "swish"}, "unknown activation 'swish'"),
        (layer, {"backend": "triton"}, "unknown `backend`"),
        (layer, {"activation": "silu", "limit": 7}, "`limit` belongs to"),
        (layer, {"activation": "gpt_oss", "limit": 0}, "must be a positive number"),
        (layer, {"activation": "gpt_oss", "limit": float("nan")}, "must be a positive number"),
        (layer, {"gate_up": (0, 2 * N, K), "down": (0, K, N)}, "at least one expert"),
    ],
)
def test_a_bad_value_is_explained(call, changes, message):
    with pytest.raises(InputError, match=message):
        call(**changes)


def test_arrays_on_the_host_are_refused():
    x = np.ones((M, K), np.float16)
    with pytest.raises(TypeError, match=r"^`a` is not on an NVIDIA GPU"):
        harness.grouped_matmul(x, x, x)
    with pytest.raises(TypeError, match=r"^`x` is not on an NVIDIA GPU"):
        harness.moe(x, x, x, x, x)
