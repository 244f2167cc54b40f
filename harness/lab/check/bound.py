"""The checker's inputs, and the bound as its kernel takes it."""

import ctypes
from dataclasses import dataclass
from statistics import fmean

from ml_dtypes import finfo

from harness.spec import Problem
from harness.spec.bound import tolerance
from harness.spec.dtypes import numpy_dtype_named
from harness.spec.epilogue.activate import ACTIVATIONS

_INTEGERS = range(-4, 5)  # as `fill` in kernels.cu draws them


@dataclass(frozen=True)
class Inputs:
    """Standard normal values or small integers, times `scale`."""

    seed: int
    integers: bool = False
    scale: float = 1.0
    # For another library: groups as they are timed, and a bound that lets it round at every step.
    for_peer: bool = False

    @property
    def mean_square(self) -> float:
        """Of one value. It is also the standard deviation of a product of two."""
        return self.scale**2 * (fmean(x * x for x in _INTEGERS) if self.integers else 1)

    def __str__(self) -> str:
        return "small-integer inputs" if self.integers else "random normal inputs"


class Bound(ctypes.Structure):
    """Mirrors `Bound` in judge.cuh."""

    _fields_ = (
        ("alpha", ctypes.c_double),
        ("beta", ctypes.c_double),
        ("sum_absolute", ctypes.c_double),
        ("sum_relative", ctypes.c_double),
        ("epilogue_relative", ctypes.c_double),
        ("smallest", ctypes.c_double),
        ("largest", ctypes.c_double),
        ("mantissa_bits", ctypes.c_int),
        ("activation", ctypes.c_int),
        ("gated", ctypes.c_int),
        ("saturates", ctypes.c_int),
    )


def bound_for(
    problem: Problem, inputs: Inputs, fp16_sums: bool = False, typical_term: float | None = None
) -> Bound:
    """`typical_term` is for inputs whose scales make a sum's terms larger or smaller."""
    output = problem.d.dtype
    typical = inputs.mean_square if typical_term is None else typical_term
    allowed = tolerance(problem, inputs.integers, typical, fp16_sums, unfused=inputs.for_peer)
    return Bound(
        alpha=problem.alpha,
        beta=problem.beta if problem.c else 0,
        **allowed._asdict(),
        smallest=output.smallest,
        largest=float(finfo(numpy_dtype_named(output.numpy_name)).max),  # type: ignore[no-untyped-call]
        mantissa_bits=output.mantissa_bits,
        activation=(None, *ACTIVATIONS).index(problem.activation),
        gated=problem.up is not None,
        saturates=output.is_fp8,
    )
