"""One kernel launch, as a plan states it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    entry: str  # the `extern "C" __global__` function
    grid: int  # blocks, not clusters; flat, because y and z stop at 65,535
    threads: int
    # Each is an operand, Workspace, TensorMap, int or float; None, for an unused parameter;
    # or a tuple, for a struct whose members each take 8 bytes.
    args: Sequence[object]
    shared_bytes: int = 0
    cluster: int = 1  # blocks in a cluster
    dependent: bool = False  # may start early; the kernel must call `griddepcontrol.wait`
