"""Where headers come from, and which ones a source file reaches."""

import os
import re
from functools import cache
from importlib import metadata
from pathlib import Path

from harness.compiler import nvrtc
from harness.spec.errors import MachineError

INCLUDE = Path(__file__).parent.parent / "include"

# For each CUDA major version: the wheel that holds a header, and the header.
_WHEELS = {
    12: {"nvidia-cuda-runtime-cu12": "mma.h", "nvidia-cuda-nvcc-cu12": "crt/mma.h"},
    13: {"nvidia-cuda-runtime": "mma.h", "nvidia-cuda-crt": "crt/mma.h"},
}
_INCLUDE_LINE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


def reached_from(source: Path) -> tuple[dict[Path, bytes], bool]:
    """The text of `source` and all that it includes, and whether it needs CUDA's own headers."""
    texts: dict[Path, bytes] = {}
    needs_cuda, waiting = False, [source]
    while waiting:
        path = waiting.pop()
        if path in texts:
            continue
        texts[path] = path.read_bytes()
        for name in _INCLUDE_LINE.findall(texts[path]):
            places = (folder / name.decode() for folder in (path.parent, source.parent, INCLUDE))
            if found := next((place for place in places if place.is_file()), None):
                waiting.append(found.resolve())
            else:
                needs_cuda = True
    return texts, needs_cuda


@cache
def cuda_folders() -> dict[Path, str]:
    """The folders with `<mma.h>` and its kin, to their origins: wheels first, then a toolkit."""
    major, folders = nvrtc.version()[0], {}
    for wheel, header in _WHEELS.get(major, {}).items():
        found = _in_wheel(wheel, header) or _in_toolkit(header, major)
        if found is None:
            raise MachineError(
                f"CUDA's header {header} is missing: in the checkout, run "
                f"`pip install '.[cu{major}]'`, which brings {wheel}"
            )
        folders[found[0]] = found[1]
    return folders


def _in_wheel(wheel: str, header: str) -> tuple[Path, str] | None:
    try:
        distribution = metadata.distribution(wheel)
    except metadata.PackageNotFoundError:
        return None
    for file in distribution.files or []:
        if file.as_posix().endswith(f"/include/{header}"):
            folder = Path(str(file.locate())).parents[header.count("/")]
            return folder, f"{wheel} {distribution.version}"
    return None


def _in_toolkit(header: str, major: int) -> tuple[Path, str] | None:
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    for folder in (Path(home, "include") for home in homes if home):
        if (folder / header).is_file() and (folder / "cuda.h").is_file():
            found = re.search(r"#define CUDA_VERSION (\d+)", (folder / "cuda.h").read_text())
            if found and int(found[1]) // 1000 == major:
                return folder, f"toolkit {found[1]}"
    return None
