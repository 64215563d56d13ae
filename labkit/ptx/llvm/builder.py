"""LLVM functions and modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps

from labkit.ptx.llvm.target import Target
from labkit.ptx.llvm.values import VOID, Code, Type, Value, Variable  # noqa: F401

# Without the first two, LLVM splits AVX-512 vectors in half on Intel processors. Tuning for AMD's
# adds a second scheduling pass, which takes a fifth of the time and gains nothing.
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_X86_TUNING = ' "tune-cpu"="icelake-server"'


class Unit:
    """An LLVM module."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[str, Builder] = {}
        self.declarations: dict[str, str] = {}

    def function(
        self, name: str, result: Type, *parameters: Type, inline: bool | None = None
    ) -> Builder:
        """A new function. It is exported, unless `inline` says how its callers should treat it."""
        self.functions[name] = Builder(self, name, result, parameters, inline)
        return self.functions[name]

    def text(self) -> str:
        outside = [text for name, text in self.declarations.items() if name not in self.functions]
        return "\n".join([*outside, *(function.text() for function in self.functions.values())])


class Builder(Code):
    """A function: its body, and how it is called."""

    unit: Unit

    def __init__(
        self, unit: Unit, name: str, result: Type, parameters: Sequence[Type], inline: bool | None
    ) -> None:
        super().__init__(unit, result)
        self.name, self.inline = name, inline
        self.arguments = [Value(self, type_, f"%a{i}") for i, type_ in enumerate(parameters)]

    def text(self) -> str:
        linkage = "" if self.inline is None else "internal "
        inlining = {None: "", True: "alwaysinline", False: "noinline"}[self.inline]
        signature = f"{self.result} @{self.name}({', '.join(map(str, self.arguments))})"
        attributes = _ATTRIBUTES + _X86_TUNING * self.unit.target.has("avx2")
        head = f"define {linkage}{signature} {inlining} {attributes} {{"
        return "\n".join([head, *self._allocations, *self._lines, "unreachable", "}"])


def outlined(compute: Callable[..., Value]) -> Callable[..., Value]:
    """Emit a function of values once in each module, and call it: long code compiles slowly."""

    @wraps(compute)
    def call(*arguments: Value) -> Value:
        code = arguments[0].code
        assert isinstance(code, Builder)
        types = [argument.type for argument in arguments]
        name = ".".join([compute.__name__, *(type_.suffix for type_ in types)])
        if name not in code.unit.functions:
            body = code.unit.function(name, VOID, *types, inline=False)
            result = compute(*body.arguments)
            body.result = result.type
            body.leave(result)
        return code.call(code.unit.functions[name].result, name, *arguments)

    return call


def outlined_without(
    feature: str, name: str, compute: Callable[[Value], Value], value: Value
) -> Value:
    """For what is short code on a processor with this feature, and very long on any other."""
    if value.code.unit.target.has(feature):
        return compute(value)

    def body(argument: Value) -> Value:
        return compute(argument)

    body.__name__ = name
    return outlined(body)(value)
