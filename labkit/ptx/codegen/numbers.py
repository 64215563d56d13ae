"""Read and write floating-point operands: packed pairs, .ftz, .sat and .relu, for every type."""

from collections.abc import Callable, Collection

from labkit.ptx.codegen.context import Computed
from labkit.ptx.codegen.formats import F16, F32, FLOAT_TYPES, flush, narrow, settle_nan, widen
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.llvm.values import DOUBLE, FLOAT, Value, join, split
from labkit.ptx.syntax.tree import Immediate, Operand, Register

WIDE = ("f32", "f64")
HALVES = ("f16", "f16x2", "bf16", "bf16x2")

_MAX_PAYLOAD_SOURCES = 4
_MAY_FLUSH_ANY_TYPE = ("rcp", "rsqrt", "ex2")
_MAY_SATURATE = ("add", "sub", "mul", "fma", "mad", "fused")


def saturate(number: Value) -> Value:
    """Clamp to [+0, 1]. NaN gives +0."""
    positive = (number > 0).select(number, 0)
    return (positive < 1).select(positive, 1)


def relu(number: Value) -> Value:
    return (number <= 0).select(0, number)


class Numbers:
    """Operands of one floating-point type. Those narrower than float32 are read as floats."""

    def __init__(self, op: Operation, type_: str, ftz: bool) -> None:
        self.op, self.ftz = op, ftz
        self.format, self.count = FLOAT_TYPES[type_]
        self._inputs: dict[str, Value] = {}

    @classmethod
    def claim(cls, op: Operation, types: Collection[str]) -> "Numbers":
        type_ = op.choice(types)
        # Elsewhere .ftz is not PTX, and so is left unclaimed.
        may_flush = type_.startswith(("f32", "f16")) or op.opcode in _MAY_FLUSH_ANY_TYPE
        return cls(op, type_, may_flush and op.flag("ftz"))

    @property
    def is_narrow(self) -> bool:
        return self.format.bits < 32

    def read(self, operand: Operand) -> list[Value]:
        """The one number in an operand, or its two, the low one first."""
        op, format_ = self.op, self.format
        held = op.registers.held(operand) if isinstance(operand, Register) else None
        if (
            isinstance(held, Computed)
            and (held.number.bits, 1) == (format_.bits, self.count)
            and len(held.inputs) <= _MAX_PAYLOAD_SOURCES
            and "xorsign" not in op.instruction.modifiers  # it sees the sign of a NaN
        ):
            self._inputs |= {source.name: source for source in held.inputs}
            return [held.number if held.flushed else self._flushed(held.number)]
        if isinstance(operand, Immediate) and not operand.float_bits and not self.is_narrow:
            type_ = (FLOAT if format_ == F32 else DOUBLE).vector()
            return [
                op.code.constant(type_, operand.value % 2**64 - 2**64 * (operand.value < 0))
            ] * self.count
        bits = op.read(operand, format_.storage * self.count)
        numbers = [widen(part, format_) for part in split(bits, self.count)]
        if format_.bits == 64 and not bits.is_constant:
            self._inputs.setdefault(bits.name, numbers[0])
        return [self._flushed(number) for number in numbers]

    def _flushed(self, number: Value) -> Value:
        return flush(number, self.format) if self.ftz else number

    def write(self, numbers: list[Value], mode: str = "rn", finite: bool = False) -> None:
        """Round to the type if they are wider than it, and make them the instruction's result."""
        format_ = self.format
        if numbers[0].bits > format_.bits:
            parts = [narrow(number, format_, mode, finite) for number in numbers]
            if self.ftz:
                tiny = [(p & (format_.sign - 1)) < 1 << format_.fraction_bits for p in parts]
                parts = [t.select(p & format_.sign, p) for t, p in zip(tiny, parts, strict=True)]
            self.op.result(join(parts))
        elif self.count > 1:
            self.op.result(join([settle_nan(self._flushed(number)) for number in numbers]))
        else:
            self.op.result(
                Computed(self._flushed(numbers[0]), tuple(self._inputs.values()), self.ftz)
            )

    def apply(self, compute: Callable[..., Value], arity: int) -> None:
        """The whole of an instruction that maps numbers to a number."""
        op = self.op
        _, *sources = op.operands(arity + 1)
        leading = self._leading_reader()
        columns = [*map(leading.read, sources[:-1]), self.read(sources[-1])]
        results = [compute(*numbers) for numbers in zip(*columns, strict=True)]
        if op.opcode in _MAY_SATURATE and self.format in (F32, F16) and op.flag("sat"):
            results = [saturate(number) for number in results]
        if op.opcode == "fma" and self.is_narrow and op.flag("relu"):
            results = [relu(number) for number in results]
        self.write(results)

    def _leading_reader(self) -> "Numbers":
        """A mixed form such as fma.f32.f16 has the second type in every operand but the last."""
        may_mix = self.op.opcode in ("add", "sub", "fma") and (self.format, self.count) == (F32, 1)
        half = self.op.option(("f16", "bf16")) if may_mix else None
        return Numbers(self.op, half, ftz=False) if half else self
