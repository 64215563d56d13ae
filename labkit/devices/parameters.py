"""A kernel's parameters: their C++ types where those are known, and their widths always."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from labkit import ptx

_SCALARS = {
    "bool": "bool",
    "char": "int8",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "long long": "int64",
    "unsigned long long": "uint64",
    "float": "float32",
    "double": "float64",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "c10::Float8_e4m3fn": "float8_e4m3fn",
    "c10::Float8_e5m2": "float8_e5m2",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
_PACKED = {
    "__half2": ("float16", 2),
    "__nv_bfloat162": ("bfloat16", 2),
    "__nv_fp8x2_e4m3": ("float8_e4m3fn", 2),
    "__nv_fp8x4_e4m3": ("float8_e4m3fn", 4),
    "__nv_fp8x2_e5m2": ("float8_e5m2", 2),
    "__nv_fp8x4_e5m2": ("float8_e5m2", 4),
    "dim3": ("uint32", 3),
}
_VECTOR = re.compile(r"(u?)(char|short|int|long|float|double)(?:long)?([1-4])(?:_\d+a)?")
_ACCESSOR = re.compile(r"at::GenericPackedTensorAccessor<(.+), (\d+)ul, [\w:]+, [a-z ]+>")
_QUALIFIER = re.compile(r"\s*\b(?:const|volatile|restrict)\b")


@dataclass(frozen=True)
class Parameter:
    name: str  # "x", or "argument 2" where the source does not say
    cxx_type: str | None  # None in PTX that holds no signature
    ptx_type: str
    size: int
    is_pointer: bool = False
    is_const: bool = False  # of what it points to
    dtype: str | None = None  # of the value or of what it points to; None for void and structs
    lanes: int = 1  # 4 for a float4
    rank: int | None = None  # of a PyTorch accessor: a pointer, then as many sizes and strides

    def __str__(self) -> str:
        return f"{self.cxx_type or '.' + self.ptx_type} {self.name}"


def parameters(
    function: ptx.Function, cxx_types: Sequence[str] | None, names: Sequence[str] | None
) -> tuple[Parameter, ...]:
    count = len(function.params)
    found = []
    for index, variable in enumerate(function.params):
        name = names[index] if names and len(names) == count else ""
        name = name or f"argument {index + 1}"
        if cxx_types is not None and len(cxx_types) == count:
            found.append(_typed(name, cxx_types[index], variable))
        else:
            found.append(Parameter(name, None, variable.type, variable.size))
    return tuple(found)


def _typed(name: str, cxx_type: str, variable: ptx.Variable) -> Parameter:
    if accessor := _ACCESSOR.fullmatch(cxx_type):
        shown = f"PackedTensorAccessor<{accessor[1]}, {accessor[2]}>"
        pointer = _typed(name, f"{accessor[1]}*", variable)
        return replace(pointer, cxx_type=shown, rank=int(accessor[2]))
    # "float const (*) [4]", a pointer to rows, takes the same arrays as "float const*".
    spelling = re.sub(r" \([*&]\)( ?\[\d+\])+$", "*", cxx_type)
    is_pointer = spelling.endswith(("*", "&"))
    target = spelling[:-1] if is_pointer else spelling
    is_const = is_pointer and re.search(r"\bconst( volatile)?$", target) is not None
    dtype, lanes = _element(_QUALIFIER.sub("", target))
    shown = re.sub(r"^([^*]+) const\*$", r"const \1*", cxx_type)
    return Parameter(name, shown, variable.type, variable.size, is_pointer, is_const, dtype, lanes)


def _element(cxx_type: str) -> tuple[str | None, int]:
    if vector := _VECTOR.fullmatch(cxx_type):
        unsigned, scalar, lanes = vector.groups()
        return unsigned + _SCALARS[scalar], int(lanes)
    if cxx_type.endswith("*"):
        return "uint64", 1
    return _PACKED.get(cxx_type, (_SCALARS.get(cxx_type), 1))
