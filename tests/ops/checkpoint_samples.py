"""Makes tests/data/checkpoints with the quantising libraries' own packers. No test runs it.

Each file holds a layer's tensors, and as `dense` the weight that the packer was given, which its
format holds exactly. A file's name starts with the format. The libraries want different versions
of PyTorch and transformers, so install them with `pip install --no-deps --target`, and run:

    python checkpoint_samples.py auto_gptq autoawq     # auto-gptq 0.7.1, autoawq 0.2.9
    python checkpoint_samples.py gptqmodel             # gptqmodel 7.7.0, logbar, pypcre, device-smi
    python checkpoint_samples.py compressed_tensors    # compressed-tensors 0.21.0, loguru
    python checkpoint_samples.py compressed_g_idx      # compressed-tensors 0.11.0, frozendict
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

FOLDER = Path(__file__).parents[1] / "data" / "checkpoints"
GPTQ_TENSORS = "qweight", "qzeros", "scales", "g_idx"


def drawn(n=32, k=128, group=32, zeros=range(16), is_scattered=False):
    torch.manual_seed(n + k + group)
    groups, g_idx = -(-k // group), torch.arange(k, dtype=torch.int32) // group
    g_idx = g_idx[torch.randperm(k)] if is_scattered else g_idx
    scales = torch.randint(1, 8, (n, groups)) / 64
    zeros = torch.randint(zeros.start, zeros.stop, (n, groups)).float()
    layer = torch.nn.Linear(k, n, bias=False).requires_grad_(False)
    layer.weight.copy_((torch.randint(16, (n, k)) - zeros[:, g_idx]) * scales[:, g_idx])
    return layer.half(), scales.half(), zeros, g_idx


def save(name, layer, tensors):
    FOLDER.mkdir(exist_ok=True)
    arrays = {key: x.numpy() for key, x in tensors.items()} | {"dense": layer.weight.numpy()}
    np.savez_compressed(FOLDER / f"{name}.npz", **arrays)


def imported(module, *skipped):
    """Without running these packages' `__init__`, which import every model that they know."""
    for package in skipped:
        sys.modules[package] = module_from_spec(find_spec(package))
    return import_module(module)


def auto_gptq():
    """Its packer spoils the neighbours of a zero point of 0, so there is none."""
    module = imported("auto_gptq.nn_modules.qlinear.qlinear_cuda", "auto_gptq")
    for name, group, options in (
        ("groups", 32, {"zeros": range(1, 16)}),
        ("symmetric", 64, {"zeros": range(8, 9)}),
        ("g_idx", 32, {"zeros": range(1, 16), "is_scattered": True}),
        ("channels", -1, {"zeros": range(1, 16)}),
    ):
        layer, *grid = drawn(k=192, group=192 if group < 0 else group, **options)
        theirs = module.QuantLinear(4, group, 192, 32, False)
        theirs.pack(layer, *grid)
        assert torch.equal(theirs(torch.eye(192).half()).T, layer.weight)
        save(f"gptq.{name}", layer, {key: getattr(theirs, key) for key in GPTQ_TENSORS})


def gptqmodel():
    imported("gptqmodel", "gptqmodel").DEBUG_ON = False
    module = imported("gptqmodel.nn_modules.qlinear.torch", "gptqmodel.models")
    convert = import_module("gptqmodel.utils.model").convert_gptq_v2_to_v1_format_module
    layer, *grid = drawn(is_scattered=True)
    theirs = module.TorchLinear(
        bits=4, group_size=32, sym=False, desc_act=True, in_features=128, out_features=32,
        bias=False,
    )  # fmt: skip
    theirs.pack_original(layer, *grid)
    assert torch.equal(theirs.dequantize_weight().T, layer.weight)
    save("gptq_v2.g_idx", layer, {key: getattr(theirs, key) for key in GPTQ_TENSORS})
    convert(theirs, SimpleNamespace(bits=4, pack_dtype=torch.int32))
    save("gptqmodel.g_idx", layer, {key: getattr(theirs, key) for key in GPTQ_TENSORS})


def autoawq():
    module = imported("awq.modules.linear.gemm", "awq", "awq.modules.linear")
    layer, scales, zeros, _ = drawn(n=64)
    theirs = module.WQLinear_GEMM.from_linear(layer, 4, 32, False, scales.T, zeros.T)
    dense = module.dequantize_gemm(theirs.qweight, theirs.qzeros, theirs.scales, 4, 32)
    assert torch.equal(dense.T, layer.weight)
    save("awq.groups", layer, theirs.state_dict())


def compressed_tensors():
    from compressed_tensors.compressors.pack_quantized import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    for name, k, group, zeros in (
        ("symmetric", 128, 32, range(8, 9)),
        ("zeros", 128, 64, range(16)),
        ("channels", 140, None, range(8, 9)),
        ("channels_zeros", 140, None, range(16)),
    ):
        strategy, is_symmetric = "group" if group else "channel", len(zeros) == 1
        arguments = QuantizationArgs(
            num_bits=4, strategy=strategy, group_size=group, symmetric=is_symmetric
        )
        scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
        layer, scales, zeros, _ = drawn(20, k, group or k, zeros)
        state = {"weight": layer.weight, "weight_scale": scales}
        state["weight_zero_point"] = (zeros - 8).to(torch.int8)
        tensors = PackedQuantizationCompressor.compress(state, scheme)
        dense = PackedQuantizationCompressor.decompress(tensors, scheme)["weight"]
        assert torch.equal(dense, layer.weight)
        save(f"compressed-tensors.{name}", layer, tensors)


def compressed_g_idx():
    """Later versions have no `weight_g_idx`."""
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationArgs

    for name, zeros in (("g_idx", range(8, 9)), ("g_idx_zeros", range(16))):
        is_symmetric = len(zeros) == 1
        arguments = QuantizationArgs(
            num_bits=4, group_size=32, symmetric=is_symmetric, actorder="group"
        )
        layer, scales, zeros, g_idx = drawn(20, zeros=zeros, is_scattered=True)
        tensors = PackedQuantizationCompressor().compress_weight(
            layer.weight, scales, arguments, (zeros - 8).to(torch.int8), g_idx
        )
        tensors |= {"weight_scale": scales, "weight_g_idx": g_idx}
        save(f"compressed-tensors.{name}", layer, tensors)


if __name__ == "__main__":
    for maker in sys.argv[1:]:
        globals()[maker]()
