"""What Nsight Compute saw of one kernel beside cuBLAS: the `profile` command's file."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from harness.spec.errors import InputError
from harness.spec.files import write_atomically
from harness.spec.results import fits

FORMAT = 1


@dataclass(frozen=True)
class Counters:
    """One launch. A counter that the GPU does not have is None."""

    function: str
    tensor_pipe_percent: float | None
    dram_read_bytes: float | None
    dram_write_bytes: float | None
    l2_bytes: float | None
    l2_read_bytes: float | None
    l2_hit_percent: float | None
    bank_conflicts: float | None
    occupancy_percent: float | None
    registers: float | None
    stalls: dict[str, float]  # the top reasons, as percentages of all stall cycles


@dataclass(frozen=True)
class Profile:
    kernel: str  # the stage's name
    problem: str  # such as "4096x4096x4096 fp16"
    gpu: str
    ours: Counters
    baseline: Counters | None  # cuBLAS; a memory-bound stage has none

    def save(self, path: Path) -> None:
        document = {"format": FORMAT, "kind": "profile"} | asdict(self)
        write_atomically(path, (json.dumps(document, indent=1) + "\n").encode())

    @staticmethod
    def load(path: Path) -> "Profile":
        try:
            document = json.loads(path.read_bytes())
            if document["format"] != FORMAT:
                raise ValueError(f"format {document['format']} needs a newer gemm-staircase")
            ours, baseline = Counters(**document["ours"]), document["baseline"]
            kernel, problem, gpu = (document[key] for key in ("kernel", "problem", "gpu"))
            theirs = None if baseline is None else Counters(**baseline)
            profile = Profile(kernel, problem, gpu, ours, theirs)
            _check_types(profile)
            return profile
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"cannot read the profile {path} ({error}): profile again") from None


def _check_types(record: Profile | Counters) -> None:
    for field in fields(record):
        value = getattr(record, field.name)
        if isinstance(value, Counters):
            _check_types(value)
        elif not fits(value, field.type):
            raise ValueError(f'it has {value!r} for "{field.name}"')
