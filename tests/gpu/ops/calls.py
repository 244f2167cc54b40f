"""Calls of the batched and grouped functions as data, so that their kernels compile all at once."""

import ctypes
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import float64
import torch

import harness
from harness.compiler.build import build_kernel, in_parallel
from harness.gpu.launcher import launch_with_struct

DEVICE = "cuda"
BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


class Call:
    def __init__(self, op, *arrays, **options):
        self.op, self.arrays, self.options = op, arrays, {"backend": "custom"} | options

    def __call__(self, **changes):
        return getattr(harness, self.op)(*self.arrays, **self.options | changes)

    def route(self):
        return harness.route(*self.arrays, op=self.op, **self.options)

    def wanted(self):
        return getattr(float64, self.op)(*self.arrays, **self.options)

    def check(self, **changes):
        wanted = self.wanted()  # first, since the call may be in place
        wanted.check(got := self(**changes))
        return got


def compile_together(jobs):
    """A kernel takes far longer to compile than to test. Under xdist the cores are busy already."""

    def attempt(job):
        with suppress(Exception):  # its own test will say why
            job()

    if "PYTEST_XDIST_WORKER" not in os.environ:
        in_parallel(attempt, jobs)


def compile_calls(builders):
    compile_together([build().route for build in builders])


def integers(*shape, dtype=BF16, most=3):
    return torch.randint(-most, most + 1, shape, device=DEVICE).to(dtype)


def powers_of_two(*shape, dtype=FP32):
    return (2 ** integers(*shape, dtype=FP32, most=1)).to(dtype)


def ends(*values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def surrounded(x, filling=torch.nan):
    """A copy with a margin on every side of every axis, and the array that it lies in."""
    margins = [1] * (x.ndim - 2) + [136, 8]
    whole = x.new_full([n + 2 * m for n, m in zip(x.shape, margins, strict=True)], filling)
    return whole[tuple(slice(m, -m) for m in margins)].copy_(x), whole


def captured(function):
    """Replays a graph of it, and returns what that wrote."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    with torch.cuda.graph(graph, stream=stream):
        result = function()

    def replay():
        graph.replay()
        return result

    return replay


def peak_bytes(function):
    """Beyond what was held before."""
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    function()
    return torch.cuda.max_memory_allocated() - held


class _Copy(ctypes.Structure):
    _fields_ = (("target", ctypes.c_void_p), ("source", ctypes.c_void_p), ("words", ctypes.c_int))


@cache
def _late_copy(device):
    kernel = build_kernel(Path(__file__).with_name("late_copy.cu"), device.spec.architecture)
    return device.function(kernel, "late_copy")


def copy_late(target, source, device):
    """Lets the next launch start at once, and copies a millisecond later."""
    copy = _Copy(target.data_ptr(), source.data_ptr(), source.nbytes // 4)
    launch_with_struct(_late_copy(device), 1, 32, copy, torch.cuda.current_stream().cuda_stream)
