"""The `timing` section: where latency is measured."""

from typing import Literal

from pydantic import PositiveInt

from sweeps.spec.fields import Section, Word


class TimingSettings(Section):
    device: Word[Literal["cpu", "cuda"]] = "cpu"
    threads: PositiveInt = 1
    runtime: Word[Literal["torch", "onnxruntime"]] = "onnxruntime"
