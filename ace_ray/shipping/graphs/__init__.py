"""Edits of an ONNX graph that leave what it computes as it is. They need no torch."""
