"""Shared by the tests that run whole sweeps, as a user does: the command, in a folder."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

if "PYTEST_XDIST_WORKER" in os.environ:  # threads that outnumber the cores spin, and crawl
    os.environ["OMP_NUM_THREADS"] = "1"

TIMINGS = ["latency_ms", "latency_iqr_ms", "throughput", "seconds", "run_id"]

TINY_NET = """
from torch import nn

def build(num_classes):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2),
        nn.Flatten(), nn.Linear(32, 40), nn.ReLU(), nn.Dropout(0.1), nn.Linear(40, num_classes),
    )
"""


@dataclass
class Project:
    folder: Path
    env: dict = field(default_factory=dict)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self

    def with_photos(self, per_class=40, side=12):
        """Three classes that differ in colour, under enough noise to make some hard."""
        random = np.random.default_rng(0)
        for channel, name in enumerate(["red", "green", "blue"]):
            (self.folder / "photos" / name).mkdir(parents=True)
            for number in range(per_class):
                pixels = random.normal(110, 30, (side, side, 3)) + random.normal(0, 15, 3)
                pixels[..., channel] += 50
                image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                image.save(self.folder / "photos" / name / f"{number}.png")
        return self.write("net.py", TINY_NET)

    def start(self, *arguments, prefix=()):
        return subprocess.Popen(
            [*prefix, Path(sys.executable).with_name("ace-ray"), *arguments],
            cwd=self.folder,
            env={k: v for k, v in (os.environ | self.env).items() if v is not None},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # Tests that a shell put in the background would pass on that it ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def finish(self, process, status=0):
        try:
            output = process.communicate(timeout=900)[0]
        finally:
            process.kill()
        assert process.returncode == status, output
        assert "Traceback" not in output, output
        return output

    def run(self, *arguments, status=0, prefix=()):
        return self.finish(self.start(*arguments, prefix=prefix), status)

    def results(self, name="sweep", timings=True):
        import pandas as pd

        table = pd.read_csv(self.folder / "runs" / name / "results.csv")
        return table if timings else table.drop(columns=TIMINGS)

    def manifests(self, kind="*"):
        """Each with the time at which it was written."""
        paths = (self.folder / "runs" / "store").glob(f"{kind}/*/manifest.json")
        return {path: path.stat().st_mtime_ns for path in paths}

    def query(self, sql):
        with closing(sqlite3.connect(self.folder / "runs" / "mlflow.db", timeout=60)) as database:
            return database.execute(sql).fetchall()

    def statuses(self):
        """Of the MLflow runs, by id."""
        return dict(self.query("select run_uuid, status from runs"))

    def signal(self, process, number):
        """To the whole group, as a terminal does."""
        os.killpg(process.pid, number)

    def family(self, process):
        """The live processes that a run started, even those that have lost their parent."""
        found = []
        for other in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                    found.append(other)
        return found

    def survivors(self, process):
        deadline = time.monotonic() + 20
        while (left := self.family(process)) and time.monotonic() < deadline:
            time.sleep(0.2)
        return [each.cmdline() for each in left]

    def wait(self, process, condition):
        while not (found := condition()):
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.05)
        return found


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    return lambda: Project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def project(new_project):
    return new_project()
