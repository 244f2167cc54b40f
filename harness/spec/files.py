"""Writing and hashing files."""

import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Mapping
from itertools import count
from pathlib import Path


def write_atomically(path: Path, contents: bytes, durable: bool = True) -> None:
    """No reader, and no crash, ever sees half of it. Nor does a power cut, if it is `durable`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary.open("wb") as file:
            file.write(contents)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # there is no earlier file, or the disk has no modes
            shutil.copymode(path, temporary)  # or one writer's umask locks the others out
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def set_aside(path: Path) -> Path:
    """Renames `ladder.json` to `ladder.1.json`, or to the first such name that is free."""
    names = (path.with_stem(f"{path.stem}.{number}") for number in count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))


def hash_of_files(files: Mapping[str, Path]) -> str:
    """Of their names and contents."""
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        digest.update(name.encode() + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]
