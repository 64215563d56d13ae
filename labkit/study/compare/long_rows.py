"""Keep labkit's own cases from asking Triton for a kernel that takes minutes to compile.

A wrapper that holds a row in one block has it unrolled over the threads, and Triton's time grows
with the square of that: 36 s for 65,536 elements on four warps.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from labkit.errors import Unsupported

_MOST_FOR_A_THREAD = 64
_CAPPED = 8  # times as many, in a block that does not hold the row


class TooLong(Unsupported):
    """`args[0]` says what is left out, and `args[1]` why."""


@contextmanager
def refusing_one_block_for(length: int) -> Iterator[None]:
    """A block that is shorter than the row may be a faulty cap, which is worth a longer wait."""
    if length <= 32 * _MOST_FOR_A_THREAD:
        yield
        return
    runtime = sys.modules["triton"].knobs.runtime
    users_hook = runtime.jit_cache_hook

    def before_compiling(**about: Any) -> Any:
        warps, constants = about["compile"]["num_warps"], about["compile"]["constants"].values()
        longest, block = 32 * warps * _MOST_FOR_A_THREAD, 1 << (length - 1).bit_length()
        sizes = [value for value in constants if type(value) is int and value.bit_count() == 1]
        if any(longest < size == block or _CAPPED * longest < size < block for size in sizes):
            why = f"Triton is slow to compile them as one block of {warps} warps"
            raise TooLong(f"rows of more than {longest:,}", why)
        return users_hook and users_hook(**about)

    runtime.jit_cache_hook = before_compiling
    try:
        yield
    finally:
        runtime.jit_cache_hook = users_hook
