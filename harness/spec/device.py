"""What a plan may know about the GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeviceSpec:
    name: str
    capability: tuple[int, int]
    sms: int
    shared_bytes: int  # the most that one block can have
    # How many clusters of 1, 2, ... 8 blocks run at once, when a block fills its SM.
    resident_clusters: tuple[int, ...]

    @property
    def is_hopper(self) -> bool:
        return self.capability == (9, 0)

    @property
    def has_dependent_launch(self) -> bool:
        return self.capability >= (9, 0)

    @property
    def architecture(self) -> str:
        """The compiler's target. wgmma and setmaxnreg need the `a` of `sm_90a`."""
        major, minor = self.capability
        return f"sm_{major}{minor}{'a' if self.is_hopper else ''}"

    def clusters_that_fit(self, blocks: int) -> int:
        """Fewer than `sms // blocks` for large clusters, which cannot straddle a GPC."""
        return self.resident_clusters[blocks - 1]


# What `build` and the tests plan for where there is no GPU.
H100 = DeviceSpec(
    "NVIDIA H100 80GB HBM3", (9, 0), 132, 227 * 1024, (132, 66, 39, 30, 22, 17, 15, 15)
)
