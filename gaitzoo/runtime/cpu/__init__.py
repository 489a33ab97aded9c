"""Kernels for float32 inference on a CPU."""
