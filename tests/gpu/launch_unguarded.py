"""Launches each kernel on arrays with no guard bytes, so that a sanitizer sees any overrun."""

from support import padded, with_layouts
from test_pipelines import CONFIGS, Production

from harness.gpu.device import current_device
from harness.gpu.launcher import Launcher
from harness.gpu.memory import Buffer
from harness.gpu.stream import Stream
from harness.spec import Problem
from harness.spec.operands import address_list
from harness.spec.problem import OPS
from harness.stage import all_stages, every_stage


def cases():
    ragged = with_layouts(Problem.gemm(137, 267, 203), **{x: {"pitch": 272} for x in "abd"})
    for stage in all_stages():
        yield stage, ragged
        yield stage, Problem.gemm(137, 267, 200 if stage.needs_hopper else 203)
    for stage in every_stage():
        if stage.problems:
            own = stage.problems[0]
            yield (
                stage,
                padded(Problem.dense("gemm", (137, 267, 403), own.dtype.name, own.epilogue)),
            )
    for config in CONFIGS:
        yield Production(config), Problem.dense("gemm", (137, 267, 1003), "bf16", "bias_gelu")
    for op in OPS[1:]:
        for stage in all_stages(op):
            for dtype in ("fp16", "fp32"):
                yield stage, padded(Problem.dense(op, (137, 267), dtype))
        for dtype in ("fp16", "fp32"):
            for shape in ((137, 267), (138, 266)):
                yield all_stages(op)[-1], Problem.dense(op, shape, dtype)


if __name__ == "__main__":
    device = current_device()
    stream = Stream()
    for entrant, problem in cases():
        run = Launcher(entrant.steps(problem, device.spec), device)
        buffers = {o: Buffer(m.offset + m.extent[1]) for o, m in problem.operands.items()}
        places = {o: buffers[o].address + m.offset for o, m in problem.operands.items()}
        workspace = Buffer(run.workspace_bytes)
        run(address_list(places, workspace.address), stream.handle)
        stream.synchronize()
        print("launched", entrant.name)
