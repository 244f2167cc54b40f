"""One kernel launch, as a plan states it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    entry: str  # the `extern "C" __global__` function
    grid: int  # blocks, not clusters; flat, because y and z stop at 65,535
    threads: int
    args: Sequence[object]  # each is an Operand, Workspace, TensorMap, int, float or packed struct
    shared_bytes: int = 0
    cluster: int = 1  # blocks in a cluster
    dependent: bool = False  # may start early; the kernel must call `griddepcontrol.wait`
