"""The errors that a user is meant to read. Each message names the cause and the remedy."""


class HarnessError(Exception):
    """Printed without a traceback; `exit_status` ends the command."""

    exit_status = 1


class KernelError(HarnessError, RuntimeError):
    """A kernel is wrong, hung or faulted, or its plan does not match it."""


class CompileError(KernelError):
    """A kernel did not compile."""


class InputError(HarnessError, ValueError):
    """Bad usage or bad input."""

    exit_status = 2


class Unsupported(InputError):  # noqa: N818 - the stage contract fixes the name
    """A stage, or cuBLASLt, declines a problem. The message says why."""


class MachineError(HarnessError, RuntimeError):
    """This machine cannot do it: no driver, no Hopper, no ncu."""

    exit_status = 3
