"""A process that runs a module's functions, so that a crash or a hang loses only that call."""

import multiprocessing
import traceback
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

_CONTEXT = multiprocessing.get_context("spawn")  # CUDA does not survive a fork


class WorkerError(Exception):
    """The call raised, took too long or ended its process."""


class Worker:
    def __init__(self, module: str) -> None:
        self._module = module
        self._running: tuple[BaseProcess, Connection] | None = None

    def call(self, seconds: float, function: str, *arguments: object) -> Any:
        if self._running is None:
            ours, theirs = _CONTEXT.Pipe()
            started = _CONTEXT.Process(target=_serve, args=(self._module, theirs), daemon=True)
            started.start()
            theirs.close()  # or its death would not close the pipe
            self._running = started, ours
        process, pipe = self._running
        try:
            pipe.send((function, arguments))
            failure, result = pipe.recv() if pipe.poll(seconds) else (f"over {seconds:g} s", None)
        except (EOFError, ConnectionError):
            process.join()
            failure, result = f"its process ended with status {process.exitcode}", None
        if failure:
            self.stop()  # a fault on the GPU spoils every later call in that process
            raise WorkerError(failure)
        return result

    def stop(self) -> None:
        if running := self._running:
            self._running = None
            running[0].kill()
            running[0].join()


def _serve(module: str, pipe: Connection) -> None:
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((None, getattr(import_module(module), function)(*arguments)))
        except Exception as error:
            traceback.print_exc()
            pipe.send((f"{type(error).__name__}: {error}".splitlines()[0], None))
