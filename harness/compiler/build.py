"""From a `.cu` file to a `Kernel`, through the cache."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache as memoised
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from harness.compiler import cache, headers, nvrtc, ptxas_report
from harness.compiler.cubin import Cubin
from harness.spec.errors import CompileError, HarnessError, InputError
from harness.spec.kernel import Kernel

Item = TypeVar("Item")
Built = TypeVar("Built")


def build_kernel(
    source: Path,
    architecture: str,
    defines: Mapping[str, str] | None = None,
    knobs: Mapping[str, int] | None = None,
    name: str | None = None,
) -> Kernel:
    name, knobs = name or source.stem, knobs or {}
    image, log = _compiled(source.resolve(), _options(source, architecture, defines or {}, knobs))
    cubin = Cubin(image)
    entries = ptxas_report.entries(log, cubin)
    if not entries:
        raise CompileError(f'{source} gave no register report: it needs an extern "C" __global__')
    known = cubin.constants("knob_")
    if unknown := sorted(set(knobs) - set(known)):
        choices = f"its knobs are {', '.join(known)}" if known else "it has no knobs"
        raise InputError(f"{name} has no knob {', '.join(unknown)}: {choices}")
    return Kernel(name, image, known, cubin.constants("export_"), entries, ptxas_report.notes(log))


def in_parallel(
    build: Callable[[Item], Built], items: Iterable[Item]
) -> list[Built | HarnessError]:
    """NVRTC releases the GIL, so threads are enough. One failure does not stop the others."""

    def attempt(item: Item) -> Built | HarnessError:
        try:
            return build(item)
        except HarnessError as error:
            return error

    nvrtc.version()  # a machine without NVRTC is one error, not one for each item
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(attempt, items))


def _options(
    source: Path, architecture: str, defines: Mapping[str, str], knobs: Mapping[str, int]
) -> list[str]:
    overrides = "".join(f'{{"{knob}",{int(value)}}},' for knob, value in sorted(knobs.items()))
    return [
        f"--gpu-architecture={architecture}",
        "--std=c++20",
        "--generate-line-info",
        "--device-as-default-execution-space",
        f"-I{source.resolve().parent}",
        f"-I{headers.INCLUDE}",
        f"-DKNOB_OVERRIDES={overrides}",
        *(f"-D{macro}={value}" for macro, value in sorted(defines.items())),
    ]


def _compiled(source: Path, options: list[str]) -> tuple[bytes, str]:
    texts, needs_cuda = headers.reached_from(source)
    cuda_folders = headers.cuda_folders() if needs_cuda else {}
    options = [*options, *(f"-I{folder}" for folder in cuda_folders)]
    seen = (_compiler_identity(), options, cuda_folders, sorted(texts.items()))
    key = hashlib.sha256(repr(seen).encode()).hexdigest()
    if hit := cache.fetch(key):
        return hit
    image, log = nvrtc.compile_source(texts[source], source, options)
    # NVRTC reads the headers itself: one saved meanwhile must not be stored under the old key.
    if headers.reached_from(source)[0] == texts:
        cache.store(key, image, log)
    return image, log


@memoised
def _compiler_identity() -> str:
    """NVRTC reports no patch level, so the wheel's version stands in for it."""
    major, minor = nvrtc.version()
    try:
        wheel = metadata.version("nvidia-cuda-nvrtc" + ("-cu12" if major == 12 else ""))
    except metadata.PackageNotFoundError:
        wheel = "toolkit"
    return f"{major}.{minor} {wheel}"
