"""What the tests share: odd problems, edited stages and the command line."""

import shutil
import subprocess
import sys
from dataclasses import replace

from harness.spec.matrix import Matrix
from harness.stage import Stage, find_stage

AWKWARD_SHAPES = [
    *[(1, 1, 1), (33, 32, 32), (35, 79, 19), (1752, 4720, 584), (8, 50257, 768)],
    *[(m, 512, 512) for m in (1, 8, 63, 64, 65)],
    *[(136, 264, k) for k in (8, 72, *range(64, 64 * 10, 64))],
    *[(1408, 1408, 384), (128, 128, 64), (8, 8192, 8192)],
]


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
