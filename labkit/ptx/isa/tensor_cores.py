"""How each card's tensor cores add up a dot product of narrow floats.

The figures are from Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores".
"""

from typing import NamedTuple

from labkit.ptx.isa.matrices import Product

_FLOAT8 = ("e4m3", "e5m2")
NARROW_FLOATS = ("f16", "bf16", "tf32", *_FLOAT8)

_RECORDED_CARDS = (80, 86, 89, 90, 100)
_RECORDED_FLOAT8 = {  # the card, the opcode and the result's type
    *((89, "mma", "f32"), (89, "mma", "f16")),
    *((90, "wgmma", "f32"), (90, "mma", "f16")),
    *((100, "mma", "f32"), (100, "mma", "f16")),
}


class Adder(NamedTuple):
    terms: int  # in a block. Each block's result is the next one's c
    fraction_bits: int  # that a term keeps, below the block's largest exponent
    floor: int  # of that exponent
    result_bits: int = 23  # of fraction, in a float32 result
    through_halves: bool = False  # float8 is widened to float16, and c is added last


def adder_of(sm: int, opcode: str, product: Product) -> Adder:
    is_hopper, factors = sm >= 90, product.a.type
    floor = (-20 if product.d.type == product.c.type == "f16" else -132) - is_hopper
    adder = Adder(16, 25, floor) if is_hopper else Adder(8, 24, floor)
    if factors == "tf32":
        return adder._replace(terms=4 if opcode == "wmma" else adder.terms // 2)
    if factors not in _FLOAT8:
        return adder
    if sm == 89 or opcode == "wgmma":
        return Adder(2 * adder.terms, 13, floor, result_bits=13)
    return adder._replace(through_halves=True) if sm < 120 else adder._replace(terms=32)


def is_recorded(sm: int, opcode: str, product: Product) -> bool:
    """Whether results from a real card vouch for these types on this architecture."""
    d, a, b, c = (fragment.type for fragment in product[1:])
    if a != b or c != d or product.is_by_quad_pairs:
        return False
    if a in _FLOAT8:
        return (sm, opcode, d) in _RECORDED_FLOAT8
    return a in NARROW_FLOATS and sm in _RECORDED_CARDS
