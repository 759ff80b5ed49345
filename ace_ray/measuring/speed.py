"""Latency and throughput of a model as it is exported.

Every candidate of a sweep is timed, so the budget is tight. `torch.utils.benchmark` spends at
least two warm-up calls on each measurement, which is half a minute for VGG-16 at batch 64.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.measuring.clocks import Patience, Stopwatch
from ace_ray.shipping.conversion import convert
from ace_ray.shipping.programs import Shape, as_exported, random_images, shape_of
from ace_ray.shipping.sessions import Session

THROUGHPUT_BATCH = 64
_LONGEST_BATCH_SECONDS = 0.5  # on a CPU, a slow model gains next to nothing from a larger batch
_SINGLES = 7
_FEW_CALLS_SECONDS = 0.05  # a batch that takes less is timed at least three times


@dataclass(frozen=True, kw_only=True)
class Speed:
    latency_ms: float  # the median, for one image
    latency_iqr_ms: float
    throughput: float  # images per second
    busy: bool = False  # the machine stayed busy, so these may be too slow


# From a number of images and the fewest calls: the seconds of each call, and whether it was busy.
_Timer = Callable[[int, int], tuple[np.ndarray, bool]]


def measure_speed(model: nn.Module | bytes, image_size: int | Shape, **settings: Any) -> Speed:
    """Times a copy of a module, or an ONNX file. `image_size` may be (channels, height, width).

    The `settings` are `device`, `threads`, `runtime` ("onnxruntime" or "torch"), `patience`, and
    `span`, the seconds over which the latency is sought.
    """
    with _timer(model, image_size, **settings) as time:
        singles, busy = time(1, _SINGLES)
        lower, median, upper = np.percentile(singles, [25, 50, 75]).tolist()
        batch = THROUGHPUT_BATCH
        if torch.device(settings.get("device", "cpu")).type == "cpu":
            batch = int(np.clip(_LONGEST_BATCH_SECONDS // median, 2, THROUGHPUT_BATCH))
        batches, still_busy = time(batch, 3 if batch * median < _FEW_CALLS_SECONDS else 1)
    return Speed(
        latency_ms=median * 1000,
        latency_iqr_ms=(upper - lower) * 1000,
        throughput=batch / float(np.median(batches)),
        busy=busy or still_busy,
    )


def measure_latency(model: nn.Module | bytes, image_size: int | Shape, **settings: Any) -> float:
    """The `latency_ms` of `measure_speed` alone."""
    with _timer(model, image_size, **settings) as time:
        return float(np.median(time(1, _SINGLES)[0])) * 1000


@contextmanager
def _timer(
    model: nn.Module | bytes,
    image_size: int | Shape,
    *,
    device: str | torch.device = "cpu",
    threads: int = 1,
    runtime: str = "onnxruntime",
    patience: Patience | None = None,
    span: float = 0,
) -> Iterator[_Timer]:
    if runtime not in ("torch", "onnxruntime"):
        raise InputError(f"the timing runtime must be torch or onnxruntime, not {runtime!r}")
    if threads < 1:
        raise InputError(f"timing needs at least one thread, not {threads}")
    device = _checked_device(device)
    shape = shape_of(image_size)
    alone = device.type == "cpu" and threads == 1
    watch = Stopwatch(threads=threads, on_this_thread=alone, patience=patience or Patience())

    def time(count: int, at_least: int) -> tuple[np.ndarray, bool]:
        call = prepare(random_images(count, shape))
        found = watch.time(call, at_least=at_least, span=span if count == 1 else 0)
        # The time on a core leaves out the waits that a busy machine adds. A module may also
        # wait by itself, which is part of its latency.
        waited = found.busy and alone and runtime == "onnxruntime"
        fine = found.cpu.all()  # some systems count that time in ticks
        return np.minimum(found.cpu, found.wall) if waited and fine else found.wall, found.busy

    threads_before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        if runtime == "torch":
            if isinstance(model, bytes):
                raise InputError(
                    "an ONNX file, such as an int8 model, is timed by onnxruntime alone"
                )
            prepare = partial(_torch_call, as_exported(model, shape).to(device), device)
        else:
            file = model if isinstance(model, bytes) else convert(model, shape)
            gpu = (device.index or 0) if device.type == "cuda" else None
            prepare = partial(_onnx_call, Session(file, threads=threads, gpu=gpu))
        yield time
    finally:
        torch.set_num_threads(threads_before)


def _checked_device(device: str | torch.device) -> torch.device:
    if str(device).partition(":")[0] not in ("cpu", "cuda"):
        raise InputError(f"the timing device must be cpu or cuda, not {device!r}")
    device = torch.device(device)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"cannot time on {device}: torch sees no such GPU on this machine")
    return device


def _torch_call(model: nn.Module, device: torch.device, images: Tensor) -> Callable[[], object]:
    """A call that ends only when the output is computed."""
    images = images.to(device)

    def call() -> None:
        with torch.inference_mode():
            model(images)
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    return call


def _onnx_call(session: Session, images: Tensor) -> Callable[[], object]:
    return partial(session.logits, images.numpy())
