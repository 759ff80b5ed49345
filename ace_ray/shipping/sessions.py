"""Runs ONNX models. It needs no torch."""

import numpy as np
import onnxruntime

from ace_ray.errors import InputError

_FATAL_ONLY = 4  # errors are raised as well as logged


class Session:
    """An image classifier in ONNX Runtime. With `threads` at 0, it uses every core."""

    def __init__(self, model: bytes, *, threads: int = 0, gpu: int | None = None) -> None:
        provider = "CPUExecutionProvider" if gpu is None else "CUDAExecutionProvider"
        no_gpu = InputError("ONNX Runtime cannot use the GPU: install onnxruntime-gpu, with CUDA")
        if provider not in onnxruntime.get_available_providers():
            raise no_gpu
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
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
        """From normalised float32 (n, 3, size, size) to (n, classes)."""
        try:
            return self._session.run(None, dict.fromkeys(self._inputs, images))[0]
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot run the model: {error}") from error
