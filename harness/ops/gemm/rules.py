"""Who is likely to be faster on a problem that was never tuned."""

from harness.spec.problem import Problem


def untuned_preference(problem: Problem) -> tuple[str, str]:
    """A backend, and why."""
    return "custom", "a rule"
