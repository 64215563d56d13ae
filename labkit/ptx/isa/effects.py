"""What each instruction reads, writes, moves, synchronises and approximates.

Passes, labels and observers ask `instruction.does(...)`, and so need not know any opcode.
"""

from enum import Flag, auto
from functools import cache


class Effect(Flag):
    # Registers
    RESULT = auto()  # it sets its first operand, unless that is an address
    ACCUMULATE = auto()  # it reads its result's registers too
    CARRY_IN = auto()
    CARRY_OUT = auto()

    # Control
    LABEL = auto()
    JUMP = auto()  # to a label
    JUMP_TABLE = auto()  # to one of several
    RETURN = auto()
    EXIT = auto()
    CALL = auto()
    TRAP = auto()

    # Memory
    LOAD = auto()  # from memory to registers
    STORE = auto()  # from registers to memory
    ATOMIC = auto()  # it updates memory in one step, and is neither a LOAD nor a STORE
    TRANSFER = auto()  # from memory to memory
    ORDERED = auto()  # an access that other threads may make at the same time: volatile, relaxed
    ACQUIRE = auto()
    RELEASE = auto()
    STACK = auto()  # it moves the top of the stack, or tells where that is
    ASYNCHRONOUS = auto()  # its work lands at a later WAIT

    # Synchronisation
    BARRIER = auto()  # between the warps of a block
    PASS = auto()  # it arrives at a BARRIER, and goes on without waiting
    WARP_BARRIER = auto()  # it orders the accesses of a warp's lanes
    COLLECTIVE = auto()  # lanes of a warp must reach it together
    MBARRIER = auto()  # it works on a barrier in shared memory
    RESET = auto()  # of an MBARRIER
    WAIT = auto()  # for ASYNCHRONOUS work, or for the phase of an MBARRIER
    FENCE = auto()
    POLL = auto()  # it may give another answer once other threads have run
    PAUSE = auto()

    # Values that pass unchanged
    MOVE = auto()
    SELECT = auto()  # its first source or its second, as the third says
    PERMUTE = auto()  # bytes of its first two sources, as the third says
    SHUFFLE = auto()  # its first source, from another lane
    MATRIX_MOVE = auto()  # elements of a matrix go between lanes, or between lanes and memory

    # Values that are computed
    TALLY = auto()  # from the first source of several lanes; the last source names them
    ARITHMETIC = auto()  # on floating-point numbers, or to them
    COMPARE = auto()
    SUM = auto()
    NEGATE = auto()  # its last source
    PRODUCT = auto()
    MATRIX_PRODUCT = auto()
    APPROXIMATE = auto()  # the ISA bounds its error, and does not fix its bits
    FUSED = auto()  # ptxas is expected to make one FMA of a product and a sum

    # Cost
    CHEAP = auto()  # one host instruction, which cannot fault
    SUBROUTINE = auto()  # ptxas expands it to code that branches


_E = Effect
_NONE = Effect(0)
_MATH = _E.RESULT | _E.ARITHMETIC
_WARP = _E.RESULT | _E.COLLECTIVE

# A name is an opcode, or an opcode and its first modifiers. The longest that fits counts, and an
# instruction that none fits only sets its result.
_TABLE = {
    "label": _E.LABEL,
    "bra": _E.JUMP,
    "brx": _E.JUMP_TABLE,
    "ret": _E.RETURN,
    "exit": _E.EXIT,
    "call": _E.RESULT | _E.CALL,
    "trap brkpt": _E.TRAP,
    "nanosleep": _E.PAUSE,
    "pmevent griddepcontrol setmaxnreg prefetch prefetchu applypriority": _NONE,
    "cp.async.bulk.prefetch discard": _NONE,
    #
    "ld ldu": _E.RESULT | _E.LOAD,
    "st": _E.STORE,
    "alloca stacksave": _E.RESULT | _E.STACK,
    "stackrestore": _E.STACK,
    "atom": _E.RESULT | _E.ATOMIC | _E.POLL,
    "red": _E.ATOMIC,
    "ldmatrix wmma.load": _WARP | _E.LOAD | _E.MATRIX_MOVE,
    "stmatrix wmma.store": _E.COLLECTIVE | _E.STORE | _E.MATRIX_MOVE,
    "movmatrix": _WARP | _E.MATRIX_MOVE,
    "cp": _E.TRANSFER | _E.ASYNCHRONOUS,
    "cp.reduce": _E.TRANSFER | _E.ASYNCHRONOUS | _E.ATOMIC,
    "cp.async.commit_group cp.async.bulk.commit_group": _NONE,
    "cp.async.wait_group cp.async.wait_all": _E.WAIT,
    "cp.async.bulk.wait_group cp.async.bulk.wait_all": _E.WAIT,
    "cp.async.mbarrier": _E.MBARRIER | _E.RELEASE,
    "tensormap.replace": _NONE,
    "tensormap.cp_fenceproxy": _E.TRANSFER | _E.COLLECTIVE | _E.FENCE,
    #
    "bar barrier": _E.BARRIER,
    "bar.arrive bar.cta.arrive barrier.arrive barrier.cta.arrive": _E.BARRIER | _E.PASS,
    "bar.red bar.cta.red barrier.red barrier.cta.red": _E.RESULT | _E.BARRIER,
    "bar.warp": _E.COLLECTIVE | _E.WARP_BARRIER,
    "membar fence": _E.FENCE,
    "mbarrier": _E.RESULT | _E.MBARRIER,
    "mbarrier.init mbarrier.inval": _E.MBARRIER | _E.RESET,
    "mbarrier.arrive mbarrier.arrive_drop": _E.RESULT | _E.MBARRIER | _E.RELEASE,
    "mbarrier.test_wait mbarrier.try_wait": _E.RESULT
    | _E.MBARRIER
    | _E.WAIT
    | _E.ACQUIRE
    | _E.POLL,
    "mbarrier.pending_count": _E.RESULT,
    "shfl": _WARP | _E.SHUFFLE,
    "vote redux": _WARP | _E.TALLY,
    "match elect": _WARP,
    #
    "mma wmma.mma": _WARP | _E.MATRIX_PRODUCT,
    "wgmma.mma_async": _WARP | _E.MATRIX_PRODUCT | _E.ACCUMULATE | _E.ASYNCHRONOUS,
    "wgmma.fence wgmma.commit_group": _E.COLLECTIVE,
    "wgmma.wait_group": _E.COLLECTIVE | _E.WAIT,
    #
    "mov": _E.RESULT | _E.MOVE | _E.CHEAP,
    "selp": _E.RESULT | _E.SELECT | _E.CHEAP,
    "prmt": _E.RESULT | _E.PERMUTE,
    "and or xor": _E.RESULT | _E.CHEAP,
    "addc subc madc": _E.RESULT | _E.CARRY_IN,
    "add": _MATH | _E.SUM | _E.CHEAP,
    "sub": _MATH | _E.SUM | _E.NEGATE | _E.CHEAP,
    "neg": _MATH | _E.NEGATE | _E.CHEAP,
    "mul": _MATH | _E.PRODUCT | _E.CHEAP,
    "fma abs": _MATH | _E.CHEAP,
    "fused": _MATH | _E.FUSED,
    "mad min max cvt ex2 lg2 sin cos tanh": _MATH,
    "div rem rcp sqrt rsqrt": _MATH | _E.SUBROUTINE,
    "setp": _MATH | _E.COMPARE | _E.CHEAP,
    "set": _MATH | _E.COMPARE,
}
_BY_NAME = {tuple(name.split(".")): e for names, e in _TABLE.items() for name in names.split()}

_BY_MODIFIER = {
    "cc": _E.CARRY_OUT,
    "approx": _E.APPROXIMATE,
    "full": _E.APPROXIMATE,
    "modelled": _E.APPROXIMATE,  # passes/hardware.py adds it
    "volatile": _E.ORDERED,
    "relaxed": _E.ORDERED,
    "acquire": _E.ORDERED | _E.ACQUIRE,
    "release": _E.ORDERED | _E.RELEASE,
    "acq_rel": _E.ORDERED | _E.ACQUIRE | _E.RELEASE,
}

SPACES = ("global", "shared", "local", "const", "param")
SCOPES = ("cta", "cluster", "gpu", "sys")

_FLOAT_PREFIXES = ("f16", "f32", "f64", "bf16", "e5m2", "e4m3", "e3m2", "e2m3", "e2m1")
# What ptxas divides with a subroutine. It does u32 in line, and the approximate forms too.
_DIVIDED_AT_LENGTH = {"rn", "rz", "rm", "rp", "s16", "u16", "s32", "s64", "u64"}


@cache
def effects_of(opcode: str, modifiers: tuple[str, ...]) -> Effect:
    words = (opcode, *modifiers)
    names = (words[:length] for length in range(len(words), 0, -1))
    effects = next((_BY_NAME[name] for name in names if name in _BY_NAME), _E.RESULT)
    if "relaxed" in modifiers:
        effects &= ~(_E.ACQUIRE | _E.RELEASE)
    for modifier in modifiers:
        effects |= _BY_MODIFIER.get(modifier, _NONE)
    if not any(modifier.startswith(_FLOAT_PREFIXES) for modifier in modifiers):
        effects &= ~_E.ARITHMETIC
    if _E.LOAD | _E.ORDERED in effects:
        effects |= _E.POLL
    if "proxy" in modifiers:
        effects &= ~(_E.FENCE | _E.ORDERED | _E.ACQUIRE | _E.RELEASE)  # it orders no two threads
    if "f64" in modifiers:
        effects &= ~_E.CHEAP
    if _E.SUBROUTINE in effects and not _takes_subroutine(opcode, set(modifiers)):
        effects &= ~_E.SUBROUTINE
    if opcode == "div" and _E.APPROXIMATE in effects:
        effects |= _E.PRODUCT  # a * rcp(b)
    return effects


def _takes_subroutine(opcode: str, modifiers: set[str]) -> bool:
    if opcode == "rsqrt":
        return "f64" in modifiers and "ftz" not in modifiers
    return not modifiers.isdisjoint(_DIVIDED_AT_LENGTH)
