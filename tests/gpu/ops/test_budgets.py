"""What a call costs on the host, and in memory."""

import copy
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

import harness

FIRST_CALL = """
import time, torch
a = torch.ones(4096, 4096, dtype=torch.bfloat16, device="cuda")
torch.cuda.synchronize()
start = time.perf_counter()
import harness
harness.matmul(a, a.T, backend="custom")
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""

# Prints the seconds that `accelerate` took, and then those that each call held the host for.
ANY_LENGTH = """
import random, time, torch
from harness.torch import accelerate

sizes = [(4096, n) for n in (4096, 1024, 1024, 4096, 14336, 14336)] + [(14336, 4096)]
kind = {"device": "cuda", "dtype": torch.bfloat16}
layers = torch.nn.ModuleList(torch.nn.Linear(k, n, bias=False, **kind) for k, n in sizes)
inputs = {k: torch.randn(16384, k, **kind) for k in (4096, 14336)}
torch.empty(1 << 30, **kind)  # which PyTorch keeps, so that no call waits for the driver's memory
torch.set_grad_enabled(False)

def timed(function, argument):
    torch.cuda.synchronize()
    start = time.perf_counter()
    function(argument)
    print(time.perf_counter() - start)

timed(accelerate, layers)
draw = random.Random(0)
for _ in range(200):
    length = round(16384 ** draw.random())  # as many short ones as long ones
    for layer in layers:
        timed(layer, inputs[layer.in_features][:length])
"""
STALL_SECONDS = 0.02  # no build is this quick


def host_microseconds(call, arguments, torch):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for argument in arguments:
        call(argument)
    return (time.perf_counter() - start) / len(arguments) * 1e6


def await_background_builds():
    """They take turns at the GIL, which slows only a call that runs Python."""
    for _ in range(300):
        before = time.process_time()
        time.sleep(0.1)
        if time.process_time() - before < 0.02:
            return


@pytest.fixture
def host_ratio(torch, record_property):
    """Ours against PyTorch's, in turns. A round is short enough that no launch queue fills."""

    def measure(ours, theirs, rounds, summary=min):
        if summary is min:  # or else a round's inputs must stay unseen
            ours(rounds[0][0])
        await_background_builds()
        times = [[host_microseconds(call, r, torch) for call in (ours, theirs)] for r in rounds]
        our_time, their_time = map(summary, zip(*times, strict=True))
        figures = f"{our_time:.1f} us a call, against {their_time:.1f} for PyTorch"
        record_property("measured", f"{figures}: {our_time / their_time:.2f}")
        return our_time / their_time

    return measure


def twin_layers(torch, k, n, bias=False):
    from harness.torch import accelerate

    layer = torch.nn.Linear(k, n, bias=bias, device="cuda", dtype=torch.bfloat16)
    return accelerate(copy.deepcopy(layer)), layer


def ones(torch, *shape):
    return torch.ones(shape, dtype=torch.bfloat16, device="cuda")


@pytest.mark.exclusive
@pytest.mark.parametrize("shape", [(16, 4096, 4096), (1024, 1024, 1024)], ids=str)
def test_a_repeated_call_costs_less_than_torch_mm(shape, torch, host_ratio):
    m, n, k = shape
    a, b = ones(torch, m, k), ones(torch, n, k).T
    calls = (lambda a: harness.matmul(a, b, backend="custom"), lambda a: torch.mm(a, b))
    assert host_ratio(*calls, [[a] * 200] * 15) <= 1.0


@pytest.mark.exclusive
@pytest.mark.parametrize("bias", [False, True], ids=["no bias", "a bias"])
def test_host_time_of_a_layer_with_no_grad(bias, torch, host_ratio):
    layers, x = twin_layers(torch, 4096, 4096, bias), ones(torch, 16, 1, 4096)
    with torch.no_grad():
        assert host_ratio(*layers, [[x] * 200] * 25) <= 1.0


@pytest.mark.exclusive
@pytest.mark.parametrize("is_ours", [True, False], ids=["on our kernels", "left to PyTorch"])
def test_host_time_of_a_layer_forward_and_backward(is_ours, torch, host_ratio, request):
    if is_ours:  # a product that is really long would fill the GPU's queue
        request.getfixturevalue("no_product_is_too_short")
    x, grad = ones(torch, 2, 64, 1024).requires_grad_(), ones(torch, 2, 64, 1024)

    def step(layer):
        return lambda x: torch.autograd.grad(layer(x), (x, layer.weight), grad)

    assert host_ratio(*map(step, twin_layers(torch, 1024, 1024)), [[x] * 50] * 25) <= 1.25


@pytest.mark.exclusive
def test_host_time_of_a_layer_whose_m_is_always_new(torch, host_ratio):
    layers, x = twin_layers(torch, 4096, 5120), ones(torch, 4096, 4096)  # no other test's weight
    inputs = [x[:length] for length in random.Random(0).sample(range(1, 4097), 900)]
    with torch.no_grad():
        # Other lengths build and load the kernels on both sides, and fill the allocator.
        for earlier in (x, *inputs[:500]):
            layers[0](earlier), layers[1](earlier)
        rounds = [inputs[start : start + 40] for start in range(500, 900, 40)]
        assert host_ratio(*layers, rounds, statistics.median) <= 1.5


@pytest.mark.exclusive
def test_stalls_over_200_lengths_through_a_llama_layer(torch, tmp_path, record_property):
    environment, stalled, figures = os.environ | {"GEMM_STAIRCASE_CACHE": str(tmp_path)}, [], []
    for cache in ("an empty", "a warm"):
        command = [sys.executable, "-c", ANY_LENGTH]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        switching, *calls = map(float, done.stdout.split())
        assert len(calls) == 200 * 7
        stalls = [seconds for seconds in calls if seconds > STALL_SECONDS]
        stalled.append(switching + sum(stalls))
        figures.append(
            f"from {cache} cache, `accelerate` took {switching:.2f} s, and {len(stalls)} calls "
            f"took over {STALL_SECONDS * 1000:.0f} ms, {sum(stalls):.2f} s in all"
        )
    record_property("measured", "; ".join(figures))
    assert stalled[0] < 10
    assert stalled[1] < 2


@pytest.mark.exclusive
def test_a_first_call_takes_under_three_seconds(torch, tmp_path, record_property):
    environment = os.environ | {"GEMM_STAIRCASE_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", FIRST_CALL], env=environment, capture_output=True, check=True
    )
    record_property("measured", f"{float(done.stdout):.1f} s from an empty cache")
    assert float(done.stdout) < 3


@pytest.mark.long
def test_memory_is_flat_over_changing_shapes_and_pointers(torch, record_property):
    a, w = (torch.ones(4200, 4200, dtype=torch.bfloat16, device="cuda") for _ in range(2))

    def resident_after(calls):
        for call in calls:  # 2,500 shapes in each half: more than are remembered
            shape, start = call // 20, call % 20 * 64
            m, k = 1 + shape % 10, 8 * (1 + shape // 10 % 4)
            n = 8 + shape // 40
            harness.matmul(a[start : start + m, :k], w[:n, :k].T, backend="custom")
        torch.cuda.synchronize()
        host = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return host, torch.cuda.memory_reserved()

    (host, gpu), (later_host, later_gpu) = (
        resident_after(range(50_000)),
        resident_after(range(50_000, 100_000)),
    )
    record_property(
        "measured", f"{(later_host - host) / 2**20:+.1f} MiB on the host in 50,000 calls"
    )
    assert later_host - host < 32 << 20
    assert later_gpu - gpu < 8 << 20
