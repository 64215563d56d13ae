"""What an instruction's result has to do with its operands, for those who follow values.

The effects say what kind of thing an instruction does. This says which bytes go where, and what
real number a floating-point result stands for.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import IntEnum, auto
from typing import TypeVar

from labkit.ptx.isa.effects import Effect
from labkit.ptx.syntax.tree import TYPE_BITS, Group, Immediate, Instruction, Operand, Register

T = TypeVar("T")
Byte = tuple[Register, int]
_Bytes = list[list[Byte]]  # for each byte of a value, those that it depends on


class Formula(IntEnum):
    OTHER = 0
    SAME = auto()
    MAGNITUDE = auto()
    SUM = auto()
    PRODUCT = auto()
    PRODUCT_AND_SUM = auto()
    QUOTIENT = auto()
    RECIPROCAL = auto()
    ROOT = auto()
    RECIPROCAL_ROOT = auto()
    POWER_OF_TWO = auto()
    LOGARITHM = auto()
    TANH = auto()
    LESSER = auto()
    GREATER = auto()


_FORMULAS = {
    **dict.fromkeys(("cvt", "neg"), Formula.SAME),
    **dict.fromkeys(("add", "sub"), Formula.SUM),
    **dict.fromkeys(("fma", "mad", "fused"), Formula.PRODUCT_AND_SUM),
    "abs": Formula.MAGNITUDE,
    "mul": Formula.PRODUCT,
    "div": Formula.QUOTIENT,
    "rcp": Formula.RECIPROCAL,
    "sqrt": Formula.ROOT,
    "rsqrt": Formula.RECIPROCAL_ROOT,
    "ex2": Formula.POWER_OF_TWO,
    "lg2": Formula.LOGARITHM,
    "tanh": Formula.TANH,
    "min": Formula.LESSER,
    "max": Formula.GREATER,
}
_CLAMPS_OR_ROUNDS = {"sat", "satfinite", "relu", "rni", "rzi", "rmi", "rpi", "xorsign", "abs"}


def formula(instruction: Instruction) -> tuple[Formula, int]:
    """What it would compute with no limit on range, and a bit for each operand that it negates."""
    modifiers = instruction.modifiers
    found = _FORMULAS.get(instruction.opcode, Formula.OTHER)
    is_extreme_of_three = found >= Formula.LESSER and len(instruction.sources) > 2
    if is_extreme_of_three or not _CLAMPS_OR_ROUNDS.isdisjoint(modifiers):
        return Formula.OTHER, 0
    negated = instruction.does(Effect.NEGATE) << len(instruction.sources) >> 1
    return found, negated | ("negate_product" in modifiers) | ("negate_addend" in modifiers) << 2


def absorbing_value(instruction: Instruction) -> int | None:
    """The value of either operand that settles the result, whatever the other holds."""
    if instruction.does(Effect.ARITHMETIC):
        return None
    return {"and": 0, "mul": 0, "or": -1}.get(instruction.opcode)


def is_conjunction(instruction: Instruction) -> bool:
    return instruction.name == "and.pred"


def wait_for(i: Instruction) -> str:
    """In words, what must come before asynchronous work can be relied on."""
    if i.does(Effect.MATRIX_PRODUCT):
        return "wgmma.wait_group, after wgmma.commit_group"
    if any(modifier.startswith("mbarrier") for modifier in i.modifiers):
        return "the thread must see the phase of the copy's mbarrier complete"
    if "bulk" in i.modifiers:
        return "cp.async.bulk.wait_group, after cp.async.bulk.commit_group"
    return "cp.async.wait_group after a commit, or the pipeline's or barrier's wait"


def without_flushing(instruction: Instruction) -> Instruction:
    return replace(instruction, modifiers=tuple(m for m in instruction.modifiers if m != "ftz"))


def adds(atomic: Instruction) -> bool:
    return "add" in atomic.modifiers


def commits_products(instruction: Instruction) -> bool:
    return instruction.name.startswith("wgmma.commit_group")


def product_groups_spared(instruction: Instruction) -> int | None:
    """If it waits for asynchronous products: how many of the latest groups it leaves in flight."""
    match instruction.opcode, instruction.operands:
        case "wgmma", (Immediate(count),):
            return count
    return None


def bits_set_by(instruction: Instruction) -> int | None:
    """The bits that it turns on, if they were off."""
    match instruction.opcode, instruction.sources:
        case (("or" | "xor"), (_, Immediate(bits))):
            return bits
    return None


def overwrites(atomic: Instruction) -> bool:
    """Whether what it leaves in memory is independent of what was there."""
    return "exch" in atomic.modifiers


def clears_bits(atomic: Instruction) -> bool:
    """Cooperative groups initialise the bits of a shared word this way, each group its own."""
    return "and" in atomic.modifiers and atomic.does(Effect.RELEASE)


def is_idempotent(atomic: Instruction) -> bool:
    """Whether making it a second time changes nothing."""
    return not {"min", "max", "and", "or", "cas"}.isdisjoint(atomic.modifiers)


def is_atomic_access(access: Instruction) -> bool:
    """Whether a load or a store is one of an atomic variable: relaxed, acquire or release."""
    return access.does(Effect.ORDERED) and "volatile" not in access.modifiers


def is_uncached(access: Instruction) -> bool:
    """Whether a load or a store goes past a multiprocessor's own cache."""
    return not {"volatile", "cg", "cv", "wt"}.isdisjoint(access.modifiers)


def compares(instruction: Instruction) -> bool:
    return instruction.does(Effect.COMPARE) or instruction.opcode == "match"


def expected_by(atomic: Instruction) -> Operand | None:
    """The value that a compare-and-swap hopes to find."""
    return atomic.sources[1] if "cas" in atomic.modifiers else None


def returning(atomic: Instruction, old: Operand) -> Instruction:
    """The same update, with its result in `old`."""
    return replace(atomic, opcode="atom", operands=(old, *atomic.sources))


def moving(at: Instruction, to: Operand, source: Operand) -> Instruction:
    """A copy of what an access read."""
    count = vector_length(at)
    return at.derive(f"mov{f'.v{count}' * (count > 1)}.b{TYPE_BITS[at.types[0]]}", to, source)


def copying(at: Instruction, to: Register, source: Register) -> Instruction:
    return at.derive("mov.pred" if source.bits == 1 else f"mov.b{source.bits}", to, source)


def sum_within(atomic: Instruction, total: Operand, old: Operand, new: Operand) -> Instruction:
    """The addition that a floating-point atomic makes. It flushes, except in shared memory."""
    flushes = atomic.types[0] == "f32" and atomic.space != "shared"
    return atomic.derive(f"add.rn{'.ftz' * flushes}.{atomic.types[0]}", total, old, new)


def bytes_of(operand: Operand, size: int) -> list[Byte | None]:
    """The low bytes of a register, or of several side by side. Anything else has none."""
    if isinstance(operand, Group):
        return [b for item in operand.items for b in bytes_of(item, size // len(operand.items))]
    has = size_of(operand) if isinstance(operand, Register) else 0
    return [
        (operand, i) if isinstance(operand, Register) and i < has else None for i in range(size)
    ]


def size_of(register: Register) -> int:
    return max(register.bits // 8, 1)


def size_moved(access: Instruction) -> int:
    """The bytes that each thread loads, stores or updates."""
    return TYPE_BITS[access.types[0]] // 8 * vector_length(access)


def vector_length(instruction: Instruction) -> int:
    return next((int(m[1]) for m in instruction.modifiers if m in ("v2", "v4", "v8")), 1)


def byte_flow(
    instruction: Instruction, literals: Mapping[Operand, Operand | None]
) -> dict[Byte, list[Byte]] | None:
    """Which bytes each byte of the result depends on. None if each may depend on all."""
    types = instruction.types
    flow = _FLOWS.get(instruction.opcode)
    if instruction.does(Effect.ARITHMETIC):
        flow = _by_halves if any(type_.endswith("x2") for type_ in types) else None
    if flow is None or not types or types[0] == "pred" or "sat" in instruction.modifiers:
        return None
    sources = [literals.get(source) or source for source in instruction.sources]
    size = TYPE_BITS[types[0]] // 8 * vector_length(instruction)
    if (found := flow(instruction, sources, size)) is None:
        return None
    return extended(instruction.operands[0], found, types[0].startswith("s"))


def extended(result: Operand, value: list[list[T]], signed: bool) -> dict[Byte, list[T]]:
    """What each byte of `result` gets from a value, which may be narrower than its registers."""
    items = result.items if isinstance(result, Group) else (result,)
    size, flow = len(value) // len(items), dict[Byte, list[T]]()
    for number, item in enumerate(items):
        if isinstance(item, Register):
            own = value[number * size :][:size]
            own += [own[-1] if signed else []] * (size_of(item) - size)
            flow |= {(item, index): sources for index, sources in enumerate(own)}
    return flow


def _value(operand: Operand, size: int) -> _Bytes:
    return [[byte] if byte else [] for byte in bytes_of(operand, size)]


def _field(value: _Bytes, low: int, high: int) -> list[Byte]:
    """What bits `low` to `high` - 1 of a value depend on."""
    low, high = max(low, 0), min(high, 8 * len(value))
    return [b for part in value[low // 8 : -(-high // 8)] for b in part] if low < high else []


def _moved(_: Instruction, sources: list[Operand], size: int) -> _Bytes:
    return _value(sources[0], size)


def _converted(instruction: Instruction, sources: list[Operand], size: int) -> _Bytes | None:
    if "pack" in instruction.modifiers:
        return None
    type_ = instruction.types[-1]
    value = _value(sources[0], TYPE_BITS[type_] // 8)
    return (value + [value[-1] if type_.startswith("s") else []] * size)[:size]


def _bitwise(instruction: Instruction, sources: list[Operand], size: int) -> _Bytes:
    absorbing = absorbing_value(instruction)
    settled = {
        index
        for source in sources
        for index in range(size)
        if isinstance(source, Immediate)
        and absorbing is not None
        and source.value >> 8 * index & 0xFF == absorbing & 0xFF
    }
    if absorbing == 0 and isinstance(mask := sources[-1], Immediate):
        settled |= _bytes_of_cleared_field(mask.value % 256**size, size)
    values = [_value(source, size) for source in sources]
    return [[] if i in settled else [b for value in values for b in value[i]] for i in range(size)]


def _bytes_of_cleared_field(mask: int, size: int) -> set[int]:
    """A bit field is set by clearing it first. Its bytes then count as new, though in part."""
    width = 1 if size == 2 and mask < 256 else size  # bytes are held in 16 bits
    keeps_top = mask >> 8 * width - 1
    return (
        {i for i in range(width) if keeps_top and mask >> 8 * i & 0xFF != 0xFF}
        if mask.bit_count() > 1
        else set()
    )


def _shifted(instruction: Instruction, sources: list[Operand], size: int) -> _Bytes | None:
    match sources:
        case [source, Immediate(count)]:
            value, count = _value(source, size), min(count % 2**32, 8 * size)
            if instruction.opcode == "shl":
                return [_field(value, 8 * i - count, 8 * i + 8 - count) for i in range(size)]
            value += [value[-1] if instruction.types[0].startswith("s") else []] * size
            return [_field(value, 8 * i + count, 8 * i + 8 + count) for i in range(size)]
    return None


def _extracted(instruction: Instruction, sources: list[Operand], size: int) -> _Bytes | None:
    match sources:
        case [source, Immediate(start), Immediate(length)]:
            value, end = _value(source, size), start + length
            sign = _field(value, end - 1, end) if instruction.types[0].startswith("s") else []
            lows = range(start, start + 8 * size, 8)
            return [_field(value, low, min(low + 8, end)) or sign for low in lows]
    return None


def _inserted(_: Instruction, sources: list[Operand], size: int) -> _Bytes | None:
    match sources:
        case [field, whole, Immediate(start), Immediate(length)]:
            new, old = _value(field, size), _value(whole, size)
            return [
                _field(new, low, min(low + 8, length)) + ([] if -8 < low < length else kept)
                for low, kept in zip(range(-start, 8 * size - start, 8), old, strict=True)
            ]
    return None


def _permuted(instruction: Instruction, sources: list[Operand], size: int) -> _Bytes | None:
    match sources:
        case [low, high, Immediate(selector)] if len(instruction.modifiers) == 1:
            both = _value(low, size) + _value(high, size)
            return [both[selector >> 4 * i & 7] for i in range(size)]
    return None


def _by_halves(instruction: Instruction, sources: list[Operand], size: int) -> _Bytes | None:
    """Arithmetic on a packed pair. A conversion takes its upper half from its first source."""
    type_ = instruction.types[-1]
    if instruction.does(Effect.COMPARE) or size < 2:
        return None
    bits = TYPE_BITS[type_]
    values = [_value(source, bits // 8) for source in sources]
    if type_.endswith("x2"):
        halves = [
            [b for v in values for b in _field(v, low, low + bits // 2)] for low in (0, bits // 2)
        ]
    else:
        halves = [_field(value, 0, bits) for value in values[1::-1]]
    return [half for half in halves for _ in range(size // 2)]


_FLOWS: dict[str, Callable[[Instruction, list[Operand], int], _Bytes | None]] = {
    "mov": _moved,
    "cvt": _converted,
    **dict.fromkeys(("and", "or", "xor", "not"), _bitwise),
    **dict.fromkeys(("shl", "shr"), _shifted),
    "bfe": _extracted,
    "bfi": _inserted,
    "prmt": _permuted,
}
