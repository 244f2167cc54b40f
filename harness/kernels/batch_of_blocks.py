"""How an elementwise kernel's blocks share a batch. Mirrors batch_of_blocks.cuh."""

import math

from harness.spec.matrix import Matrix


def batch_of_blocks(output: Matrix, blocks_each: int) -> tuple[int, dict[str, object]]:
    """The grid, and the argument. A matrix that the batch repeats is written once."""
    sizes = {str(i): size if stride else 1 for i, (size, stride) in enumerate(output.batch)}
    return blocks_each * math.prod(sizes.values()), {"blocks": blocks_each, "sizes": sizes}
