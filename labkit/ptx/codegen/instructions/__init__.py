"""What each PTX instruction does. To add one, write its handler in the module of its family."""

from labkit.ptx.codegen.instructions import (  # noqa: F401  (importing registers the handlers)
    approximate,
    arithmetic,
    atomics,
    bits,
    compare,
    control,
    convert,
    copies,
    fragments,
    integers,
    mbarriers,
    memory,
    products,
    video,
    warp,
)
from labkit.ptx.codegen.instructions.table import lower_instruction

__all__ = ["lower_instruction"]
