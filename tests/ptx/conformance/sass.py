"""Reads the arithmetic of a fusion case out of its disassembled cubin, as formulas."""

import re
import struct
import subprocess
from importlib import metadata

from .fusion import INPUTS

_FORMULAS = {"ADD": "({} + {})", "MUL": "({} * {})", "FMA": "fma({}, {}, {})"}
_ARITHMETIC = re.compile(r"[FDH](ADD|MUL|FMA)2?")


def disassemble(cubin_path):
    """The instructions of each kernel, by its name."""
    files = metadata.files("nvidia-cuda-nvdisasm")
    program = next(file.locate() for file in files if file.name == "nvdisasm")
    listing = subprocess.check_output([program, "--print-code", cubin_path], text=True)
    sections = re.findall(r"^\.text\.(\w+):$(.*?)(?=^//-----|\Z)", listing, re.S | re.M)
    return {name: re.findall(r"\*/\s+(?:@\S+ )?(.*?) ?;", text) for name, text in sections}


def _operand(text, registers):
    text = re.sub(r"\.(reuse|H0_H0)", "", text)
    if text.startswith("-"):
        return f"(-{_operand(text[1:], registers)})"
    if text.startswith("|"):
        return f"abs({_operand(text[1:-1], registers)})"
    if text.startswith("0x"):
        return repr(struct.unpack(">f", int(text, 16).to_bytes(4, "big"))[0])
    return registers.get(text, "unknown") if text[0] in "RUc" else text


def _element(address, itemsize):
    offset = re.search(r"\+(0x\w+)\]$", address)
    return int(offset[1], 16) // itemsize if offset else 0


def stored_formulas(instructions, itemsize):
    """What is stored in each output, when every instruction runs once, in order."""
    registers, stored = {"RZ": "0.0"}, {}
    for instruction in instructions:
        name, _, rest = instruction.partition(" ")
        opcode, *modifiers = name.split(".")
        target, *sources = rest.split(", ")
        if opcode == "STG":
            stored[_element(target, itemsize)] = _operand(sources[0], registers)
        elif opcode == "LDG":
            registers[target] = INPUTS[_element(sources[0], itemsize)]
        elif opcode == "MOV" or "MOV" in modifiers:
            registers[target] = _operand(sources[-1], registers)
        elif name == "MUFU.RCP":
            registers[target] = f"(1 / {_operand(sources[0], registers)})"
        elif match := _ARITHMETIC.fullmatch(opcode):
            formula = _FORMULAS[match[1]].format(*[_operand(s, registers) for s in sources])
            registers[target] = f"min(max(0, {formula}), 1)" if "SAT" in modifiers else formula
        else:
            registers.pop(target, None)
    return [stored[index] for index in sorted(stored)]
