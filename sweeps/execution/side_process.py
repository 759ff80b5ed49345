"""One process beside the driver, for stages that need torch but not Ray.

It keeps torch's import and a user's code out of the driver, so a model that crashes fails only
its own runs. It also lets timing run after Ray has gone.
"""

import multiprocessing
import os
import signal
import threading
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from sweeps.errors import BrokenModel, SweepError, explain
from sweeps.stages.base import Stage
from sweeps.stages.context import Context, WorkerCache


class SideProcess:
    def __init__(self, log: Path | None) -> None:
        self._log = log
        self._running: tuple[BaseProcess, Connection] | None = None

    def start(self) -> Connection:
        """Starting a process can fail while another thread sets an environment variable."""
        if self._running is None:
            ours, theirs = multiprocessing.Pipe()
            spawn = multiprocessing.get_context("spawn")
            process = spawn.Process(target=_serve, args=(theirs, self._log))
            try:
                process.start()
            except BrokenPipeError as error:  # on which typer would exit without a word
                raise ChildProcessError(f"cannot start a process: {error}") from error
            theirs.close()
            self._running = process, ours
        return self._running[1]

    def run(self, stage: Stage, context: Context) -> SweepError | BrokenModel | None:
        """Performs the stage, and returns what went wrong: in the input, or in the model."""
        pipe = self.start()
        try:
            pipe.send((stage, context))
            return pipe.recv()
        except EOFError, ConnectionError:
            self.close()
            return BrokenModel("the process that ran this model died")

    def close(self) -> None:
        if self._running:
            # Stages commit atomically, so nothing is lost, and torch takes a second to exit.
            self._running[0].kill()
            self._running[0].join()
        self._running = None


def _serve(pipe: Connection, log: Path | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    output = os.open(log or os.devnull, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.dup2(output, 1)
    os.dup2(output, 2)
    threading.Thread(target=_end_with_driver, daemon=True).start()
    cache = WorkerCache()
    while True:
        stage, context = pipe.recv()
        try:
            pipe.send(stage.perform(replace(context, cache=cache)))
        except Exception as error:
            traceback.print_exc()
            pipe.send(
                (SweepError if isinstance(error, ValueError) else BrokenModel)(explain(error))
            )


def _end_with_driver() -> None:
    driver = multiprocessing.parent_process()
    assert driver
    driver.join()
    os._exit(1)
