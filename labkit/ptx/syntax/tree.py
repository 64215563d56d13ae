"""What a PTX module is made of. Names are unique within a function: the parser resolves scopes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from labkit.ptx.isa.effects import SCOPES, SPACES, Effect, effects_of

TYPE_BITS = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("f16", "bf16", "e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "ue8m0x2"), 16),
    "e2m1x2": 8,
    **dict.fromkeys(("f32", "tf32", "f16x2", "bf16x2", "u16x2", "s16x2"), 32),
    **dict.fromkeys(("f64", "f32x2"), 64),
    "b128": 128,
}


@dataclass(frozen=True)
class Register:
    name: str
    type: str

    @property
    def bits(self) -> int:
        return TYPE_BITS[self.type]

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class Immediate:
    """An integer, or the bits of a float that is `float_bits` wide."""

    value: int
    float_bits: int | None = None


@dataclass(frozen=True)
class Symbol:
    """The name of a variable, function or label."""

    name: str
    offset: int = 0
    shift: int = 0  # initialisers can take an address a byte at a time


@dataclass(frozen=True)
class Special:
    """A read-only register such as %tid.x, or the sink `_`."""

    name: str


@dataclass(frozen=True)
class Negated:
    predicate: Register


@dataclass(frozen=True)
class Address:
    base: Operand
    offset: int = 0


@dataclass(frozen=True)
class Group:
    """{a, b}, (a, b) or a|b."""

    items: tuple[Operand, ...]


Operand = Register | Immediate | Symbol | Special | Negated | Address | Group

SINK = Special("_")
CARRY = Register("%carry", "pred")


class Location(NamedTuple):
    path: str
    line: int


@dataclass(frozen=True, eq=False)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...] = ()
    operands: tuple[Operand, ...] = ()
    guard: Register | Negated | None = None
    text: str = ""
    line: int = 0  # in the PTX
    location: Location | None = None  # in the user's source

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def types(self) -> list[str]:
        return [modifier for modifier in self.modifiers if modifier in TYPE_BITS]

    @cached_property
    def effects(self) -> Effect:
        return effects_of(self.opcode, self.modifiers)

    def does(self, *effects: Effect) -> bool:
        """Whether it has any of these effects."""
        own = self.effects._value_  # the passes ask this very often, and Flag's operators are slow
        for effect in effects:  # noqa: SIM110
            if own & effect._value_ == effect._value_:
                return True
        return False

    @property
    def space(self) -> str | None:
        """The state space that it names first, such as "shared". A generic access has none."""
        spaces = (modifier.partition("::")[0] for modifier in self.modifiers)
        return next((space for space in spaces if space in SPACES), None)

    @property
    def scope(self) -> str | None:
        """The threads with which it orders memory, if it says. membar spells "gpu" as "gl"."""
        scopes = ("gpu" if modifier == "gl" else modifier for modifier in self.modifiers)
        return next((scope for scope in scopes if scope in SCOPES), None)

    @cached_property
    def has_result(self) -> bool:
        if not self.operands or isinstance(self.operands[0], Address):
            return False
        return Effect.RESULT in self.effects

    @property
    def sources(self) -> tuple[Operand, ...]:
        return self.operands[self.has_result :]

    @cached_property
    def _registers(self) -> tuple[list[Register], list[Register]]:
        written = [*registers_in(self.operands[0])] if self.has_result else []
        operands = self.operands if self.does(Effect.ACCUMULATE) else self.sources
        read = [*registers_in(Group((*operands, self.guard or SINK)))]
        written += [CARRY] * self.does(Effect.CARRY_OUT)
        return written, read + [CARRY] * self.does(Effect.CARRY_IN)

    def writes(self) -> list[Register]:
        return self._registers[0][:]

    def reads(self) -> list[Register]:
        return self._registers[1][:]

    def derive(self, name: str, *operands: Operand) -> Instruction:
        """Another instruction in this one's place, with its guard and its position."""
        opcode, *modifiers = name.split(".")
        return replace(self, opcode=opcode, modifiers=tuple(modifiers), operands=operands)

    def substituted(self, change: Callable[[Operand], Operand]) -> Instruction:
        """This instruction with `change` applied to each of its registers and symbols."""
        guard = self.guard and _substitute(self.guard, change)
        assert guard is None or isinstance(guard, Register | Negated)
        operands = tuple(_substitute(operand, change) for operand in self.operands)
        return replace(self, operands=operands, guard=guard)


def label(name: str) -> Instruction:
    return Instruction("label", operands=(Symbol(name),), text=f"{name}:")


def leaves(operand: Operand) -> Iterator[Operand]:
    match operand:
        case Group(items):
            for item in items:
                yield from leaves(item)
        case Address(inner) | Negated(inner):
            yield from leaves(inner)
        case _:
            yield operand


def registers_in(operand: Operand) -> Iterator[Register]:
    return (leaf for leaf in leaves(operand) if isinstance(leaf, Register))


def _substitute(operand: Operand, change: Callable[[Operand], Operand]) -> Operand:
    match operand:
        case Group(items):
            return Group(tuple(_substitute(item, change) for item in items))
        case Address(base, offset):
            return Address(_substitute(base, change), offset)
        case Negated(predicate):
            changed = change(predicate)
            assert isinstance(changed, Register)
            return Negated(changed)
    return change(operand)


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    type: str
    size: int  # in bytes; 0 for dynamic shared memory
    align: int
    initial: tuple[Operand, ...] = ()
    line: int = 0

    @property
    def operand(self) -> Operand:
        """What its name stands for. A vector register is a group of registers."""
        if self.space != "reg":
            return Symbol(self.name)
        axes = "xyzw"[: 8 * self.size // max(TYPE_BITS[self.type], 8)]
        parts = tuple(Register(f"{self.name}.{axis}", self.type) for axis in axes)
        return Group(parts) if len(parts) > 1 else Register(self.name, self.type)


@dataclass
class Function:
    name: str
    line: int
    params: list[Variable] = field(default_factory=list)
    returns: list[Variable] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)
    body: list[Instruction] = field(default_factory=list)
    required_block: tuple[int, ...] | None = None
    max_threads: int | None = None
    cluster: int = 1  # how many blocks it asks to run together

    @property
    def static_shared(self) -> int:
        return sum(v.size for v in self.variables.values() if v.space == "shared")


@dataclass(eq=False)
class Module:
    text: str
    origin: str
    sm: int = 0  # the compute capability of its target, such as 90
    is_specific: bool = False  # to that architecture, as sm_90a is
    entries: dict[str, Function] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
