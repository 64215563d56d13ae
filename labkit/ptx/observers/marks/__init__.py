"""Marks that travel with values, a byte at a time, through registers and memory.

What moves them is not compiled into the kernel. `flow` turns each instruction into a few steps of a
small program, and `engine` runs that program, from the moment that the first mark is made. So a
kernel in which nothing is marked compiles and runs at little cost. `memory` keeps the marks of
arrays, also from one launch to the next.

A mark is an integer: 0 is none, and where two meet the larger stays. What it means is up to the
observer.
"""
