"""What integer instructions do to an index, for the search for those that wrap."""

from labkit.ptx.syntax.tree import Immediate, Instruction, Register

_GROWING = {"add", "sub", "mul", "mad", "shl"}
_MODULAR = {*_GROWING, "neg", "not", "and", "or", "mov", "selp", "cvta"}
_READ_A_SIGN = {"cvt", "mul", "mad", "div", "rem", "shr", "min", "max", "setp"}
_TYPES = {f"{kind}{bits}" for kind in "bsu" for bits in (32, 64)}
_SIGNLESS = {"eq", "ne", "lo", "sat", "cc"}

# A larger constant is no size. It is a hash's, or a compiler's that counts on the wrap.
_LARGEST_CONSTANT, _LARGEST_ODD_FACTOR = 2**28, 2**20


def _is_plain(instruction: Instruction) -> bool:
    operands = instruction.operands
    return (
        bool(instruction.types)
        and _TYPES.issuperset(instruction.types)
        and all(isinstance(x, Register | Immediate) for x in operands)
        and not any(isinstance(x, Immediate) and x.float_bits for x in operands)
    )


def signed_word(immediate: Immediate) -> int:
    return (immediate.value + 2**31) % 2**32 - 2**31


def is_modular(instruction: Instruction) -> bool:
    """Whether it gives the low bits of what it would give with wider operands."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    if not _is_plain(instruction) or not {"wide", "hi", "sat", "cc"}.isdisjoint(modifiers):
        return False
    if opcode == "cvt":
        return modifiers[-1][1:] == "64"
    constants = [abs(signed_word(x)) for x in instruction.sources if isinstance(x, Immediate)]
    is_factor = opcode in ("mul", "mad")
    is_hash = opcode in _GROWING and any(
        c >= (_LARGEST_ODD_FACTOR if is_factor and c % 2 else _LARGEST_CONSTANT) for c in constants
    )
    return opcode in _MODULAR and not is_hash


def may_grow(instruction: Instruction) -> bool:
    """Whether a modular instruction may give more than its result can hold."""
    return instruction.opcode in _GROWING or instruction.opcode == "cvt"


def whole_operands(instruction: Instruction) -> list[int]:
    """The sources that a modular instruction would take at full width, by their positions."""
    return list(range({"shl": 1, "selp": 2}.get(instruction.opcode, len(instruction.sources))))


def widened(instruction: Instruction) -> str:
    """The name of the same modular instruction in 64 bits."""
    return "mov.b64" if instruction.opcode == "cvt" else instruction.name.replace("32", "64")


def reads_numbers(instruction: Instruction) -> bool:
    """Whether its result depends on what its operands stand for, and not only on their low bits."""
    modifiers = instruction.modifiers
    is_lower = instruction.opcode == "setp" and modifiers[0] == "lo"
    return (
        instruction.opcode in _READ_A_SIGN
        and _is_plain(instruction)
        and instruction.types[-1][0] != "b"
        and (is_lower or _SIGNLESS.isdisjoint(modifiers))
        and not is_modular(instruction)
    )


def words_read(
    instruction: Instruction, following: list[Instruction]
) -> list[tuple[Register, str]]:
    """The registers whose low 32 bits it takes for a number, each with the type that it reads.

    `following` are those that read its result. Compilers also widen by masks and pairs of shifts.
    """
    match instruction.name, instruction.sources:
        case "and.b64", (Register() as source, Immediate(0xFFFF_FFFF)):
            return [(source, "u32")]
        case "shl.b64", (Register() as source, Immediate(32)):
            return [(source, "s32") for other in following if other.name == "shr.s64"][:1]
    if not reads_numbers(instruction) or instruction.types[-1][1:] != "32":
        return []
    count = 1 if instruction.opcode == "shr" else 2
    sources = instruction.sources[:count]
    return [(x, instruction.types[-1]) for x in sources if isinstance(x, Register)]
