"""Integers that rise evenly across a warp, such as indices and addresses, kept as scalars."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from labkit.ptx.llvm.values import I32, LANES, Value

LAST_LANE = LANES - 1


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
        return Ramp(self.base + other.base, self.step + other.step, self.jump + other.jump, last)

    def moved(self, offset: int) -> Ramp:
        return Ramp(self.base + offset, self.step, self.jump, self.last)

    def scaled(self, factor: int) -> Ramp:
        modulus = 2**self.base.bits
        step, jump = self.step * factor % modulus, self.jump * factor % modulus
        return Ramp(self.base * factor, step, jump, self.last)

    def resized(self, bits: int, signed: bool = False) -> Ramp | None:
        base, width = self.base.resize(bits, signed), self.base.bits
        if bits <= width or self.is_uniform:
            return Ramp(base, self.step % 2**bits, self.jump % 2**bits, self.last)
        if self.jump or not 0 < self.step * LANES < 2**width:
            return None
        room = (2 ** (width - signed) - 1) - self.base
        return Ramp(base, self.step, -(2**width), (room // self.step).min(LAST_LANE).resize(32))
