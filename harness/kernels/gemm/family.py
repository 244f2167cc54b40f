"""What the families that are composed from these headers have in common."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, TypeVar

from harness.kernels.family import Column, Columns, Config, Hazard, KernelFamily
from harness.kernels.gemm.cost import Work
from harness.kernels.gemm.cost_constants import FITTED, SMS_ONLY, Constants
from harness.kernels.gemm.dependent_launch import AT_ONCE, BY_THE_RING, SURVIVES_BYTES, lead_for
from harness.kernels.gemm.formats import format_of
from harness.kernels.gemm.formats.block_scaled import BlockScaled
from harness.spec import BlockScales, DeviceSpec, Problem, ceil_div
from harness.spec.dtypes import FP32
from harness.spec.operands import Operand
from harness.spec.program import Step

WIDTHS = range(8, 257, 8)  # of a wgmma


class Traits(NamedTuple):
    """What of a problem, apart from its sizes, rules configurations out."""

    promotes: bool
    weights: int
    a_column_major: bool
    b_column_major: bool
    has_c: bool  # or any other input with a value for each output
    vectors: tuple[int, int]  # that the epilogue prefetches: by row, and by column
    scale_sharing: int = 0  # the rows of B that have one block scale, or 0 with no such scales

    @staticmethod
    def of(problem: Problem) -> "Traits":
        a, b = problem.a.is_column_major, problem.b.is_column_major
        by_row, by_column = (sum(x.vectors[axis] for x in problem.operations) for axis in (0, 1))
        format = format_of(problem)
        sharing = format.sharing if isinstance(format, BlockScaled) else 0
        vectors = by_row, by_column
        has_c = bool(problem.c) or Operand.SUMS in problem.operands
        return Traits(problem.promotes, problem.weights, a, b, has_c, vectors, sharing)


@dataclass(frozen=True)
class TileConfig(Config):
    block_m: int
    block_n: int
    consumers: int
    swapped: int = field(default=0, kw_only=True)
    half_ring: int = field(default=0, kw_only=True)
    lead_us: int = field(default=0, kw_only=True)

    @property
    def tile_m(self) -> int:
        return self.block_n if self.swapped else self.block_m

    @property
    def tile_weights(self) -> int:
        """The rows of B in a tile, or of the gate and the up weights together."""
        return self.block_m if self.swapped else self.block_n

    def accumulators(self, traits: Traits) -> int:
        """Registers, in each consumer thread."""
        wgmmas = ceil_div(self.block_m, 64 * self.consumers)
        in_two_chunks = traits.scale_sharing and (wgmmas, self.block_n) == (1, 256)
        return (wgmmas * self.block_n + traits.promotes * self.block_n // (1 + in_two_chunks)) // 2

    def loads(self, traits: Traits, cluster_m: int = 1, cluster_n: int = 1) -> bool:
        """Whether each block's share of a tile is whole swizzle patterns of 8 rows."""
        tile_n = self.tile_weights // traits.weights
        return not (
            (traits.weights > 1 and self.swapped)
            or tile_n % (8 if traits.b_column_major else 8 * cluster_m)
            or (not traits.a_column_major and self.tile_m % (8 * cluster_n))
        )

    def hazards(
        self, problem: Problem, steps: Sequence[Step], device: DeviceSpec
    ) -> tuple[Hazard, Hazard]:
        if not self.half_ring or steps[-1].launch.grid > device.sms:
            return Hazard.CROWDING, Hazard.NONE
        if lead_for(problem, self.lead_us) < AT_ONCE:
            return Hazard.NONE, Hazard.CROWDING | Hazard.EARLY_PREFETCH
        evicts = problem.bytes_moved > SURVIVES_BYTES
        return Hazard.EARLY_PREFETCH if evicts else Hazard.NONE, Hazard.CROWDING

    def tile_in_words(self) -> str:
        consumers = f"{self.consumers} consumer warpgroup{'s' * (self.consumers > 1)}"
        return f"{self.block_m}x{self.block_n}, {consumers}"

    def in_words(self, *own: str) -> str:
        lead = {0: "", AT_ONCE: "early", BY_THE_RING: "lead by the ring"}.get(
            self.lead_us, f"lead {self.lead_us} us"
        )
        tile, swapped = f"{self.kernel} {self.block_m}x{self.block_n}", "swapped" * self.swapped
        return ", ".join(filter(None, [tile, swapped, *own, "half ring" * self.half_ring, lead]))


def in_runs(count: int) -> Hashable:
    """The order of a sum that walks each of `count` equal runs of K forwards, then adds them."""
    return "runs of K", count


Own = TypeVar("Own", bound=TileConfig)


class TileFamily(KernelFamily[Own]):
    UNMODELLED: ClassVar[dict[str, int]] = {"lead_us": 0}  # only timing tells these knobs apart

    def __init__(self) -> None:
        self._configs: dict[Traits, Columns[Own]] = {}
        self._offered: dict[Traits, set[Own]] = {}

    @abstractmethod
    def candidates(self, traits: Traits) -> Iterator[Own]:
        """Those that compile, by an estimate of their registers. A rare mix of layouts still
        spills, and is only slower."""

    @abstractmethod
    def work(self, problem: Problem, of: Columns[Own], device: DeviceSpec, m: Column) -> Work: ...

    @abstractmethod
    def microseconds(
        self, problem: Problem, of: Columns[Own], work: Work, c: Constants
    ) -> Column: ...

    def declines(self, problem: Problem, device: DeviceSpec) -> str | None:
        if not device.is_hopper:
            return f"our GEMM kernels need Hopper, and this is an {device.name}"
        if problem.dtype == FP32 and not problem.numerics.tf32:
            return 'our GEMM kernels do not take fp32 inputs, unless precision="tf32"'
        others = (x for x in problem.aspects if not isinstance(x, BlockScales) or not problem.k)
        return next((f"our GEMM kernels take no product {x}" for x in others), None)

    def configs(self, problem: Problem) -> Columns[Own]:
        if (traits := Traits.of(problem)) not in self._configs:
            self._configs[traits] = Columns(tuple(self.candidates(traits)))
        return self._configs[traits]

    def cost(
        self,
        problem: Problem,
        of: Columns[Own],
        device: DeviceSpec,
        m: Column,
        sms_only: bool = False,
    ) -> Column:
        work = self.work(problem, of, device, m)
        return self.microseconds(problem, of, work, SMS_ONLY if sms_only else FITTED)

    def offers(self, problem: Problem, config: Own, device: DeviceSpec) -> bool:
        if (traits := Traits.of(problem)) not in self._offered:
            self._offered[traits] = set(map(self._modelled, self.configs(problem).configs))
        return self._modelled(config) in self._offered[traits]

    def _modelled(self, config: Own) -> Own:
        return replace(config, **self.UNMODELLED)

    def with_other_leads(self, config: Own) -> list[Own]:
        """The same kernel, with the next launch let in at other times."""
        leads = (2, 4, 6, 9, AT_ONCE) if config.half_ring else (0, 2, AT_ONCE)
        return [replace(config, lead_us=lead) for lead in leads if lead != config.lead_us]

    def hazards(
        self, problem: Problem, config: Own, steps: Sequence[Step], device: DeviceSpec
    ) -> tuple[Hazard, Hazard]:
        return config.hazards(problem, steps, device)

    def box_rows(self, steps: Sequence[Step]) -> int:
        return steps[0].kernel.A_BOX_ROWS

    def waves(self, problem: Problem, config: Own, device: DeviceSpec) -> float:
        return float(self.work(problem, Columns([config]), device, problem.m).waves[0])

    def facts(self, problem: Problem, config: Own, device: DeviceSpec) -> dict[str, str]:
        return {
            "tile": config.tile_in_words(),
            "waves": f"{self.waves(problem, config, device):.2f}",
        }
