"""One process beside the driver, for stages that need torch but not Ray.

It keeps torch's import and a user's code out of the driver, so a model that crashes fails only
its own runs. It also lets timing run after Ray has gone.
"""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from sweeps.store.keys import Stage
from sweeps.work import perform
from sweeps.work.context import Context


class Aside:
    def __init__(self, log: Path | None) -> None:
        self._log = log
        self._pool: ProcessPoolExecutor | None = None

    def start(self) -> ProcessPoolExecutor:
        """Starting a process can fail while another thread sets an environment variable."""
        if self._pool is None:
            try:
                spawn = multiprocessing.get_context("spawn")
                self._pool = ProcessPoolExecutor(1, spawn, _settle, (self._log,))
                self._pool.submit(int)  # a pool has no process until its first task
            except BrokenPipeError as error:  # on which typer would exit without a word
                raise ChildProcessError(f"cannot start a process: {error}") from error
        return self._pool

    def run(self, stage: Stage, context: Context) -> BaseException | None:
        """Performs the stage, and returns what went wrong."""
        error = self.start().submit(perform, stage, context).exception()
        if isinstance(error, BrokenProcessPool):
            self._pool = None
            return ChildProcessError("the process that ran this model died")
        return error

    def close(self) -> None:
        # Stages commit atomically, so nothing is lost, and torch takes a second to exit.
        for child in multiprocessing.active_children():
            child.kill()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _settle(log: Path | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    output = os.open(log or os.devnull, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.dup2(output, 1)
    os.dup2(output, 2)
    threading.Thread(target=_end_with_driver, daemon=True).start()


def _end_with_driver() -> None:
    driver = multiprocessing.parent_process()
    assert driver
    driver.join()
    os._exit(1)
