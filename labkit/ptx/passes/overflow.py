"""Find 32-bit indices that wrap, by computing each of them in 64 bits as well.

A wrap does no harm until something takes the result for a number: widens it, divides it or
compares it. So that is where it is checked, on the way to an address or to a comparison.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes import indices
from labkit.ptx.passes.link import Routine
from labkit.ptx.syntax.tree import (
    SINK,
    Address,
    Immediate,
    Instruction,
    Operand,
    Register,
    Symbol,
)

FITS = "_fits"  # _, exact: fault if the type cannot hold it
GREW = "_grew"  # _, exact, any factors: note the place, if it is the first to outgrow 32 bits
# exact, word: a negative word, or with .bits any large one, may be no number. It gets a value that
# is far too large for an index, and so is never reported.
GIVEN = "_given"


def _exact(register: Register) -> Register:
    return register if register.bits == 64 else Register(f"{register.name} exactly", "b64")


def check_indices(routine: Routine) -> Routine:
    writers: dict[Register, list[Instruction]] = defaultdict(list)
    readers: dict[Register, list[Instruction]] = defaultdict(list)
    for i in routine.body:
        for table, registers in ((writers, i.writes()), (readers, i.reads())):
            for register in registers:
                table[register].append(i)

    def behind(start: Iterable[Register], follows: Callable[[Instruction], bool]) -> set[Register]:
        found, pending = set(), list(start)
        while pending:
            if (register := pending.pop()) not in found:
                found.add(register)
                pending += [r for i in filter(follows, writers[register]) for r in i.reads()]
        return found

    used = behind(
        (register for i in routine.body for register in _decisive(i)),
        lambda i: indices.is_modular(i) or indices.reads_numbers(i),
    )
    checks = {
        i: indices.words_read(i, readers[i.writes()[0]])
        for i in routine.body
        if not used.isdisjoint(i.writes())
    }
    tracked = behind(
        (register for words in checks.values() for register, _ in words),
        lambda i: indices.is_modular(i) and i.types[0][1:] == "32",
    )
    sizes = {parameter.name: parameter.size for parameter in routine.params}
    body: list[Instruction] = []
    for i in routine.body:
        for register, type_ in checks.get(i, ()):
            if register.bits == 64:
                body.append(i.derive(GREW, SINK, register))
            body.append(i.derive(f"{FITS}.{type_}", SINK, _exact(register)))
        widens = "s32" in i.types and any(r.bits == 64 and r in used for r in i.writes())
        if widens and _casts_parameter(i, sizes):
            body.append(i.derive("ld.param.b64", *i.operands))
            body.append(i.derive(f"{FITS}.s32", SINK, i.operands[0]))
        words = [r for r in i.writes() if r in tracked and r.bits == 32]
        if words and indices.is_modular(i):
            body += [*_in_64_bits(i, words[0]), i]
        else:
            body += [i, *(_origin(i, word, sizes) for word in words)]
    return replace(routine, body=body)


def _decisive(i: Instruction) -> list[Register]:
    """Its global addresses, or its result if it compares integers."""
    if i.does(Effect.COMPARE) and not i.does(Effect.ARITHMETIC):
        return i.writes()
    bases = (x.base for x in i.operands if isinstance(x, Address))
    return [base for base in bases if isinstance(base, Register) and base.bits == 64]


def _in_64_bits(i: Instruction, result: Register) -> Iterator[Instruction]:
    sources: list[Operand] = list(i.sources)
    for position in indices.whole_operands(i):
        match sources[position]:
            case Register() as register:
                sources[position] = _exact(register)
            case Immediate() as constant:
                sources[position] = Immediate(indices.signed_word(constant))
    yield i.derive(indices.widened(i), _exact(result), *sources)
    if indices.may_grow(i):
        factors = i.sources[:2] if len(i.sources) == 3 else ()
        yield i.derive(GREW, SINK, _exact(result), *factors)


def _casts_parameter(i: Instruction, sizes: dict[str, int]) -> bool:
    """Whether it loads only the low half of a 64-bit parameter."""
    match i.operands:
        case (Register(), Address(Symbol(name), 0)) if sizes.get(name) == 8:
            return i.types[0] in ("s32", "u32", "b32")
    return False


def _origin(i: Instruction, word: Register, parameter_sizes: dict[str, int]) -> Instruction:
    """What sets the exact value of a register that `i` has just set in some other way."""
    if _casts_parameter(i, parameter_sizes):
        return i.derive("ld.param.b64", _exact(word), *i.sources)
    if indices.reads_numbers(i):
        sign = i.types[0][0]
        return i.derive(f"cvt.{sign}64.{sign}32", _exact(word), word)
    is_number = i.space == "param" or (i.does(Effect.MOVE) and i.types[0][0] == "u")
    return i.derive(GIVEN if is_number else f"{GIVEN}.bits", _exact(word), word)
