"""`harness.load_packed`, on what the quantising libraries wrote: see checkpoint_samples.py."""

from pathlib import Path

import numpy as np
import pytest

import harness
from harness.spec.errors import InputError

FOLDER = Path(__file__).parents[1] / "data" / "checkpoints"
SAMPLES = sorted(path.stem for path in FOLDER.glob("*.npz"))
UNPACKED_ZEROS = np.zeros((20, 4), np.int8)


def sample(name, layer="mlp.up"):
    tensors = dict(np.load(FOLDER / f"{name}.npz"))
    dense = tensors.pop("dense")
    return {f"{layer}.{key}": x for key, x in tensors.items()}, dense


def loaded(name, changes=None, /, **options):
    """A change is a function of the tensor, or None to leave it out."""
    tensors, dense = sample(name)
    for key, change in (changes or {}).items():
        old = tensors.pop(f"mlp.up.{key}", None)
        tensors |= {f"mlp.up.{key}": change(old)} if change else {}
    options = {"name": "mlp.up", "format": name.partition(".")[0]} | options
    return harness.load_packed(tensors, **options), dense


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAMPLES)
def test_the_weight_is_the_one_that_the_library_packed(name):
    weight, dense = loaded(name)
    assert np.array_equal(weight.dequantize(), dense)
    assert (weight.order is not None) == ("g_idx" in name)


@pytest.mark.parametrize("name", SAMPLES)
def test_tensors_give_the_bytes_that_arrays_do(name):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    arrays, dense = sample(name)
    state = {key.removeprefix("mlp.up."): torch.tensor(x) for key, x in arrays.items()}
    weight = harness.load_packed(state, format=name.partition(".")[0])
    assert np.array_equal(weight.data, loaded(name)[0].data)
    assert np.array_equal(weight.dequantize(), dense)


def test_gpt_oss_is_as_transformers_unpacks_it():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    mxfp4 = pytest.importorskip("transformers.integrations.mxfp4")
    blocks = torch.randint(256, (3, 72, 5, 16), dtype=torch.uint8)
    scales = torch.randint(100, 140, (3, 72, 5), dtype=torch.uint8)
    tensors = {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales}
    weight = harness.load_packed(tensors, "experts.down_proj", format="gpt-oss")
    assert torch.equal(weight.mT.dequantize(), mxfp4.convert_moe_packed_tensors(blocks, scales))


def test_a_symmetric_gptq_layer_stores_no_zeros():
    assert not loaded("gptq.symmetric")[0].has_zeros


@pytest.mark.parametrize(
    ("name", "changes", "options"),
    [
        ("gptq.groups", {"g_idx": None}, {}),
        ("gptq.channels", {}, {"group": -1}),
        ("gptq.channels", {"g_idx": None}, {"group": -1}),
        ("gptq.g_idx", {}, {"group": 32}),
        ("gptq.g_idx", {}, {"format": "gptqmodel"}),
        ("compressed-tensors.zeros", {"weight_shape": None}, {}),
        ("compressed-tensors.zeros", {"weight_g_idx": lambda _: np.full(128, -1)}, {}),
        ("compressed-tensors.symmetric", {"weight_zero_point": lambda _: UNPACKED_ZEROS}, {}),
    ],
)  # fmt: skip
def test_what_a_checkpoint_may_leave_out_or_add(name, changes, options):
    weight, dense = loaded(name, changes, **options)
    assert np.array_equal(weight.dequantize(), dense)


def test_a_zero_point_of_0_is_one_less_in_its_own_nibble_and_gets_a_warning():
    def each_less_one(words):
        nibbles = (words.view("u4")[..., None] >> np.arange(0, 32, 4, "u4")) - 1 & 15
        return (nibbles << np.arange(0, 32, 4, "u4")).sum(-1, "u4").view("i4")

    with pytest.warns(UserWarning, match='format="gptqmodel"'):
        weight, dense = loaded("gptq_v2.g_idx", {"qzeros": each_less_one}, format="gptq")
    assert np.array_equal(weight.dequantize(), dense)


def test_lists_join_layers_and_stack_experts():
    (up, dense), (gate, _) = (sample("awq.groups", layer) for layer in ("up", "gate"))
    gate["gate.scales"] *= 2
    joined = harness.load_packed(up | gate, ["gate", "up"], format="awq")
    assert np.array_equal(joined.dequantize(), np.vstack([2 * dense, dense]))
    stack = harness.load_packed(up | gate, [["gate", "up"], ["up", "up"]], format="awq")
    assert np.array_equal(stack.dequantize(), [joined.dequantize(), np.vstack([dense, dense])])


def test_compressed_tensors_may_hold_a_stack():
    keys = "weight_packed", "weight_scale", "weight_zero_point"
    changes = dict.fromkeys(keys, lambda x: np.stack([x, x]))
    weight, dense = loaded("compressed-tensors.zeros", changes)
    assert np.array_equal(weight.dequantize(), [dense, dense])


@pytest.mark.parametrize(
    ("name", "changes", "options", "message"),
    [
        ("awq.groups", {}, {"format": "exl2"}, "use one of gptq, "),
        ("awq.groups", {}, {"format": "gptq"}, "in format 'gptq'"),
        ("gptq.groups", {}, {"format": "awq"}, "in format 'awq'"),
        ("gptq.groups", {}, {"format": "compressed-tensors"}, "weight_packed.*There is mlp.up.q"),
        ("gptq.groups", {}, {"name": []}, "`name` must be"),
        ("gptq.groups", {}, {"name": ["mlp.up", ["mlp.up"]]}, "`name` must be"),
        ("gptq.groups", {}, {"name": [["mlp.up"], ["mlp.up"] * 2]}, "same number of rows"),
        ("gptq.groups", {"qweight": lambda x: x.repeat(2, 0)}, {}, "Is this a 4-bit checkpoint"),
        ("gptq.groups", {"scales": np.ravel}, {}, "must have 2 dimensions"),
        ("gptq.groups", {}, {"group": 64}, "`g_idx` has groups of 32"),
        ("gptq.g_idx", {"g_idx": lambda x: x.clip(0, 4)}, {}, "different sizes"),
        ("gptq.g_idx", {"g_idx": lambda x: x // 2}, {}, "`scales` has shape"),
        ("compressed-tensors.zeros", {"weight_shape": lambda x: x // 2}, {}, "4-bit checkpoint"),
    ],
)
def test_a_bad_checkpoint_is_explained(name, changes, options, message):
    with pytest.raises(InputError, match=message):
        loaded(name, changes, **options)


def test_layers_with_different_orders_cannot_be_joined():
    (up, _), (gate, _) = (sample("gptq.g_idx", layer) for layer in ("up", "gate"))
    gate["gate.g_idx"] = gate["gate.g_idx"][::-1]
    with pytest.raises(InputError, match="the same in all joined layers"):
        harness.load_packed(up | gate, ["gate", "up"], format="gptq")
