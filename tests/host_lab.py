"""The lab on the CPU: its kernels compiled by g++, the host's memory, and NumPy for cuBLASLt."""

import ctypes
import re
from functools import cache
from types import SimpleNamespace

import numpy as np
from grouped_results import result_of
from host import host_library
from quantised_results import outputs_of

from harness.emulator.machine.global_memory import elements_in
from harness.gpu.cublaslt import require_expressible
from harness.gpu.memory import Buffer
from harness.lab.check import kernels
from harness.lab.check.references import plain, products
from harness.spec import A, B, D
from harness.spec.aspects.aspect import SINGLE, UNQUANTISED
from harness.spec.device import H100

# One thread, whose loops then cover all the work.
_CUDA = """
#include <math.h>
#include <string.h>
#include "judge.cuh"
#define __global__
constexpr struct { int x; } gridDim{1}, blockDim{1}, blockIdx{0}, threadIdx{0};
struct fp16 { _Float16 value; };
struct bf16 { uint16_t bits; };
using fp32 = float;
struct e4m3 { uint8_t bits; };
using e5m2 = e4m3;  // which no test here uses
#define __CUDA_ARCH__ 900
float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
namespace ptx {
float to_float(float x) { return x; }
float to_float(fp16 x) { return x.value; }
float to_float(bf16 x) { return __builtin_bit_cast(float, uint32_t(x.bits) << 16); }
float to_float(e4m3 x) {
  const int exponent = x.bits >> 3 & 15, steps = x.bits % 8 + (exponent ? 8 : 0);
  const float size = x.bits % 128 == 127 ? NAN : ldexpf(steps, larger(exponent, 1) - 10);
  return x.bits & 128 ? -size : size;
}
e4m3 to_e4m3(float x) {
  const float size = fminf(fabsf(x), 448);
  const int exponent = ilogbf(fmaxf(size, 0x1p-6f));
  return {uint8_t(128 * (x < 0) + 8 * (exponent + 6) + rintf(ldexpf(size, 3 - exponent)))};
}
template <class T> T from_float(float x) {
  const uint32_t bits = __float_as_int(x);
  if constexpr (same_type<T, bf16>) return {uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  else if constexpr (same_type<T, fp16>) return {_Float16(x)};
  else if constexpr (same_type<T, e4m3>) return to_e4m3(x);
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
    names = ("view.cuh", "random.cuh", "experts.cuh", "formats.cuh", "kernels.cu")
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

    def launch(self, name, argument):
        getattr(_library(), name)(argument)


class _Matmul:
    workspace_bytes = 0

    def __init__(self, problem, device):
        require_expressible(problem)
        assert not problem.numerics.tf32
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
    """A `Runnable` that computes a problem in NumPy. `mistake` names one to make."""

    workspace_bytes = 0

    def __init__(self, problem, mistake=None):
        self.problem, self.mistake = problem, mistake

    def __call__(self, addresses, stream):
        arrays = {o: array_at(addresses[o], m) for o, m in self.problem.operands.items()}
        problem = self.problem
        if (
            problem.grouping == SINGLE
            or problem.quantisation != UNQUANTISED
            or problem.numerics.tf32
        ):
            for operand, values in outputs_of(problem, arrays, self.mistake).items():
                arrays[operand][...] = values
        else:
            arrays[D][...] = result_of(problem, arrays, self.mistake)
