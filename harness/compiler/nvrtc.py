"""One call of NVRTC."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from cuda.bindings import nvrtc

from harness.spec.errors import CompileError, MachineError


@cache
def version() -> tuple[int, int]:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise MachineError(
            f"NVRTC did not load ({str(error).splitlines()[0]}): in the checkout, run "
            "`pip install '.[cu13]'`, or '.[cu12]' for a driver older than 580"
        ) from None
    return major, minor


def compile_source(
    source: bytes, path: Path, options: Sequence[str], headers: Mapping[str, bytes] | None = None
) -> tuple[bytes, str]:
    """The cubin and the log. Messages and line information refer to `path`.

    `headers` stand in for the files that are included by those names.
    """
    names, texts = [name.encode() for name in headers or {}], list((headers or {}).values())
    options = [*options, "--ptxas-options=-v"]
    if version() >= (12, 9):
        options.append("--no-cache")  # a hit in NVRTC's own cache comes without the report
    _, program = nvrtc.nvrtcCreateProgram(source, bytes(path), len(names), texts, names)
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        raw_log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, raw_log)
        log = raw_log.rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"{path} did not compile:\n{log.strip() or status.name}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)
