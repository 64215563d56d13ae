"""Matrix products, and the BLAS routines that scale by alpha and beta."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Expected, Format
from labkit.ops import large
from labkit.ops.blending import BLEND_DEFAULTS, Blended, blend, old_outputs
from labkit.ops.cases import matrices
from labkit.ops.cases.values import ordinary
from labkit.ops.catalogue.activations import SCALED_ULPS
from labkit.ops.elementwise import Elementwise, either_zero
from labkit.ops.layout import split
from labkit.ops.op import Args, Case, Index, Op, format_among, widened
from labkit.ops.products import TF32_DROPS, fits_tf32, multiplied, rounding_of_factors
from labkit.ops.signature import Argument, Signature
from labkit.ops.spelling import NO_LIBRARY, Spelling, everywhere, numpy_and_cupy
from labkit.ops.summation import finite_part


def _in_tf32(form: Format, a: np.ndarray, b: np.ndarray, scaled: bool) -> Answer:
    """Float32 operands may be rounded or cut to ten fraction bits."""
    product = multiplied(form, a, b, scaled)
    if form.bits != 32 or (fits_tf32(finite_part(a)) and fits_tf32(finite_part(b))):
        return product
    step = 2.0**TF32_DROPS * form.smallest_subnormal
    left, right = np.abs(finite_part(a)), np.abs(finite_part(b))
    rounding = rounding_of_factors(2.0 ** (TF32_DROPS + 2) * form.unit_roundoff, a, b)
    slack = product.slack + rounding + step * (np.sign(left) @ right + left @ np.sign(right))
    # The largest values round to infinity, and the smallest to a zero that infinity turns to NaN.
    rows, columns = ((x > 0.999 * form.max) | ((x > 0) & (x < step)) for x in (left, right))
    extreme = rows.any(axis=-1, keepdims=True) | columns.any(axis=-2, keepdims=True)
    bias = -a.shape[-1] * form.unit_roundoff * product.value
    return replace(product, slack=slack, bias=bias).or_not_finite(extreme)


def _product_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if not a or not b or a[-1] != b[-2:][0]:
        raise ValueError("the inner lengths differ")
    return (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])


@dataclass(frozen=True, eq=False)
class _Product(Op):
    """a @ b, and with a third argument alpha * (a @ b) + beta * c."""

    vector: bool = field(default=False, kw_only=True)  # b is a vector, as in gemv
    product: Callable[..., Answer] = field(default=multiplied, kw_only=True)

    @cached_property
    def signature(self) -> Signature:
        a = Argument("a", "... m k")
        if self.vector:
            return Signature(
                (a, Argument("b", "k"), Argument("c", "... m")), (Argument("c", "... m"),)
            )
        c = Argument("c", "... m n")
        return Signature((a, Argument("b", "... k n"), c)[: self.arity], (c,))

    @property
    def blends(self) -> bool:
        return self.arity == 3

    def _check(self, args: Args) -> None:
        super()._check(args)
        try:
            shape = _product_shape(args[0].shape, args[1].shape)
        except ValueError:
            shape = None
        if shape is None or any(old.shape != shape for old in args[2:]):
            raise ArgumentError(
                f"{self.name} cannot multiply shapes {[arg.shape for arg in args]}. "
                f"Give (m, k) and (k, n){', then an old output of (m, n)' * self.blends}."
            )

    def answer(self, args: Args) -> Answer:
        form, (a, b, *old) = format_among(args), widened(args)
        shape = _product_shape(a.shape, b.shape)
        a, b = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
        alpha, beta = self.settings.get("alpha", 1), self.settings.get("beta", 0)
        inexact = abs(math.frexp(alpha)[0]) != 0.5  # then integers no longer add exactly
        product = self.product(form, a, b, inexact)
        if alpha != 1:  # it may have scaled an operand first
            left, right = np.abs(finite_part(a)), np.abs(finite_part(b))
            lost = left.sum(axis=-1, keepdims=True) + right.sum(axis=-2, keepdims=True)
            slack = product.slack + lost * form.smallest_subnormal / (abs(alpha) or 1)
            slack = slack + inexact * rounding_of_factors(form.unit_roundoff, a, b)
            largest = np.maximum(left @ right, max(left.max(initial=0), right.max(initial=0)))
            product = replace(product, slack=slack).or_not_finite(abs(alpha) * largest > form.max)
        product = product.map(lambda x: x.reshape(shape))
        if not self.blends:
            return product
        if beta != 0:  # the old output may be the first term of the sum
            carried = (a.shape[-1] + 4) * form.accumulator.unit_roundoff * np.abs(beta * old[0])
            product = replace(product, slack=product.slack + carried / (abs(alpha) or 1))
        return blend(form, product, self.max_ulp, old[0], alpha, beta)

    def _expect(self, args: Args) -> Expected:
        """A tensor core's float32 accumulator is often stored as it is."""
        return replace(super()._expect(args), may_be_float32=not self.blends)

    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]:
        for family, a, b in matrices.operands(form, rng, brief):
            args = self._arguments(a, b, rng)
            yield Case(family, args, self.expect(args))

    def large_cases(self, dtype: Any, seed: int = 0) -> Iterator[Case]:
        form, rng = floats.format_of(dtype), np.random.default_rng(seed)
        a, b = (ordinary(form, shape, rng) for shape in ((large.ROWS_A_TILE, 8), (8, 8)))
        return large.repeated(self, self._arguments(a, b, rng), large.ROWS)

    def _arguments(self, a: np.ndarray, b: np.ndarray, rng: np.random.Generator) -> Args:
        args = (a, b[:, 0].copy() if self.vector else b)
        if not self.blends:
            return args
        shape = a.shape[:1] + args[1].shape[1:]
        return (*args, old_outputs(format_among(args), shape, self.settings["beta"], rng))

    def inputs_at(self, args: Args, index: Index) -> tuple[Any, ...]:
        a, b, *old = args
        if a.ndim != 2 or b.ndim > 2:
            return args
        return (a[index[0]], b.T[index[1:]], *(c[index] for c in old))


@dataclass(frozen=True, eq=False)
class _Geam(Blended):
    """alpha * a + beta * b, for matrices."""

    def bind(self, params: Any, example: Any = None) -> Op:
        return Op.bind(self, params)

    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]:
        for case in super()._cases(form, rng, brief):
            args = tuple(arg.reshape(split(arg.size, 2)) for arg in case.args)
            yield Case(case.family, args, self.expect(args))


def _axpy_leeway(form: Format, value: Any, x: Any, y: Any, alpha: float) -> Answer:
    """Reference BLAS returns at once when alpha is 0, so that x is not read."""
    return replace(blend(form, Answer(x), 0.0, y, alpha, 1.0), value=value)


def _in_torch(name: str) -> Spelling:
    def routine(torch: Any, a: Any, b: Any, old: Any, alpha: float = 1, beta: float = 0) -> Any:
        return getattr(torch, name)(old, a, b, alpha=alpha, beta=beta)

    return routine


def _scale(library: Any, x: Any, alpha: float = 1.0) -> Any:
    return alpha * x


OPS = (
    _Product("matmul", arity=2, synonyms=("mm", "dot")),
    _Product("matmul_tf32", arity=2, product=_in_tf32, spellings=everywhere("matmul")),
    _Product(
        "gemm",
        arity=3,
        defaults=BLEND_DEFAULTS,
        synonyms=("addmm", "baddbmm"),
        spellings={**NO_LIBRARY, "torch": _in_torch("addmm")},
    ),
    _Product(
        "gemv",
        arity=3,
        vector=True,
        defaults=BLEND_DEFAULTS,
        spellings={**NO_LIBRARY, "torch": _in_torch("addmv")},
    ),
    _Geam(
        "geam",
        Elementwise("copy", lambda m, x: x),
        arity=2,
        defaults=BLEND_DEFAULTS,
        spellings=NO_LIBRARY,
    ),
    Elementwise(
        "scal",
        lambda m, x, alpha: alpha * x,
        max_ulp=SCALED_ULPS,
        leeway=either_zero,
        defaults={"alpha": 1.0},
        spellings={
            **numpy_and_cupy(lambda numpy, x, alpha=1.0: x.dtype.type(alpha) * x),
            "torch": _scale,
            "jax": _scale,
        },
    ),
    Elementwise(
        "axpy",
        lambda m, x, y, alpha: alpha * x + y,
        arity=2,
        leeway=_axpy_leeway,
        defaults={"alpha": 1.0},
        spellings={**NO_LIBRARY, "torch": lambda torch, x, y, alpha=1: y.add(x, alpha=alpha)},
    ),
)
