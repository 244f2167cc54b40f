"""Compiles the kernels' plain C++ headers with g++, and loads them with ctypes."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.compiler.headers import INCLUDE


def host_library(source, *include_folders):
    """The `extern "C"` functions of `source`."""
    if not shutil.which("g++"):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("g++ was not found: install it to test the headers on the host")
    options = ["-std=c++20", "-O1", "-shared", "-fPIC", "-Wall", "-Werror", "-ffp-contract=off"]
    options += [f"-I{folder}" for folder in (INCLUDE, *include_folders)]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "host.so")
        command = ["g++", *options, "-x", "c++", "-", "-o", library]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return ctypes.CDLL(str(library))


def pointer(array):
    assert array.flags.c_contiguous
    return array.ctypes.data_as(ctypes.c_void_p)
