"""Calls on block-scaled and packed operands, whose values make a first product's sums exact."""

import random
from dataclasses import replace
from importlib import import_module

import numpy as np
import quantised
import torch
from calls import BF16, DEVICE, E4M3, Call, integers, powers_of_two

import harness
from harness.kernels.families import FAMILIES
from harness.kernels.family import Columns
from harness.ops.matmul import with_packed_b
from harness.ops.operation import Operation
from harness.ops.request import Options
from harness.ops.select.choice import prepare
from harness.spec.operands import Operand


class Quantised(Call):
    def wanted(self):
        return getattr(quantised, self.op)(*self.arrays, **self.options)


class OnTile(Quantised):
    """On one of a family's configurations with these knobs, which `seed` chooses."""

    def __init__(self, call, family, seed=0, **knobs):
        def pick(problem, device):
            own = FAMILIES[family]
            configs = own.configs(problem).configs
            configs = [c for c in configs if vars(c).items() >= knobs.items()]
            assert configs, f"no {family} configuration has {knobs}"
            can_run = np.isfinite(own.cost(problem, Columns(configs), device, problem.m))
            return random.Random(seed).choice([configs[i] for i in np.flatnonzero(can_run)]), 1

        super().__init__(call.op, *call.arrays, **call.options)
        self._operation = Operation(
            call.op,
            {operand: operand.name for operand in Operand},
            import_module(f"harness.ops.{call.op}").parse,
            lambda request, device: prepare(request.problem, "custom", device, pick),
            required=(),
        )

    def _call(self):
        (a, b, *offsets), get = self.arrays, self.options.get
        arrays = a, b, None, None, get("bias"), get("scale_a"), get("scale_b"), None, None, *offsets
        options = Options(get("activation"), "custom", False, get("out_dtype"))
        return with_packed_b(arrays, options._replace(precision=get("precision")))

    def __call__(self):
        return self._operation.run(*self._call())

    def route(self):
        return self._operation.route(*self._call(), None)


def blocks(length):
    return -(-length // quantised.BLOCK)


def lossless(*shape, dtype=BF16):
    """Each block's largest value is 7 times a power of two, so it quantises exactly."""
    x = integers(*shape, dtype=dtype, most=2)
    x[..., :: quantised.BLOCK] = 7
    return x * quantised.spread(powers_of_two(*shape[:-1], blocks(shape[-1]), dtype=dtype), shape)


def fp8_weight(*shape, by_row=False):
    """`[...,N,K]` and its scales, as a checkpoint has them."""
    *experts, n, k = shape
    scales = powers_of_two(*experts, n if by_row else blocks(n), blocks(k))
    return integers(*shape, dtype=E4M3, most=2), scales


def block_scaled(m, n, k, *, batch=(), offsets=None, by_row=False, dtype=E4M3, **options):
    """A 16-bit `a` has no scales."""
    weight, scales = fp8_weight(*(batch if offsets is None else offsets.shape), n, k, by_row=by_row)
    if dtype.itemsize == 2:
        a = lossless(*batch, m, k, dtype=dtype)
    else:
        a = integers(*batch, m, k, dtype=dtype)
        options["scale_a"] = powers_of_two(*batch, m, blocks(k))
    return product(a, weight.mT, offsets, scale_b=scales.mT, **options)


def product(a, b, offsets=None, **options):
    if offsets is None:
        return Quantised("matmul", a, b, **options)
    return Quantised("grouped_matmul", a, b, offsets, **options)


def nibbles(*shape):
    return torch.randint(16, shape, dtype=torch.uint8, device=DEVICE)


def packed(*shape, format="int4", group=64, zeros=True, scales=BF16, g_idx=False):
    """Its scales are 1/32, 1/16 and 1/8, and for int4 of either sign."""
    if format == "mxfp4":
        exponents = 122 + nibbles(*shape[:-1], -(-shape[-1] // 32)) % 3
        return harness.pack(nibbles(*shape), exponents, format=format)
    groups = *shape[:-1], -(-shape[-1] // group)
    factors = powers_of_two(*groups, dtype=scales) * (nibbles(*groups).to(scales) % 2 - 0.5) / 8
    weight = harness.pack(
        nibbles(*shape), factors, nibbles(*groups) if zeros else None, group=group
    )
    order = torch.randperm(shape[-1], dtype=torch.int32, device=DEVICE) if g_idx else None
    return replace(weight, order=order)
