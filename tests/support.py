"""What the tests share: odd problems, edited stages and the command line."""

import shutil
import subprocess
import sys
from dataclasses import replace

from harness.spec.matrix import Matrix
from harness.stage import Stage, find_stage


def laid_out(matrix, transposed=False, pitch=None, shift=0):
    """The same matrix with another storage order, pitch or starting element."""
    rows, cols, dtype = matrix.rows, matrix.cols, matrix.dtype
    strides = (1, max(pitch or 0, rows)) if transposed else (pitch or cols, 1)
    return Matrix.strided(rows, cols, dtype, *strides, shift * dtype.size)


def with_layouts(problem, **layouts):
    """`with_layouts(problem, a={"pitch": 65})`"""
    return replace(problem, **{k: laid_out(getattr(problem, k), **v) for k, v in layouts.items()})


def padded(problem):
    """At pitches that TMA takes, whatever the extents."""
    return replace(problem, **{name: getattr(problem, name).aligned_copy() for name in "abd"})


def edited_stage(original, folder, old, new, file="kernel.cu"):
    shutil.copytree(find_stage(original).folder, folder)
    text = (folder / file).read_text()
    assert text.count(old) == 1, f"{old!r} is in {file} {text.count(old)} times"
    (folder / file).write_text(text.replace(old, new))
    return Stage(folder)


def harness(*arguments, **options):
    command = [sys.executable, "-m", "harness", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done
