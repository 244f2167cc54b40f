"""The lab on the CPU: its kernels compiled by g++, the host's memory, and NumPy for cuBLASLt."""

import ctypes
import re
from functools import cache
from types import SimpleNamespace

import numpy as np
from grouped_results import result_of
from host import host_library

from harness.emulator.machine.global_memory import elements_in
from harness.gpu.cublaslt import require_expressible
from harness.gpu.memory import Buffer
from harness.lab.check import kernels
from harness.lab.check.references import plain, products
from harness.spec import A, B, D
from harness.spec.device import H100

# One thread, whose loops then cover all the work. There is no fp8.
_CUDA = """
#include <math.h>
#include <string.h>
#include "judge.cuh"
#define __global__
constexpr struct { int x; } gridDim{1}, blockDim{1}, blockIdx{0}, threadIdx{0};
struct fp16 { _Float16 value; };
struct bf16 { uint16_t bits; };
using fp32 = float;
int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
namespace ptx {
float to_float(float x) { return x; }
float to_float(fp16 x) { return x.value; }
float to_float(bf16 x) { return __builtin_bit_cast(float, uint32_t(x.bits) << 16); }
template <class T> T from_float(float x) {
  const uint32_t bits = __float_as_int(x);
  if constexpr (same_type<T, bf16>) return {uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  else if constexpr (same_type<T, fp16>) return {_Float16(x)};
  else return x;
}
}
template <class T> void atomicAdd(T* at, T x) { *at += x; }
template <class T> void atomicMin(T* at, T x) { *at = smaller(*at, x); }
template <class T> void atomicMax(T* at, T x) { *at = larger(*at, x); }
#define cospif(x) cosf(3.14159265f * (x))
#define pause idle
int64_t clock64() { return 0; }
"""


@cache
def _library():
    names = ("view.cuh", "experts.cuh", "kernels.cu")
    source = "".join(kernels.SOURCE.with_name(name).read_text() for name in names)
    source = re.sub(r"#(include|pragma).*", "", source)
    return host_library(_CUDA + source, kernels.SOURCE.parent)


def array_at(address, matrix):
    low, high = matrix.extent
    memory = np.ctypeslib.as_array((ctypes.c_uint8 * (high - low)).from_address(address + low))
    return elements_in(memory, -low, matrix)


class _Kernels(kernels.LabKernels):
    def __init__(self):
        self.device = SimpleNamespace(spec=H100)
        self.stream = SimpleNamespace(handle=0, synchronize=lambda: None)
        self._answer = Buffer(ctypes.sizeof(kernels.Tally))

    def _launch(self, name, argument):
        getattr(_library(), name)(argument)


class _Matmul:
    workspace_bytes = 0

    def __init__(self, problem, device):
        require_expressible(problem)
        self._problem = problem

    def candidates(self, count, exact_sums):
        return [self]

    def __call__(self, addresses, stream):
        matrices = self._problem.operands
        assert all(addresses[o] % matrix.alignment == 0 for o, matrix in matrices.items())
        a, b, d = (array_at(addresses[o], matrices[o]) for o in (A, B, D))
        d[...] = a.astype(float) @ b.astype(float).swapaxes(-1, -2)


def host_kernels(monkeypatch):
    def allocate(self, size):
        self.size, self.memory = size, np.full(size + 256, 0xFF, np.uint8)
        self.address = self.memory.ctypes.data + -self.memory.ctypes.data % 256

    monkeypatch.setattr(Buffer, "__init__", allocate)
    monkeypatch.setattr(
        Buffer, "fill", lambda self, x, _: ctypes.memset(self.address, x, self.size)
    )
    monkeypatch.setattr(Buffer, "write", lambda self, x, _: ctypes.memmove(self.address, x, len(x)))
    monkeypatch.setattr(Buffer, "read", lambda self, _: ctypes.string_at(self.address, self.size))
    for module in (plain, products):
        monkeypatch.setattr(module, "Matmul", _Matmul)
    return _Kernels()


class InNumPy:
    """A `Runnable` that computes a problem with a grouping. `mistake` names one to make."""

    workspace_bytes = 0

    def __init__(self, problem, mistake=None):
        self.problem, self.mistake = problem, mistake

    def __call__(self, addresses, stream):
        arrays = {o: array_at(addresses[o], m) for o, m in self.problem.operands.items()}
        arrays[D][...] = result_of(self.problem, arrays, self.mistake)
