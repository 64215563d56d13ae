"""Kernels that run every shape and layout of wmma for one choice of types."""

from dataclasses import dataclass, replace

import numpy as np

import labkit as lk

from .forms import DTYPES, Form
from .transfers import KERNELS

SIDE = 32  # as in the kernel
_TILES = (16, 16, 16), (32, 8, 16), (8, 32, 16)
_CXX = {"f16": "half", "bf16": "__nv_bfloat16", "f32": "float", "tf32": "precision::tf32"}
_CXX |= {"f64": "double", "s8": "signed char", "u8": "unsigned char", "s32": "int"}


@dataclass(frozen=True)
class Wmma:
    factors: str
    sums: str
    result: str
    shapes: tuple = _TILES
    sm: int = 80

    @property
    def name(self):
        return f"sm_{self.sm}-wmma.{self.result}.{self.factors}.{self.sums}"

    @property
    def last_sm(self):
        """The newest card that adds up in the same way."""
        return {80: 89, 90: 119}[self.sm] if self.result in ("f16", "f32") else 1000

    @property
    def dtypes(self):
        return [DTYPES[type_] for type_ in (self.factors, self.factors, self.sums)]

    def kernel(self):
        names = {"Stored": self.factors.lstrip("t"), "Sum": self.sums, "Result": self.result}
        calls = " ".join(f"both<{m}, {n}, {k}>(a, b, c, d);" for m, n, k in self.shapes)
        source = (KERNELS / "wmma.cu").read_text().replace("SHAPES", calls)
        return lk.Kernel(
            source.replace(" T,", f" {_CXX[self.factors]},"),
            flags=[f"-D{name}={_CXX[type_]}" for name, type_ in names.items()],
            arch=f"compute_{self.sm}",
        )

    def inputs(self):
        """As bits, since a recording holds only NumPy's own types."""
        form = Form(f"m{SIDE}n{SIDE}k{SIDE}.{self.sums}.{self.factors}.{self.factors}")
        return [x[0].view(f"u{x.itemsize}") for x in form.inputs(1, spread=3)]

    def run(self, a, b, c, device=None):
        """For each shape, the product by rows and by columns, in squares of 99."""
        arrays = map(np.ndarray.view, (a, b, c), self.dtypes)
        got = np.full((len(self.shapes), 2, SIDE, SIDE), 99, DTYPES[self.result])
        self.kernel().launch(1, 32, (*arrays, got), device=device)
        return got


WMMAS = [
    Wmma("f16", "f32", "f32"),
    Wmma("f16", "f16", "f16"),
    Wmma("f16", "f16", "f32", _TILES[:1]),
    Wmma("f16", "f32", "f16", _TILES[2:]),
    Wmma("bf16", "f32", "f32"),
    Wmma("s8", "s32", "s32"),
    Wmma("u8", "s32", "s32", _TILES[:1]),
    Wmma("tf32", "f32", "f32", ((16, 16, 8),)),
    Wmma("f64", "f64", "f64", ((8, 8, 4),)),
]
LATER_WMMAS = [replace(wmma, sm=90) for wmma in WMMAS if wmma.last_sm < 90]
