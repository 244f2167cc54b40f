"""`harness.route`."""

from importlib import import_module
from typing import Any

from harness.spec.errors import InputError
from harness.spec.route import Route

_OPS = ("matmul", "gated_matmul", "grouped_matmul", "moe", "bias_add", "transpose")


def route(*arrays: Any, op: str = "matmul", **options: Any) -> Route:
    """What `op` would run on these arguments, and why. Nothing is launched."""
    if op not in _OPS:
        raise InputError(f"unknown op {op!r}: use one of {', '.join(_OPS)}")
    return import_module(f"harness.ops.{op}").route(*arrays, **options)
