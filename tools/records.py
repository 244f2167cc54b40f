"""What the records of runs on an H100 have in common."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.compiler import nvrtc
from harness.gpu import sensors
from harness.gpu.device import current_device
from harness.lab.timing.sources import fingerprint_digest, kernel_sources_hash
from harness.spec.errors import MachineError
from harness.storage.files import write_atomically

REPORTS = Path(__file__).resolve().parent.parent / "reports"


def describe_machine() -> dict[str, str]:
    device = current_device()
    if not device.spec.is_hopper:
        raise MachineError(f"the GPU tests need an H100, and this GPU is the {device.name}")
    return {
        "gpu": device.name,
        "driver": sensors.driver_version(device) or "unknown",
        "nvrtc": ".".join(map(str, nvrtc.version())),
    }


def write_record(path: Path, machine: dict[str, str], seconds: float, own: dict[str, Any]) -> None:
    """`sources` is of the code that ran, even where the fingerprint is out of date."""
    head = {"format": 1, "date": datetime.now(UTC).date().isoformat(), **machine}
    head |= {"fingerprint": fingerprint_digest(), "sources": kernel_sources_hash()}
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(head | {"seconds": round(seconds, 1)} | own, indent=1)
    write_atomically(path, f"{text}\n".encode())
    print(f"{path} is written, after {seconds:.0f} s")
