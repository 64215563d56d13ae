"""Holds the CPU executor against oracles that share no code with it.

`instructions` and `fusion` are data that run on either device. The oracles follow the text of
NVIDIA's PTX ISA 9.1 and, where that leaves a result open, the machine code of ptxas 13.0.
"""
