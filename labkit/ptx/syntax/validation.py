"""Hold an instruction to the grammar, so that what ptxas rejects does not run here either."""

import re
from functools import cache

from labkit.ptx.isa.effects import Effect
from labkit.ptx.isa.grammar import OPCODES, Architecture, Form, forms_of, types_among
from labkit.ptx.syntax.source import Malformed, Unsupported
from labkit.ptx.syntax.tree import (
    SINK,
    TYPE_BITS,
    Address,
    Function,
    Group,
    Immediate,
    Instruction,
    Module,
    Negated,
    Operand,
    Register,
    Special,
    Symbol,
)

# What the executor lacks, by a word that gives it away: an opcode, or a modifier.
_LACKING = {
    "sparse tensor cores": "sp sp::ordered_metadata",
    "Blackwell's tensor cores": "tcgen05 block_scale kind::f8f6f4",
    "textures": "tex tld4 txq suld sust sured suq istypep",
    "thread block clusters": "mapa getctarank clusterlaunchcontrol cluster multicast::cluster",
    "im2col copies": "im2col im2col_no_offs im2col::w im2col::w::128",
    "stochastic rounding": "rs",
}
_OPERAND = re.compile(r"(?P<type>\w+)(?P<doubled>\*2)?(?P<wider>\+)?\??")
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}
_READ_SPECIALS = ("mov", "cvt")
_DISCARD = ("mov", "ld", "st", "atom", "setp", "mbarrier")


def validate(module: Module, function: Function) -> None:
    variables = module.variables | function.variables
    spaces = {name: variable.space for name, variable in variables.items()}
    for instruction in function.body:
        if not instruction.does(Effect.LABEL):
            _check_form(instruction, module)
            _check_size(instruction, module)
            _check_addresses(instruction, spaces, function)


@cache
def _matches(opcode: str, modifiers: tuple[str, ...]) -> list[tuple[Architecture, Form]]:
    found = ((form.match(modifiers), form) for form in forms_of(opcode))
    return sorted(((needs, form) for needs, form in found if needs), key=lambda pair: pair[0])


def _check_form(instruction: Instruction, module: Module) -> None:
    if not (matches := _matches(instruction.opcode, instruction.modifiers)):
        raise _refusal(instruction)
    faults = [_fault(instruction, form, needs, module) for needs, form in matches]
    if all(faults):
        raise Malformed(instruction, faults[0])


def _refusal(instruction: Instruction) -> Exception:
    """A word that the grammar lacks may be good PTX. Known words that do not fit are not."""
    slots = [slot for form in forms_of(instruction.opcode) for slot in form.slots]
    strange = [m for m in instruction.modifiers if not any(m in slot.modifiers for slot in slots)]
    if instruction.opcode in OPCODES and not strange:
        return Malformed(instruction, f"{instruction.opcode} has no form with these modifiers")
    for feature, words in _LACKING.items():
        if not {instruction.opcode, *strange}.isdisjoint(words.split()):
            name = ".".join([instruction.opcode, *strange[:1]])
            return Unsupported(instruction, f"{name} ({feature})")
    if instruction.opcode in OPCODES:
        return Unsupported(instruction, f"the modifier .{strange[0]} of {instruction.name}")
    return Unsupported(instruction, instruction.name)


def _fault(instruction: Instruction, form: Form, needs: Architecture, module: Module) -> str:
    """Why the instruction is not of this form, whose modifiers it has."""
    target = Architecture(module.sm, module.is_specific)
    is_gone = instruction.opcode == "wgmma" and target.sm > needs.sm
    if target.sm < needs.sm or needs.is_specific > target.is_specific or is_gone:
        return f'it needs {needs}, and the target is {target}. Compile with arch="{needs}"'
    if form.operands == ["..."]:
        return ""
    least, most = sum(not kind.endswith("?") for kind in form.operands), len(form.operands)
    if not least <= len(instruction.operands) <= most:
        return f"it takes {least if least == most else f'{least} to {most}'} operands"
    pairs = enumerate(zip(instruction.operands, form.operands, strict=False))
    return next(filter(None, (_operand_fault(instruction, i, *pair) for i, pair in pairs)), "")


def _operand_fault(instruction: Instruction, index: int, operand: Operand, kind: str) -> str:
    spelt = _OPERAND.fullmatch(kind)
    assert spelt
    type_, is_result = spelt["type"], index == 0 and instruction.has_result
    if type_ == "any":
        return ""
    if type_ == "address":
        return "" if isinstance(operand, Address) else "it needs an address in [brackets]"
    if type_ == "literal":
        is_integer = isinstance(operand, Immediate) and not operand.float_bits
        return "" if is_integer else f"operand {index + 1} must be an integer literal"
    items: tuple[Operand, ...] = (operand,)
    if type_.isdigit():
        type_ = types_among(instruction.modifiers)[int(type_)]
        if count := _vector_length(instruction):
            if not isinstance(operand, Group) or len(operand.items) != count:
                return f"it needs {count} operands in braces"
            items = operand.items
    if spelt["doubled"]:
        type_ = f"{type_[0]}{2 * TYPE_BITS[type_]}"
    if all(_fits(instruction, item, type_, bool(spelt["wider"]), is_result) for item in items):
        return ""
    wanted = "a predicate" if type_ == "pred" else f"a .{type_}, {TYPE_BITS[type_]} bits wide"
    return f"its result needs {wanted}" if is_result else f"operand {index + 1} must be {wanted}"


def _fits(at: Instruction, operand: Operand, type_: str, wider: bool, is_result: bool) -> bool:
    bits, kind = TYPE_BITS[type_], _kind(type_)
    match operand:
        case Register(_, "pred") | Negated():
            return type_ == "pred" and not (is_result and isinstance(operand, Negated))
        case Register(_, held):
            is_relaxed = wider and not kind == _kind(held) == "float"
            is_sized = operand.bits == bits or (is_relaxed and operand.bits > bits)
            return is_sized and (kind == _kind(held) or "bits" in (kind, _kind(held)))
        case Immediate(_, float_bits):
            takes_floats = type_ in ("f32", "f64") or (kind, bits) == ("bits", float_bits)
            return not is_result and (takes_floats if float_bits else kind != "float")
        case Special() if operand == SINK:
            return at.opcode in _DISCARD
        case Special():
            return at.opcode in _READ_SPECIALS and not is_result
        case Address(Register()) if not is_result:
            raise Unsupported(at, "a register with an offset as a value")
    return isinstance(operand, Group) or not is_result


@cache
def _kind(type_: str) -> str:
    if re.fullmatch(r"b\d+", type_):
        return "bits"
    return "integer" if re.fullmatch(r"[us]\d+(x2)?|pred", type_) else "float"


def _check_size(instruction: Instruction, module: Module) -> None:
    if not instruction.does(Effect.LOAD, Effect.STORE, Effect.MOVE) or not instruction.types:
        return
    count, bits = _vector_length(instruction) or 1, TYPE_BITS[instruction.types[0]]
    is_global = instruction.space in (None, "global") and instruction.opcode in ("ld", "st")
    most = 256 if is_global and module.sm >= 100 and bits < 128 else 128
    if count * bits > most:
        raise Malformed(instruction, f"a vector holds at most {most} bits here")
    if count * bits < 256 and any(m.startswith("L2::evict") for m in instruction.modifiers):
        raise Malformed(instruction, "only an access of 256 bits has a priority in L2")


def _vector_length(instruction: Instruction) -> int | None:
    return next((_VECTORS[m] for m in instruction.modifiers if m in _VECTORS), None)


def _check_addresses(instruction: Instruction, spaces: dict[str, str], function: Function) -> None:
    if not instruction.does(Effect.LOAD, Effect.STORE, Effect.ATOMIC):
        return
    space = instruction.space
    match next(operand for operand in instruction.operands if isinstance(operand, Address)).base:
        case Symbol(name) if space and spaces.get(name, space) != space:
            raise Malformed(instruction, f"{name} is in .{spaces[name]}, not .{space}")
        case Symbol(name) if not instruction.does(Effect.LOAD) and any(
            name == parameter.name for parameter in function.params
        ):
            raise Malformed(instruction, f"it writes to the parameter {name}")
        case Register() as base if base.bits < 64 and space in (None, "global"):
            raise Malformed(instruction, "a global or generic address is 64 bits wide")
