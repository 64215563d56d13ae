"""LLVM values with Python's operators. The same expression serves a scalar or a whole warp.

Integers compare and shift as unsigned, unless a method says signed. Floats compare as ordered.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from labkit.ptx.llvm.target import Target

LANES = 32

_UNLIKELY = '!{!"branch_weights", i32 1, i32 1000}'


class Type(NamedTuple):
    element: str
    bits: int
    lanes: int = 0  # 0 for a scalar

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element in ("half", "float", "double")

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        element = f"f{self.bits}" if self.is_float else self.element
        return f"v{self.lanes}{element}" if self.lanes else element

    def vector(self, lanes: int = LANES) -> Type:
        return self._replace(lanes=lanes)


def integer(bits: int) -> Type:
    return Type(f"i{bits}", bits)


I1, I8, I16, I32, I64 = (integer(bits) for bits in (1, 8, 16, 32, 64))
HALF, FLOAT, DOUBLE = Type("half", 16), Type("float", 32), Type("double", 64)
POINTER, VOID = Type("ptr", 64), Type("void", 0)


def constant_text(type_: Type, number: float) -> str:
    if type_.is_float:
        if type_.bits == 32:
            (number,) = struct.unpack("f", struct.pack("f", number))
        text = "0x" + struct.pack(">d", number).hex()
    elif type_ == POINTER:
        text = f"inttoptr (i64 {int(number)} to ptr)"
    else:
        text = str(int(number) % 2**type_.bits)
    return f"splat ({type_.element} {text})" if type_.lanes else text


class Value:
    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, type_: Type, name: str) -> None:
        self.code, self.type, self.name = code, type_, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("an LLVM value is known only at run time; use select or when")

    @property
    def bits(self) -> int:
        return self.type.bits

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")

    def like(self, other: Value | float) -> Value:
        """A number or a scalar, in this value's shape."""
        if not isinstance(other, Value):
            return self.code.constant(self.type, other)
        return other.splat() if self.type.lanes and not other.type.lanes else other

    def binary(self, operation: str, other: Value | float) -> Value:
        return self.code.emit(self.type, f"{operation} {self}, {self.like(other).name}")

    def __add__(self, other: Value | float) -> Value:
        return self.binary("fadd" if self.type.is_float else "add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.binary("fsub" if self.type.is_float else "sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self.binary("fmul" if self.type.is_float else "mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Value | int) -> Value:
        return self.binary("udiv", other)

    def __mod__(self, other: Value | int) -> Value:
        return self.binary("urem", other)

    def __and__(self, other: Value | int) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self.binary("xor", other)

    def __lshift__(self, other: Value | int) -> Value:
        return self.binary("shl", other)

    def __rlshift__(self, other: int) -> Value:
        return self.like(other) << self

    def __rshift__(self, other: Value | int) -> Value:
        return self.binary("lshr", other)

    def signed_shift(self, other: Value | int) -> Value:
        return self.binary("ashr", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.type.is_float else self.intrinsic("smax", -self)

    def compare(self, predicate: str, other: Value | float) -> Value:
        operation = "fcmp" if self.type.is_float else "icmp"
        text = f"{operation} {predicate} {self}, {self.like(other).name}"
        return self.code.emit(I1.vector(self.type.lanes), text)

    def eq(self, other: Value | float) -> Value:
        return self.compare("oeq" if self.type.is_float else "eq", other)

    def ne(self, other: Value | float) -> Value:
        return self.compare("une" if self.type.is_float else "ne", other)

    def __lt__(self, other: Value | float) -> Value:
        return self.compare("olt" if self.type.is_float else "ult", other)

    def __le__(self, other: Value | float) -> Value:
        return self.compare("ole" if self.type.is_float else "ule", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.compare("ogt" if self.type.is_float else "ugt", other)

    def __ge__(self, other: Value | float) -> Value:
        return self.compare("oge" if self.type.is_float else "uge", other)

    def is_nan(self) -> Value:
        return self.compare("uno", self)

    def has_sign(self) -> Value:
        return self.as_int().compare("slt", 0)

    def select(self, yes: Value | float, no: Value | float) -> Value:
        model = yes if isinstance(yes, Value) else no
        assert isinstance(model, Value)
        yes, no = model.like(yes), model.like(no)
        # LLVM 22 gives AVX-512's masked vpternlog a wrong truth table (llvm-project, 157929). It
        # makes one where one side merges bits of the other, so it must not see that they are kin.
        is_masked = self.type.lanes and no.bits in (32, 64) and no.type.element != "ptr"
        may_be_kin = is_masked and not (yes.is_constant or no.is_constant)
        if may_be_kin and self.code.unit.target.has("avx512f"):
            no = no.opaque()
        return self.code.emit(model.type, f"select {self}, {yes}, {no}")

    def opaque(self) -> Value:
        """The same bits, at no cost, but the optimiser cannot tell where they came from."""
        number = self.as_float()
        name = f"llvm.arithmetic.fence.{number.type.suffix}"
        return self.code.call(number.type, name, number).bitcast(self.type)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        arguments = [self.like(other) for other in others]
        return self.code.call(self.type, f"llvm.{name}.{self.type.suffix}", self, *arguments)

    def min(self, other: Value | int, signed: bool = False) -> Value:
        return self.intrinsic("smin" if signed else "umin", other)

    def max(self, other: Value | int, signed: bool = False) -> Value:
        return self.intrinsic("smax" if signed else "umax", other)

    def count_zeros(self, leading: bool) -> Value:
        name = f"llvm.{'ctlz' if leading else 'cttz'}.{self.type.suffix}"
        return self.code.call(self.type, name, self, self.code.constant(I1, 0))

    def convert(self, operation: str, element: Type) -> Value:
        type_ = element.vector(self.type.lanes)
        return self.code.emit(type_, f"{operation} {self} to {type_}")

    def resize(self, bits: int, signed: bool = False) -> Value:
        if bits == self.bits:
            return self
        if self.type.is_float:
            element = {16: HALF, 32: FLOAT, 64: DOUBLE}[bits]
            return self.convert("fptrunc" if bits < self.bits else "fpext", element)
        widening = "sext" if signed else "zext"
        return self.convert("trunc" if bits < self.bits else widening, integer(bits))

    def bitcast(self, type_: Type) -> Value:
        return self if type_ == self.type else self.code.emit(type_, f"bitcast {self} to {type_}")

    def as_int(self) -> Value:
        return self.bitcast(integer(self.bits).vector(self.type.lanes))

    def as_float(self) -> Value:
        return self.bitcast({16: HALF, 32: FLOAT, 64: DOUBLE}[self.bits].vector(self.type.lanes))

    def freeze(self) -> Value:
        """Idle lanes may hold LLVM's undef, which must never decide a branch or an address."""
        return self.code.emit(self.type, f"freeze {self}")

    def splat(self) -> Value:
        type_ = self.type.vector()
        if self.is_constant:
            return Value(self.code, type_, f"splat ({self})")
        first = self.code.emit(type_, f"insertelement {type_} poison, {self}, i32 0")
        return first.shuffle([0] * LANES)

    def shuffle(self, indices: list[int], other: Value | None = None) -> Value:
        chosen = self.code.vector(I32, indices)
        text = f"shufflevector {self}, {self if other is None else other}, {chosen}"
        return self.code.emit(self.type.vector(len(indices)), text)

    def lane(self, index: Value | int) -> Value:
        position = index if isinstance(index, Value) else f"i32 {index}"
        return self.code.emit(self.type.vector(0), f"extractelement {self}, {position}")

    def ballot(self) -> Value:
        """A truth value in each lane, as the bits of one i32."""
        return self.freeze().bitcast(I32)

    def as_lanes(self) -> Value:
        """The bits of one i32, as a truth value in each lane."""
        return self.bitcast(I1.vector())

    def offset(self, count: Value | int) -> Value:
        """This pointer, moved by a number of bytes."""
        step = count.resize(64) if isinstance(count, Value) else f"i64 {count}"
        return self.code.emit(POINTER, f"getelementptr i8, {self}, {step}")

    def load(self, type_: Type, volatile: bool = False) -> Value:
        return self.code.emit(type_, f"load {'volatile ' * volatile}{type_}, {self}, align 1")

    def store(self, value: Value, volatile: bool = False) -> None:
        self.code.line(f"store {'volatile ' * volatile}{value}, {self}, align 1")


class Variable:
    """A stack slot, which LLVM keeps in registers."""

    def __init__(self, code: Code, type_: Type) -> None:
        self.type = type_
        self.pointer = code.allocate(str(type_))

    def get(self) -> Value:
        return self.pointer.load(self.type)

    def set(self, value: Value | int) -> None:
        code = self.pointer.code
        self.pointer.store(value if isinstance(value, Value) else code.constant(self.type, value))


class Scope(Protocol):
    """What code needs of its module."""

    target: Target
    declarations: dict[str, str]


class Code:
    """The body of a function, written as text, with structured control flow."""

    def __init__(self, unit: Scope, result: Type) -> None:
        self.unit, self.result = unit, result
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, type_: Type, text: str) -> Value:
        name = "%" + self._fresh()
        self._lines.append(f"{name} = {text}")
        return Value(self, type_, name)

    def constant(self, type_: Type, number: float) -> Value:
        return Value(self, type_, constant_text(type_, number))

    def vector(self, element: Type, numbers: Sequence[int]) -> Value:
        items = ", ".join(f"{element} {number}" for number in numbers)
        return Value(self, element.vector(len(numbers)), f"<{items}>")

    def lane_ids(self, element: Type = I32) -> Value:
        return self.vector(element, range(LANES))

    def allocate(self, type_text: str) -> Value:
        name = "%" + self._fresh()
        self._allocations.append(f"{name} = alloca {type_text}, align 64")
        return Value(self, POINTER, name)

    def buffer(self, size: int) -> Value:
        return self.allocate(f"[{size} x i8]")

    def variable(self, type_: Type, initial: Value | int | None = None) -> Variable:
        variable = Variable(self, type_)
        if initial is not None:
            variable.set(initial)
        return variable

    def call(self, result: Type, function: str | Value, *arguments: Value) -> Value:
        if isinstance(function, str):
            types = ", ".join(str(argument.type) for argument in arguments)
            self.unit.declarations[function] = f"declare {result} @{function}({types})"
        callee = f"@{function}" if isinstance(function, str) else function.name
        text = f"call {result} {callee}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.emit(result, text)
        self.line(text)
        return Value(self, VOID, "")

    def fill(self, pointer: Value, byte: int, size: Value) -> None:
        filler, volatile = self.constant(I8, byte), self.constant(I1, 0)
        self.call(VOID, "llvm.memset.p0.i64", pointer, filler, size, volatile)

    def leave(self, value: Value | int | None = None) -> None:
        if isinstance(value, int):
            value = self.constant(self.result, value)
        self.line("ret void" if value is None else f"ret {value}")
        self.line(f"{self._fresh()}:")

    def _start(self, label: str) -> None:
        self.line(f"br label %{label}")
        self.line(f"{label}:")

    @contextmanager
    def when(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        then, after = self._fresh(), self._fresh()
        weights = f", !prof {_UNLIKELY}" if rarely else ""
        self.line(f"br {condition}, label %{then}, label %{after}{weights}")
        self.line(f"{then}:")
        yield
        self._start(after)

    @contextmanager
    def usually(self, condition: Value) -> Iterator[Callable[[], None]]:
        """Like `when`. The body is handed a function, after whose call comes the rare other arm."""
        then, other, after = self._fresh(), self._fresh(), self._fresh()

        def otherwise() -> None:
            self.line(f"br label %{after}")
            self.line(f"{other}:")

        self.line(f"br {~condition}, label %{other}, label %{then}, !prof {_UNLIKELY}")
        self.line(f"{then}:")
        yield otherwise
        self._start(after)

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeat the body. It is handed a function that leaves the loop if a condition holds."""
        head, after = self._fresh(), self._fresh()

        def leave_if(condition: Value) -> None:
            rest = self._fresh()
            self.line(f"br {condition}, label %{after}, label %{rest}")
            self.line(f"{rest}:")

        self._start(head)
        yield leave_if
        self.line(f"br label %{head}")
        self.line(f"{after}:")

    @contextmanager
    def count(self, stop: Value, start: Value | int = 0) -> Iterator[Value]:
        counter = self.variable(stop.type, start)
        with self.loop() as leave_if:
            index = counter.get()
            leave_if(index >= stop)
            yield index
            counter.set(index + 1)

    @contextmanager
    def each_lane(self, mask: Value) -> Iterator[Value]:
        """Run the body for each lane of a mask, lowest first."""
        remaining = self.variable(I32, mask)
        with self.loop() as leave_if:
            lanes = remaining.get()
            leave_if(lanes.eq(0))
            remaining.set(lanes & (lanes - 1))
            yield lanes.count_zeros(leading=False)


def join(parts: list[Value]) -> Value:
    """Integers side by side in one, the first in the lowest bits."""
    bits = sum(part.bits for part in parts)
    if (len(parts), bits, parts[0].type.lanes) == (2, 64, LANES):  # faster than by shifts
        pairs = [lane + LANES * half for lane in range(LANES) for half in range(2)]
        return parts[0].shuffle(pairs, parts[1]).bitcast(I64.vector())
    whole = parts[0].resize(bits)
    for index, part in enumerate(parts[1:], 1):
        whole |= part.resize(bits) << index * part.bits
    return whole


def split(whole: Value, count: int) -> list[Value]:
    if (count, whole.type) == (2, I64.vector()):
        halves = whole.bitcast(I32.vector(2 * LANES))
        return [halves.shuffle(list(range(half, 2 * LANES, 2))) for half in range(2)]
    bits = whole.bits // count
    return [(whole >> i * bits if i else whole).resize(bits) for i in range(count)]


def concatenate(vectors: list[Value]) -> Value:
    """Vectors end to end. Their number is a power of two."""
    while len(vectors) > 1:
        both = list(range(2 * vectors[0].type.lanes))
        vectors = [a.shuffle(both, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def interleave(columns: list[Value]) -> Value:
    """From a vector for each element to one vector that has each lane's elements together."""
    order = [element * LANES + lane for lane in range(LANES) for element in range(len(columns))]
    return concatenate(columns).shuffle(order) if len(columns) > 1 else columns[0]


def deinterleave(data: Value) -> list[Value]:
    count = data.type.lanes // LANES
    if count == 1:
        return [data]
    return [data.shuffle(list(range(element, count * LANES, count))) for element in range(count)]
