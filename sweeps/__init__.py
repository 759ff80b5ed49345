"""From a sweep file to a report: spec, plan, store, stage bodies, launch and command line."""

from pathlib import Path

DEFAULT_HOME = Path("runs")
