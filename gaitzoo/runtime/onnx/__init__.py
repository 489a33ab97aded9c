"""Exporting a model to ONNX, in float32 or int8, and running the file."""
