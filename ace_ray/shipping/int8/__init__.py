"""Turns a float32 ONNX file into an int8 one that takes and returns float32. It needs no torch."""

from ace_ray.shipping.int8.quantizing import Quantized, quantize

__all__ = ["Quantized", "quantize"]
