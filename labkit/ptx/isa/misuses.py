"""Uses of an instruction that the ISA leaves undefined, and that show only at run time."""

from enum import IntEnum


class Misuse(IntEnum):
    """Machine code reports the number. The text follows the name of a thread."""

    text: str

    def __new__(cls, number: int, text: str = "") -> "Misuse":
        member = int.__new__(cls, number)
        member._value_, member.text = number, text
        return member

    PART_OF_A_WARP = (
        0,
        "runs a matrix instruction without the rest of its warp. All 32 threads must run it "
        "together: make the condition around it the same for the whole warp.",
    )
    UNSET_MBARRIER = (
        1,
        "uses an mbarrier that is not initialised. Initialise it in one thread, and call "
        "__syncthreads() before any other uses it.",
    )
    MBARRIER_COUNT = (
        2,
        "takes a count of an mbarrier out of its range. Check that the count it was initialised "
        "with is the number of arrivals in a phase.",
    )
    COPY_SIZE = (
        3,
        "starts an asynchronous copy of a size that it cannot have. A bulk copy moves a multiple "
        "of 16 bytes, and cp.async reads no more than it writes.",
    )
    TENSOR_MAP = (
        4,
        "starts a tensor copy with a tensor map that is unset, is of another rank, or is "
        "interleaved. A map that the driver made cannot be read on the CPU.",
    )
    TENSOR_ALIGNMENT = (
        5,
        "starts a misaligned tensor copy. The box must start at a multiple of 16 bytes in global "
        "memory, and of 128 in shared.",
    )
    TOO_MANY_COPIES = (
        6,
        "starts an asynchronous copy, and its block has more in flight than shared memory has "
        "words. Wait for the earlier ones.",
    )
    PART_OF_A_WARPGROUP = (
        7,
        "runs wgmma in a warpgroup that has fewer than its 128 threads. Launch a larger block.",
    )
