"""In a graph, a library call starts early only after another of ours."""

import ctypes

from cuda.bindings import driver

from harness.gpu.calls import checked
from harness.kernels.skinny.family import Skinny
from harness.lab.timing.buffers import RotatingBuffers
from harness.ops.custom.steps import custom_steps, gemm_program
from harness.spec import Problem

PROBLEM, CONFIG = Problem.gemm(64, 1024, 1024, "bf16"), Skinny(64, 32, 1)
EDGE_BYTES, EDGE_TYPE_AT = 8, 2  # of a CUgraphEdgeData


def programmatic_edges(stream, calls):
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    checked(driver.cuStreamBeginCapture(stream, relaxed))
    for call in calls:
        call()
    graph, count = checked(driver.cuStreamEndCapture(stream)), ctypes.c_size_t(len(calls) - 1)
    tails, heads, edges = (ctypes.create_string_buffer(EDGE_BYTES * count.value) for _ in range(3))
    get_edges = ctypes.CDLL("libcuda.so.1").cuGraphGetEdges_v2
    assert get_edges(ctypes.c_void_p(int(graph)), tails, heads, edges, ctypes.byref(count)) == 0
    return sum(edges.raw[EDGE_TYPE_AT::EDGE_BYTES])


def test_only_an_edge_between_two_of_our_calls_is_programmatic(device, kernels):
    program = gemm_program(PROBLEM, CONFIG, custom_steps(PROBLEM, CONFIG, device.spec), device)
    buffers, stream = RotatingBuffers(PROBLEM, kernels, warm=True), kernels.stream.handle

    def ours():
        program(buffers.addresses(0), stream)

    def other():
        kernels.pause(0)

    assert programmatic_edges(stream, [other, ours, other, ours]) == 0
    assert programmatic_edges(stream, [other, ours, ours, ours, other, ours]) == 2
