"""Chooses between our kernels and cuBLASLt, and says why."""

from dataclasses import dataclass, replace

from harness.gpu.cublaslt import ROUNDS_IN_PLACE, Algorithm, rounds_twice_in_place
from harness.gpu.device import Device
from harness.gpu.program import Program
from harness.kernels.families import config_from, families_for, family_of
from harness.kernels.family import Config
from harness.kernels.repacking import after_repacking, repacked_inputs
from harness.ops.custom.steps import custom_steps, gemm_program, why_not_custom
from harness.ops.select.reuse import Pick, already_built, ideal
from harness.ops.select.rules import MOST_REGRET, untuned_preference
from harness.ops.select.tuned import stored_algorithm, tuned_for
from harness.ops.vendor.offers import offers, why_not_vendor
from harness.spec import DeviceSpec, Problem, Unsupported
from harness.spec.route import Route
from harness.storage.tuning_table import Tuned

BACKENDS = ("auto", "custom", "cublas")


@dataclass(frozen=True)
class Choice:
    backend: str  # "custom" or "cublas"
    reason: str
    config: Config | None = None  # None with nothing to multiply
    algorithm: Algorithm | None = None  # None for the heuristic's first pick


def choose(
    problem: Problem, device: DeviceSpec, backend: str, tuned: Tuned | None, pick: Pick = ideal
) -> Choice:
    """Needs no GPU. `pick` gives our configuration where none was tuned."""
    if problem.d.size == 0:
        return Choice("custom", "the output is empty")
    if problem.k == 0 and not problem.aspects:
        return Choice("custom", "K is 0, which leaves only the epilogue")
    obstacle, vendors_obstacle = why_not_custom(problem, device), why_not_vendor(problem)
    if vendors_obstacle and (obstacle or backend == "cublas"):
        raise Unsupported(obstacle or f'{vendors_obstacle}: use backend="auto"')
    if obstacle and backend == "custom":
        raise Unsupported(f'{obstacle}: use backend="auto"')
    reason = obstacle or f'backend="{backend}"'
    # A tuned algorithm is for the fused call, which such a problem must not get.
    algorithm = None if rounds_twice_in_place(problem) else stored_algorithm(tuned)
    if obstacle or backend == "cublas":
        return Choice("cublas", reason, algorithm=algorithm)
    stored = config_from(tuned.config) if tuned and tuned.config else None
    if stored and stored.cuts_k and problem.numerics.batch_invariant:
        stored = None
    favourite: str | None = backend
    if backend == "auto" and vendors_obstacle:
        favourite, reason = "custom", vendors_obstacle
    elif backend == "auto" and rounds_twice_in_place(problem):
        favourite, reason = "custom", ROUNDS_IN_PLACE
    elif backend == "auto" and tuned and stored:  # `algos --sweep` alone has not timed ours
        favourite, reason = tuned.winner, _measurement(tuned)
    elif backend == "auto" and families_for(after_repacking(problem), device)[0].is_last_resort:
        favourite, reason = "cublas", "only our portable kernel could take it"
    elif backend == "auto":
        favourite, reason = untuned_preference(problem)
    if favourite == "cublas":
        return Choice("cublas", reason, algorithm=algorithm)
    if stored:
        return Choice("custom", f"{reason}; a tuned configuration", stored)
    config, regret = pick(after_repacking(problem), device)
    if favourite is None and regret > MOST_REGRET:
        return Choice("cublas", "none of this weight's builds suits this M", algorithm=algorithm)
    return Choice("custom", f"{reason}; the cost model's configuration", config)


def custom_route(problem: Problem, choice: Choice) -> Route:
    if choice.config is None:
        return Route("epilogue kernel" if problem.d.size else "nothing", choice.reason)
    copies = repacked_inputs(problem) if family_of(choice.config).uses_tma else {}
    names = [*(f"repack {operand.name}" for operand in copies), str(choice.config)]
    reasons = [f"{operand.name} is repacked because {why}" for operand, (_, why) in copies.items()]
    return Route(" + ".join(names), "; ".join([choice.reason, *reasons]))


def prepare(
    problem: Problem, backend: str, device: Device, pick: Pick = already_built
) -> tuple[Route, Program]:
    choice = choose(problem, device.spec, backend, tuned_for(problem, device.spec), pick)
    if choice.backend == "cublas":
        (offer,) = offers(problem, device, algorithm=choice.algorithm)
        reason = "; ".join(filter(None, [choice.reason, offer.route.reason]))
        return replace(offer.route, reason=reason), offer.program
    steps = custom_steps(problem, choice.config, device.spec)
    if choice.config is None:
        return custom_route(problem, choice), Program.of(steps, device)
    return custom_route(problem, choice), gemm_program(problem, choice.config, steps, device)


def _measurement(tuned: Tuned) -> str:
    times = {"ours": tuned.custom_microseconds, "cuBLASLt": tuned.cublas_microseconds}
    return "tuning measured " + " and ".join(
        f"{who} at {us:.1f} us" for who, us in times.items() if us
    )
