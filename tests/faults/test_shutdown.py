"""Ending Ray while other threads are at work."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

COLLECTING = """
import threading, time
from sweeps import environment

environment.for_ray(local=True)
import ray
from sweeps.execution.ray.session import session

def drop_in_cycles():
    kept = []
    while references:
        cycle = [references.pop()]
        cycle.append(cycle)
        kept.append([[] for _ in range(50)])  # so that the collector runs
        time.sleep(0)

with session(None):
    references = [ray.put(number) for number in range(20_000)]
    (thread := threading.Thread(target=drop_in_cycles)).start()
thread.join()
print("survived")
"""


def test_the_driver_outlives_ray_while_a_thread_collects_its_references():
    ended = subprocess.run([sys.executable, "-c", COLLECTING], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.split()[-1:]) == (0, ["survived"]), ended.stderr
