"""Writing and hashing files."""

import hashlib
import os
import uuid
from collections.abc import Mapping
from pathlib import Path


def write_atomically(path: Path, contents: bytes) -> None:
    """No reader, and no crash, ever sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        temporary.write_bytes(contents)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def hash_of_files(files: Mapping[str, Path]) -> str:
    """Of their names and contents."""
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        digest.update(name.encode() + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]
