"""Unmodified Triton launches, and the PyTorch code around them, on the CPU executor."""
