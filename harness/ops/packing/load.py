"""`harness.load_packed`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.ops.packed_weight import PackedWeight
from harness.ops.packing import namespace as xp
from harness.ops.packing.checkpoints import READERS, Layer, Tensors
from harness.ops.packing.namespace import Array
from harness.ops.packing.pack import assemble
from harness.spec.errors import InputError

Names = str | Sequence[str] | Sequence[Sequence[str]]


def load_packed(
    tensors: Mapping[str, Any], name: Names = "", *, format: str, group: int | None = None
) -> PackedWeight:
    """The 4-bit layer `name` of a checkpoint's tensors, packed on the device where they lie.

    A list of names joins those layers' rows, and a list of such lists stacks them as experts.
    docs/quantised.md has the formats.
    """
    if format not in READERS:
        raise InputError(f"unknown `format` {format!r}: use one of {', '.join(READERS)}")
    reader, separator = READERS[format]
    rows, is_stack = _table_of(name)
    experts = [
        [reader(Tensors(tensors, one and one + separator, format)) for one in row] for row in rows
    ]
    first = experts[0][0]
    if first.scales.ndim == 3:
        if is_stack or len(rows[0]) > 1:
            raise InputError(f"`{rows[0][0]}` is a stack of experts already: name it alone")
        experts, is_stack = [[_expert(first, index)] for index in range(len(first.scales))], True
    if len({_form(layer) for row in experts for layer in row}) > 1 or (
        len({sum(len(layer.scales) for layer in row) for row in experts}) > 1
    ):
        raise InputError(
            "layers that are joined must have the same K, groups, types and device, and each "
            "expert the same number of rows"
        )
    with xp.on_device_of(first.words):
        return _packed(experts, is_stack, group)


def _table_of(name: Names) -> tuple[list[list[str]], bool]:
    """A row for each expert, and whether they are experts."""
    if isinstance(name, str):
        return [[name]], False
    is_stack = not all(isinstance(part, str) for part in name)
    rows: list[Any] = [*name] if is_stack else [name]
    for row in rows:
        if not (isinstance(row, list | tuple) and row and all(isinstance(x, str) for x in row)):
            raise InputError("`name` must be a layer's name, a list of them, or a list of lists")
    return rows, is_stack


def _expert(stack: Layer, index: int) -> Layer:
    zeros = None if stack.zeros is None else stack.zeros[index]
    g_idx = stack.g_idx[index] if getattr(stack.g_idx, "ndim", 0) == 2 else stack.g_idx
    return stack._replace(
        words=stack.words[index], scales=stack.scales[index], zeros=zeros, g_idx=g_idx
    )


def _form(layer: Layer) -> tuple[object, ...]:
    scales = layer.scales
    return layer.k, scales.shape[1:], scales.dtype, xp.place(scales), layer.zeros is None


def _packed(experts: list[list[Layer]], is_stack: bool, group: int | None) -> PackedWeight:
    first, layers = experts[0][0], [layer for row in experts for layer in row]
    rows = [len(experts)] * is_stack + [sum(len(layer.scales) for layer in experts[0])]
    scales = xp.joined([layer.scales for layer in layers]).reshape(*rows, -1)
    zeros = None
    if first.zeros is not None:
        zeros = xp.joined([layer.zeros for layer in layers]).reshape(*rows, -1)
    columns, group = _sorted_columns(layers, group)
    order = None if columns is None else xp.listed(scales, columns, "int32")

    def codes(row: list[Layer]) -> Array:
        whole = xp.joined([layer.codes_in(layer.words)[:, : first.k] for layer in row])
        return whole if order is None else whole[:, order]

    shape = *rows, first.k
    return assemble(map(codes, experts), shape, scales, zeros, first.format, group, order)


def _sorted_columns(layers: list[Layer], group: int | None) -> tuple[list[int] | None, int | None]:
    """The order that brings each group's columns together, if they are apart, and their number."""
    k, given = layers[0].k, [layer.g_idx for layer in layers]
    if all(g_idx is None for g_idx in given):
        return None, group
    if any(x is None or x.shape != (k,) or not (x == given[0]).all() for x in given):
        raise InputError(f"`g_idx` must have shape {(k,)}, and be the same in all joined layers")
    g_idx = np.array(given[0].tolist())
    order, size = g_idx.argsort(kind="stable"), max(1, int((g_idx == 0).sum()))
    if not np.array_equal(g_idx[order], np.arange(k) // size):
        raise InputError(
            "`g_idx` gives its groups different sizes, as in a shard of a layer that was cut along "
            "K: load the whole layer"
        )
    if group is not None and (min(group, k) if group > 0 else k) != size:
        raise InputError(f"`group` is {group}, but `g_idx` has groups of {size}")
    is_sorted = np.array_equal(order, np.arange(k))
    return None if is_sorted else order.tolist(), group or (size if size < k else None)
