"""The 128 bytes that describe a tensor to the tensor copies.

NVIDIA's layout is secret, so a map that the driver made means nothing here. This one has the
fields of `tensormap.replace`, under their names and with their codes.
"""

import ctypes
from collections.abc import Sequence
from ctypes import c_uint32, c_uint64

from labkit.errors import ArgumentError

MAX_RANK = 5
MAX_BOX_SIDE = 256
ALIGNMENT = 16  # of the tensor, of its strides, and of a row of the box

# Each type's size, in the order of their codes.
ELEMENT_BYTES = {
    **{"u8": 1, "u16": 2, "u32": 4, "s32": 4, "u64": 8, "s64": 8, "f16": 2},
    **{"f32": 4, "f32.ftz": 4, "f64": 8, "bf16": 2, "tf32": 4, "tf32.ftz": 4},
}
SWIZZLES = (0, 32, 64, 128)  # in bytes, in the order of their codes


class TensorMap(ctypes.Structure):
    """Dimensions start with the innermost. That one has no stride, so strides start at the next."""

    _fields_ = (
        ("global_address", c_uint64),
        ("global_stride", c_uint64 * MAX_RANK),
        ("global_dim", c_uint32 * MAX_RANK),
        ("box_dim", c_uint32 * MAX_RANK),
        ("element_stride", c_uint32 * MAX_RANK),
        ("rank", c_uint32),  # less one
        ("elemtype", c_uint32),
        ("interleave_layout", c_uint32),
        ("swizzle_mode", c_uint32),
        ("fill_mode", c_uint32),
    )


def encode(
    address: int,
    element: str,
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int = 0,
    fills_with_nan: bool = False,
) -> bytes:
    """What cuTensorMapEncodeTiled makes, and refuses. Axes and strides are as NumPy gives them."""
    size, rank = ELEMENT_BYTES[element], len(shape)
    row = box[-1] * size if box else 0
    needs = {
        f"1 to {MAX_RANK} dimensions, with a stride and a side of the box for each": (
            1 <= rank == len(strides) == len(box) <= MAX_RANK
        ),
        "sides of 1 to 2^32 - 1": all(0 < side < 2**32 for side in shape),
        "a contiguous last dimension": tuple(strides[-1:]) == (size,),
        f"a start and strides that are multiples of {ALIGNMENT} bytes": all(
            number >= 0 and number % ALIGNMENT == 0 for number in (address, *strides[:-1])
        ),
        f"a box with sides of 1 to {MAX_BOX_SIDE}": all(0 < n <= MAX_BOX_SIDE for n in box),
        f"a box whose rows are a multiple of {ALIGNMENT} bytes": row % ALIGNMENT == 0,
        f"a swizzle among {SWIZZLES} that, unless 0, spans a row of the box": (
            swizzle in SWIZZLES and row <= (swizzle or row)
        ),
        "floating-point elements, to fill with NaN": "f" in element or not fills_with_nan,
    }
    if unmet := next((need for need, is_met in needs.items() if not is_met), None):
        raise ArgumentError(
            f"A tensor map needs {unmet}. This one has {element} elements, shape {tuple(shape)}, "
            f"strides {tuple(strides)}, box {tuple(box)} and swizzle {swizzle}."
        )
    made = TensorMap(
        global_address=address,
        global_stride=tuple(strides[-2::-1]),
        global_dim=tuple(shape[::-1]),
        box_dim=tuple(box[::-1]),
        element_stride=(1,) * rank,
        rank=rank - 1,
        elemtype=list(ELEMENT_BYTES).index(element),
        swizzle_mode=SWIZZLES.index(swizzle),
        fill_mode=fills_with_nan,
    )
    return bytes(made)
