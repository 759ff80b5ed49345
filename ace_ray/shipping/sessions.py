"""Runs ONNX models. It needs no torch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from ace_ray.errors import InputError

_FATAL_ONLY = 4  # errors are raised as well as logged


class Session:
    """An image classifier in ONNX Runtime. With `threads` at 0, it uses every core.

    Unless `optimized`, the graph runs node by node as it is written. `simplified_to` receives it
    with constants folded and nothing in it that is special to this runtime or processor.
    """

    def __init__(
        self,
        model: bytes,
        *,
        threads: int = 0,
        gpu: int | None = None,
        optimized: bool = True,
        simplified_to: Path | None = None,
    ) -> None:
        provider = "CPUExecutionProvider" if gpu is None else "CUDAExecutionProvider"
        no_gpu = InputError("ONNX Runtime cannot use the GPU: install onnxruntime-gpu, with CUDA")
        if provider not in onnxruntime.get_available_providers():
            raise no_gpu
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        if simplified_to:
            options.optimized_model_filepath = str(simplified_to)
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        elif not optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(
                model,
                options,
                providers=[(provider, {} if gpu is None else {"device_id": gpu})],
                enable_fallback=False,
            )
        except Exception as error:  # its exceptions share no other base class
            raise InputError(f"ONNX Runtime cannot load the model: {error}") from error
        if provider not in self._session.get_providers():  # it would quietly run on the CPU
            raise no_gpu
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def logits(self, images: np.ndarray) -> np.ndarray:
        """From normalised float32 (n, channels, height, width) to (n, classes)."""
        return self.outputs(images)[0]

    def outputs(self, images: np.ndarray, names: Sequence[str] | None = None) -> list[np.ndarray]:
        try:
            return self._session.run(names, dict.fromkeys(self._inputs, images))
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot run the model: {error}") from error
