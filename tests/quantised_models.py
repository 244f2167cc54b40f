"""Quantised modules, each with a dense twin of the same weights.

transformers' own need kernels from its hub, and CI has no quantising library. So the modules are
transformers' where that is possible, and otherwise hold and do what the libraries' do.
"""

import copy
from types import MethodType, SimpleNamespace

import torch
from tiny_mixtures import experts_of, mixture
from torch import nn
from transformers.integrations import finegrained_fp8, mxfp4
from transformers.integrations.moe import use_experts_implementation

from harness.torch import quantize

BF16 = torch.bfloat16
HIDDEN, WIDTH, GROUP = 256, 128, 64
_SHIFTS = torch.arange(0, 32, 4)
_AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def _in_fp8(weight):
    """Its values and scales. `weight` becomes what they stand for."""
    blocks = weight.unflatten(-2, (-1, 128))
    blocks *= (1 + torch.arange(blocks.shape[-3]))[:, None, None]  # so that the scales differ
    values, scales = quantize(weight, (128, 128))
    weight.copy_(values.float() * scales.repeat_interleave(128, -1).repeat_interleave(128, -2))
    return nn.Parameter(values), nn.Parameter(scales)


@torch.no_grad()
def fp8_linear(**options):
    torch.manual_seed(0)
    dense = nn.Linear(HIDDEN, HIDDEN, dtype=BF16)
    options = {"block_size": (128, 128), "has_bias": True} | options
    layer = finegrained_fp8.FP8Linear(HIDDEN, HIDDEN, **options)
    layer.weight, layer.weight_scale_inv = _in_fp8(dense.weight)
    layer.bias = nn.Parameter(dense.bias.clone())
    return layer, dense


@torch.no_grad()
def fp8_experts(implementation="eager"):
    dense = experts_of(mixture("qwen3_moe", hidden_size=HIDDEN, moe_intermediate_size=WIDTH))
    config = copy.deepcopy(dense.config)
    config._experts_implementation = implementation
    kind = use_experts_implementation(
        type("FP8Experts", (finegrained_fp8.FP8Experts,), {}),
        experts_interface=finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS,
    )
    experts = kind(config, block_size=(128, 128))
    experts.gate_up_proj, experts.gate_up_proj_scale_inv = _in_fp8(dense.gate_up_proj)
    experts.down_proj, experts.down_proj_scale_inv = _in_fp8(dense.down_proj)
    return experts, dense


class _Reversed:
    """A layout of Triton's."""

    def unswizzle_data(self, data):
        return data.flip(-1)


def _of_triton(tensor, device):
    data = tensor.mT.flip(-1).contiguous().to(device)
    return SimpleNamespace(storage=SimpleNamespace(data=data, layout=_Reversed()))


@torch.no_grad()
def mxfp4_block(device="cpu"):
    """gpt-oss's router and experts, as `from_pretrained` leaves them."""
    model = mixture("gpt_oss", hidden_size=HIDDEN, intermediate_size=WIDTH)
    dense = model.model.layers[0].mlp
    block = copy.deepcopy(dense)
    block.experts = experts = mxfp4.Mxfp4GptOssExperts(model.config)
    block.forward = MethodType(mxfp4.mlp_forward, block)
    for name in ("gate_up_proj", "down_proj"):
        blocks = torch.randint_like(experts._parameters.pop(name), 256)
        scales = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
        setattr(experts, name, _of_triton(blocks.flatten(2), device))
        precision = SimpleNamespace(weight_scale=_of_triton(scales, device))
        setattr(experts, f"{name}_precision_config", precision)
        getattr(experts, f"{name}_bias").copy_(getattr(dense.experts, f"{name}_bias"))
        getattr(dense.experts, name).copy_(mxfp4.convert_moe_packed_tensors(blocks, scales))
    return block.to(device), dense.to(device)


def _words(codes):
    return (codes.unflatten(-1, (-1, 8)).long() << _SHIFTS).sum(-1).int()


def _codes(words):
    return (words[..., None] >> _SHIFTS.to(words.device) & 15).flatten(-2)


def _drawn(seed):
    """Codes `[K,N]`, zeros and scales `[groups,N]`, and the dense layer."""
    torch.manual_seed(seed)
    dense = nn.Linear(HIDDEN, HIDDEN, dtype=BF16).requires_grad_(False)
    codes, zeros = (
        torch.randint(16, (HIDDEN, HIDDEN)),
        torch.randint(5, 11, (HIDDEN // GROUP, HIDDEN)),
    )
    scales = (torch.randint(1, 8, zeros.shape) / 256).to(BF16)
    dense.weight.copy_(_dense(codes, zeros, scales).T)
    return codes, zeros, scales, dense


def _dense(codes, zeros, scales):
    return (codes - zeros.repeat_interleave(GROUP, 0)) * scales.repeat_interleave(GROUP, 0)


class Int4Linear(nn.Module):
    """A layer of GPTQ or AWQ. Nothing that it holds says which."""

    def __init__(self, format, codes, zeros, scales, bias):
        super().__init__()
        self.is_awq, self.offset = format == "awq", int(format == "gptq")
        if self.is_awq:
            codes, zeros = (
                x.unflatten(1, (-1, 8))[..., _AWQ_ORDER].flatten(1) for x in (codes, zeros)
            )
        self.register_buffer(
            "qweight", _words(codes) if self.is_awq else _words(codes.T).T.contiguous()
        )
        self.register_buffer("qzeros", _words(zeros - self.offset))
        self.register_buffer("scales", scales)
        self.register_buffer("bias", bias)

    def forward(self, x):
        codes = _codes(self.qweight) if self.is_awq else _codes(self.qweight.T).T
        zeros = _codes(self.qzeros) + self.offset
        if self.is_awq:
            places = [_AWQ_ORDER.index(column) for column in range(8)]
            codes, zeros = (y.unflatten(1, (-1, 8))[..., places].flatten(1) for y in (codes, zeros))
        return x @ _dense(codes, zeros, self.scales).to(x.dtype) + self.bias


def int4_linear(format, seed=0):
    *tensors, dense = _drawn(seed)
    return Int4Linear(format, *tensors, dense.bias.detach().clone()), dense


def quantized_forward(self, input):
    return type(self).forward(self, input + 0 * self.weight[0, 0])


def compressed_model(seed=0):
    """As compressed-tensors leaves it: the layer has no `weight` until the model's hook has run."""
    codes, zeros, scales, dense = _drawn(seed)
    layer = copy.deepcopy(dense)
    del layer.weight
    tensors = {
        "weight_packed": _words(codes.T),
        "weight_scale": scales.T.contiguous(),
        "weight_zero_point": _words(zeros).T.contiguous(),
        "weight_shape": torch.tensor(dense.weight.shape),
    }
    for name, tensor in tensors.items():
        layer.register_parameter(name, nn.Parameter(tensor, requires_grad=False))
    weights = SimpleNamespace(type="int", num_bits=4, group_size=GROUP)
    layer.quantization_scheme = SimpleNamespace(
        weights=weights, input_activations=None, output_activations=None
    )
    layer.quantization_status = "compressed"
    layer.forward = MethodType(quantized_forward, layer)

    def expand(model, inputs):
        layer.weight = nn.Parameter(dense.weight.to(layer.bias))
        del layer.weight_packed
        model.ct_decompress_hook.remove()

    model = nn.Sequential(layer)
    model.ct_decompress_hook = model.register_forward_pre_hook(expand)
    return model, dense
