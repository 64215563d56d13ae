"""What a launch may ask for. The hardware figures are those of compute capability 9.0."""

import math
from typing import Protocol

from labkit.errors import ArgumentError, LimitExceeded

MAX_SOURCE_BYTES = 8 * 2**20
MAX_INSTRUCTIONS = 100_000  # in one kernel, with its device functions inlined
MAX_CALL_DEPTH = 100  # of different functions; recursion is limited by its stack
MAX_THREADS = 1024
NAMED_BARRIERS = 16
WARPGROUP = 128  # threads
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_SHUFFLED_BLOCKS = 2**24
MAX_COPIES = 2**17  # asynchronous ones that a block has not waited for
MAX_STATIC_SHARED = 48 * 2**10
MAX_BYTES = {
    "shared": 227 * 2**10,  # a block
    "local": 512 * 2**10,  # a thread
    "const": 64 * 2**10,
    "param": 32_764,
    "global": 2**32,  # __device__ variables
}


class Entry(Protocol):
    """What a kernel declares about its launches."""

    name: str
    required_block: tuple[int, ...] | None
    max_threads: int | None

    @property
    def static_shared(self) -> int: ...


def check_launch(
    function: Entry, grid: tuple[int, ...], block: tuple[int, ...], shared: int
) -> None:
    """Refuse a launch that a GPU would refuse."""
    for what, sides, limits in (("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)):
        for axis, side, limit in zip("xyz", sides, limits, strict=True):
            if side < 1:
                raise ArgumentError(f"{what}.{axis} is {side}. Every side must be at least 1.")
            if side > limit:
                raise LimitExceeded(
                    f"{what}.{axis} is {side:,}, and the limit is {limit:,}. "
                    "Spread the work over more blocks, or loop in the kernel."
                )
    threads, limit = math.prod(block), min(function.max_threads or MAX_THREADS, MAX_THREADS)
    if threads > limit:
        whose = "the limit" if limit == MAX_THREADS else "the kernel's __launch_bounds__"
        raise LimitExceeded(
            f"A block of {threads:,} threads is past {whose} of {limit:,}. Use smaller blocks."
        )
    if function.required_block and tuple(block) != function.required_block:
        raise ArgumentError(
            f"{function.name} was compiled for block={function.required_block} (.reqntid), "
            f"not {tuple(block)}. Launch it with that block."
        )
    if shared < 0:
        raise ArgumentError(f"shared is {shared}. It counts bytes, and cannot be negative.")
    check_bytes("shared", function.static_shared + shared)


def check_static_shared(size: int) -> None:
    """As ptxas does, for every target but those such as sm_90a."""
    if size > MAX_STATIC_SHARED:
        raise LimitExceeded(
            f"The kernel declares {size:,} bytes of shared memory, and no more than "
            f"{MAX_STATIC_SHARED:,} will build. Declare it extern, and launch with shared=."
        )


def check_bytes(space: str, size: int) -> None:
    if size > MAX_BYTES[space]:
        raise LimitExceeded(
            f"The kernel needs {size:,} bytes of {space} memory, and the limit is "
            f"{MAX_BYTES[space]:,}. Use smaller arrays, or pass a buffer as an argument."
        )
