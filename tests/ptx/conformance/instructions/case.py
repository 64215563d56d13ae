"""One instruction with its modifiers, and the judging of its results."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .inputs import draw
from .operands import type_of


def spell(*parts):
    """Every instruction that has one choice from each part: a string, or a list of them."""
    choices = [[part] if isinstance(part, str) else part for part in parts]
    return [".".join(filter(None, chosen)) for chosen in itertools.product(*choices)]


def optional(*modifiers):
    return ["", *modifiers]


@dataclass(frozen=True)
class Case:
    """`oracle` maps one lane's operand values to its result.

    An approximate instruction's oracle gives the least and the greatest result that the ISA allows.
    """

    name: str
    result: str
    operands: tuple[str, ...]
    oracle: Callable
    code: str = ""  # PTX from the registers a, b, c, e to d, where `name d, a, b;` will not do
    sm: int = 75
    approximate: bool = False
    any_nan: bool = False  # nothing that NVIDIA publishes fixes the bits of a NaN result
    on_bits: bool = False  # the oracle takes and gives whole registers, not the values of lanes
    defined: Callable | None = None  # which operand values have one right answer, if not all

    @property
    def ptx(self):
        return self.code or f"{self.name} d, {', '.join('abce'[: len(self.operands)])};"

    def inputs(self, seed=0):
        bits = draw(self.operands, seed)
        if self.defined is None:
            return bits
        keep = np.array(list(map(self.defined, *self._lanes(bits)[0])))
        return np.where(keep, bits, bits[:, keep][:, :1])

    def want(self, inputs):
        """An exact instruction's result bits. The floating-point oracles need gmpy2."""
        result = type_of(self.result)
        if self.on_bits:
            mask = (1 << result.width) - 1
            return np.array([r & mask for r in map(self.oracle, *inputs.tolist())], np.uint64)
        return result.join([result.lane_bits(lane) for lane in self._evaluate(inputs)])

    def wrong(self, inputs, got):
        """A mask of the results that the ISA does not allow."""
        if self.approximate:
            return self._out_of_bounds(inputs, got)
        return self.differ(inputs, got, self.want(inputs))

    def differ(self, inputs, got, other):
        """A mask of the results on which two devices disagree by more than they may."""
        if self.approximate:
            return self._out_of_bounds(inputs, got) | self._out_of_bounds(inputs, other)
        if not self.any_nan:
            return got != other
        result = type_of(self.result)
        both_nan = np.isnan(result.values(got)) & np.isnan(result.values(other))
        return ((result.split(got) != result.split(other)) & ~both_nan).any(axis=0)

    def _lanes(self, inputs):
        """For each lane of the result, a list of values for each operand."""
        values = [type_of(n).values(row) for n, row in zip(self.operands, inputs, strict=False)]
        lanes = type_of(self.result).lanes
        if lanes == 2 and [len(operand) for operand in values] == [1, 1]:
            return [values[1], values[0]]  # a packing cvt: its first operand fills the upper lane
        return [[operand[lane % len(operand)] for operand in values] for lane in range(lanes)]

    def _evaluate(self, inputs):
        return [list(map(self.oracle, *lane)) for lane in self._lanes(inputs)]

    def _out_of_bounds(self, inputs, got):
        result = type_of(self.result)
        with np.errstate(all="ignore"):
            least, greatest = np.moveaxis(np.array(self._evaluate(inputs)), -1, 0)
        values = np.array(result.values(got))
        is_range = result.lane_bits(least) != result.lane_bits(greatest)
        within = is_range & (least <= values) & (values <= greatest)
        pinned = result.split(got) == result.lane_bits(least)
        free_nan = self.any_nan & np.isnan(least) & np.isnan(values)
        return ~(within | pinned | free_nan).all(axis=0)
