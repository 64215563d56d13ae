"""The machine code of matrix products. Kernels call it, since in line it would compile slowly."""
