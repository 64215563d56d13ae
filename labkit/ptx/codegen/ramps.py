"""Integers that rise evenly across a warp, such as indices and addresses, kept as scalars."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from labkit.ptx.llvm.values import I32, LANES, Code, Value, integer

LAST_LANE = LANES - 1


def _low_ones(bits: int) -> int:
    return bits & ~(bits + 1)


@dataclass(frozen=True, eq=False)
class Ramp:
    """Lane i holds base + i * step, and `jump` more if i > last.

    A jump is what remains of a 32-bit index that wrapped inside the warp before it was widened.
    Whether it did is known only at run time. Nearly always it did not, and `last` is 31.
    """

    base: Value
    step: int = 0
    jump: int = 0
    last: Value | None = None
    clear: int = 0  # bits that are known to be 0 in the base

    @classmethod
    def constant(cls, code: Code, bits: int, number: int) -> Ramp:
        return cls(code.constant(integer(bits), number), clear=~number % 2**bits)

    @property
    def is_uniform(self) -> bool:
        return self.step == self.jump == 0

    @property
    def last_even_lane(self) -> Value:
        return self.base.code.constant(I32, LAST_LANE) if self.last is None else self.last

    @cached_property
    def bits(self) -> Value:
        return self.spread()

    def spread(self) -> Value:
        """Every lane's value."""
        code, values = self.base.code, self.base.splat()
        if self.step:
            values += code.lane_ids(self.base.type) * self.step
        if self.jump:
            values += (code.lane_ids() > self.last_even_lane).select(values.like(self.jump), 0)
        return values

    def plus(self, other: Ramp) -> Ramp | None:
        if self.jump and other.jump:
            return None
        last = self.last if self.jump else other.last
        step, clear = (self.step + other.step) % 2**self.base.bits, self.clear & other.clear
        if self.clear | other.clear != 2**self.base.bits - 1:  # there may be carries
            clear = _low_ones(clear)
        return Ramp(self.base + other.base, step, self.jump + other.jump, last, clear)

    def moved(self, offset: int) -> Ramp:
        return Ramp(self.base + offset, self.step, self.jump, self.last)

    def scaled(self, factor: int) -> Ramp:
        modulus = 2**self.base.bits
        step, jump = self.step * factor % modulus, self.jump * factor % modulus
        unit = factor & -factor
        known = self.clear if factor == unit else _low_ones(self.clear)
        return Ramp(self.base * factor, step, jump, self.last, (known * unit + unit - 1) % modulus)

    @property
    def lane_bits(self) -> int | None:
        """The bits in which the lanes differ, if the base has no part in those."""
        bits, is_power = LAST_LANE * self.step, self.step & (self.step - 1) == 0
        return bits if is_power and not self.jump and self.clear & bits == bits else None

    def masked(self, other: Ramp) -> Ramp | None:
        """A bitwise and, with what is the same in all lanes: a constant, unless this is too."""
        own = self.lane_bits
        if own is None or (own and not other.base.is_constant) or other.clear & own not in (0, own):
            return None
        step = 0 if other.clear & own else self.step
        return Ramp(self.base & other.base, step, clear=self.clear | other.clear)

    def merged(self, operation: str, other: Ramp) -> Ramp | None:
        """A bitwise or or xor, with what is the same in all lanes."""
        if (own := self.lane_bits) is None or other.clear & own != own:
            return None
        base = self.base.binary(operation, other.base)
        return Ramp(base, self.step, clear=self.clear & other.clear)

    def shifted_right(self, count: int, signed: bool) -> Ramp | None:
        own, top = self.lane_bits, self.base.bits - 1
        if own is None or own >> top or (own >> count and self.step >> count == 0):
            return None
        base = self.base.signed_shift(count) if signed else self.base >> count
        return Ramp(base, self.step >> count, clear=self.clear >> count)

    def resized(self, bits: int, signed: bool = False) -> Ramp | None:
        base, width = self.base.resize(bits, signed), self.base.bits
        clear = self.clear % 2**bits
        if bits <= width or self.is_uniform:
            return replace(
                self, base=base, step=self.step % 2**bits, jump=self.jump % 2**bits, clear=clear
            )
        if (own := self.lane_bits) and not own >> (width - 1):  # it cannot wrap inside the warp
            return Ramp(base, self.step, clear=clear)
        if self.jump or not 0 < self.step * LANES < 2**width:
            return None
        room = (2 ** (width - signed) - 1) - self.base
        return Ramp(base, self.step, -(2**width), (room // self.step).min(LAST_LANE).resize(32))
