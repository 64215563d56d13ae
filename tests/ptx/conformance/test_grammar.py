"""What ptxas accepts is accepted, and what it rejects is rejected."""

import random
import re
from contextlib import nullcontext

import pytest

import labkit as lk
from labkit import ptx
from labkit.ptx.isa.grammar import OPCODES, forms_of, types_among
from labkit.ptx.syntax.source import Malformed, Unsupported
from labkit.ptx.syntax.tree import TYPE_BITS, Function
from labkit.ptx.syntax.validation import validate

from .ptxas import rejected_lines

pytest.importorskip("triton")

HEAD = """.version 9.1
.target {target}
.address_size 64
.entry k() {{
.reg .pred %pred; .reg .b8 %b8; .reg .b16 %b16; .reg .b32 %b32; .reg .b64 %b64; .reg .b128 %b128;
"""
FIRST_LINE = HEAD.count("\n") + 1
# Their operands are labels, fragments or coordinates, and other tests run every form of them.
UNLIKE_THE_REST = {"bra", "brx", "call", "mma", "wmma", "wgmma", "ldmatrix", "stmatrix"}
ANY = {"cvta": "%b64", "isspacep": "%b64", "match": "%b32", "bar": "%pred", "barrier": "%pred"}
ANY |= {"lop3": "%b32|%pred", "elect": "%b32|%pred"}
LITERALS = {"cp": 16, "fence": 128, "applypriority": 128, "setmaxnreg": 64, "cp_fenceproxy": 128}


def spelt(opcode, modifiers, form):
    """An instruction with these modifiers, and the operands that the form requires."""
    types = [*types_among(modifiers), "b32", "b32", "b32"]
    count = next((int(m[1]) for m in modifiers if re.fullmatch(r"v\d", m)), 0)

    def operand(kind):
        if kind in ("address", "any"):
            return "[%b64]" if kind == "address" else ANY.get(opcode, "%b32")
        if kind == "literal":
            return str(next((LITERALS[w] for w in (opcode, *modifiers) if w in LITERALS), 1))
        type_ = types[int(kind[0])] if kind[0].isdigit() else kind
        bits = TYPE_BITS.get(type_, 32) * (2 if "*" in kind else 1)
        register = "%pred" if type_ == "pred" else f"%b{bits}"
        return f"{{{', '.join([register] * count)}}}" if count and kind[0].isdigit() else register

    operands = [operand(kind) for kind in form.operands if not kind.endswith("?")]
    if opcode == "mbarrier" and "shared::cluster" in modifiers and operands[0] == "%b64":
        operands[0] = "_"
    if "tensor" in modifiers and operands:
        rank = next((int(m[0]) for m in modifiers if re.fullmatch(r"\dd", m)), 1)
        is_load = any(m.startswith("mbarrier") for m in modifiers) and len(operands) > 1
        operands[is_load] = f"[%b64, {{{', '.join(['%b32'] * rank)}}}]"
    operands += ["%b64"] * ("L2::cache_hint" in modifiers)
    return f"{'.'.join([opcode, *modifiers])} {', '.join(operands)};"


def instructions(seed, each):
    """Forms of the grammar, half of them with a modifier dropped, added or changed.

    Bulk copies are left whole, since ptxas crashes on some malformed ones. So is
    cp_fenceproxy, on which it ignores modifiers that mean nothing there.
    """
    for opcode in sorted(OPCODES - UNLIKE_THE_REST):
        rng = random.Random(f"{seed} {opcode}")  # a new form changes only its own opcode's draws
        words = sorted({m for f in forms_of(opcode) for slot in f.slots for m in slot.modifiers})
        for form in forms_of(opcode) * each:
            slots = [slot for slot in form.slots if not slot.is_optional or rng.random() < 0.4]
            modifiers = [rng.choice(list(slot.modifiers)) for slot in slots]
            if words and {"bulk", "cp_fenceproxy"}.isdisjoint(modifiers) and rng.random() < 0.5:
                at = rng.randrange(len(modifiers) + 1)
                others = [word for word in words if word not in modifiers]
                modifiers[at : at + rng.randrange(2)] = rng.sample(
                    others, bool(others) * rng.randrange(2)
                )
            # The first needs a parameter's name. ptxas takes the second with nothing to test.
            if "param::func" not in modifiers and (opcode != "testp" or len(modifiers) > 1):
                yield spelt(opcode, tuple(modifiers), form)


def disagreements(lines, target, folder):
    text = HEAD.format(target=target) + "\n".join(lines) + "\n}"
    theirs, module = rejected_lines(text, folder), ptx.parse(text)
    for instruction in module.entries["k"].body:
        try:
            validate(module, Function("k", 0, body=[instruction]))
            ours = None
        except (Malformed, Unsupported) as refusal:
            ours = refusal.args[1]
        if bool(ours) != (instruction.line in theirs):
            yield instruction.text, ours, theirs.get(instruction.line)


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90a"])
def test_forms_and_near_misses_get_the_verdict_of_ptxas(target, tmp_path):
    lines = list(instructions(target, each=3))
    assert list(disagreements(lines, target, tmp_path)) == []


MODULE = """.version 8.7
.target {target}
.address_size 64
{outside}
.visible .entry k(.param.u64 p) {{
.reg .b32 %r<4>; .reg .b64 %d<2>;
{body}
ret;
}}"""
PAIR = ".func (.reg .b32 r) f(.reg .v2 .b32 v) { add.s32 r, v.x, v.y; ret; }"
BIG = ".shared .b8 s[49153]; st.shared.u8 [s], %r0;"


@pytest.mark.parametrize(
    "body, outside, target, is_valid",
    [
        (".reg.v4.u16 v; mov.u16 v.z, 3;", "", "sm_90", True),
        (".reg .v2 .b32 v; mov.v2.b32 v, {%r0, %r1}; call (%r2), f, (v);", PAIR, "sm_90", True),
        ("mov.u32 %r0, (3 > 2 ? 1 << 4 : ~0) | 0b1;", "", "sm_90", True),
        ("ld.global.u32 %r0, table[1];", ".global .u32 table[] = {1, 2};", "sm_90", True),
        ("fence.proxy.async;", "", "sm_90", True),
        (BIG, "", "sm_90a", True),
        (BIG, "", "sm_90", False),
        ("fence.nonsense.proxy;", "", "sm_90", False),
        ("fence.proxy.async;", "", "sm_80", False),
        (".reg .b32 a; .reg .b32 a;", "", "sm_90", False),
        ("again: again:", "", "sm_90", False),
        ("add.f32 %r0, %r1, 1;", "", "sm_90", False),
        ("st.param.u64 [p], %d0;", "", "sm_90", False),
        ("ld.shared.u32 %r0, [g];", ".global .u32 g;", "sm_90", False),
    ],
)
def test_modules_get_the_verdict_of_ptxas(body, outside, target, is_valid, tmp_path):
    text = MODULE.format(body=body, outside=outside, target=target)
    assert (not rejected_lines(text, tmp_path)) == is_valid
    refusals = lk.InvalidPtx, lk.UnsupportedInstruction, lk.LimitExceeded
    with nullcontext() if is_valid else pytest.raises(refusals):
        ptx.Program(ptx.parse(text), "k").run((1, 1, 1), (1, 1, 1), [bytes(8)])
