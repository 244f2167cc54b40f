"""A process that runs a module's functions, so that a crash or a hang loses only that call."""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Mapping
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from harness.spec.errors import HarnessError, InputError, MachineError

_CONTEXT = multiprocessing.get_context("spawn")  # CUDA does not survive a fork


class WorkerError(HarnessError):
    """The call raised, took too long or ended its process."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class Worker:
    def __init__(self, module: str, environment: Mapping[str, str] | None = None) -> None:
        self._setup = module, dict(environment or {})
        self._running: tuple[BaseProcess, Connection] | None = None

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def call(self, seconds: float, function: str, *arguments: object) -> Any:
        if self._running is None:
            ours, theirs = _CONTEXT.Pipe()
            started = _CONTEXT.Process(target=_serve, args=(*self._setup, theirs), daemon=True)
            started.start()
            theirs.close()  # or its death would not close the pipe
            self._running = started, ours
        process, pipe = self._running
        try:
            pipe.send((function, arguments))
            failure, result = pipe.recv() if pipe.poll(seconds) else (f"over {seconds:g} s", 1)
        except (EOFError, ConnectionError):
            process.join()
            failure, result = f"its process ended with status {process.exitcode}", 1
        if failure:
            if result != InputError.exit_status:
                self.stop()  # a fault on the GPU spoils every later call in that process
            raise WorkerError(failure, result)
        return result

    def stop(self) -> None:
        if running := self._running:
            self._running = None
            running[0].kill()
            running[0].join()


def _serve(module: str, environment: Mapping[str, str], pipe: Connection) -> None:
    """Answers with None and the result, or with a failure and its exit status."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C too, and stops us
    os.environ.update(environment)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((None, getattr(import_module(module), function)(*arguments)))
        except (InputError, MachineError) as error:
            pipe.send((str(error), error.exit_status))
        except Exception as error:
            traceback.print_exc()
            pipe.send((f"{type(error).__name__}: {error}".splitlines()[0], 1))
