"""The record of one operation: its signature, reference, budget, cases and spellings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from string import ascii_lowercase
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from labkit import arrays, floats
from labkit.errors import ArgumentError
from labkit.floats import CORRECTLY_ROUNDED, Answer, Expected, Format, Verdict
from labkit.ops import ordinary, shrinking
from labkit.ops.conventions import FLUSHING, Convention, excusing_flushes, noting_flushes
from labkit.ops.params import check_params
from labkit.ops.preconditions import Preconditions
from labkit.ops.second_look import with_second_look
from labkit.ops.signature import Signature
from labkit.ops.spelling import LIBRARIES, Spelling, find

Args = tuple[np.ndarray, ...]
Index = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    family: str
    args: Args
    wanted: Expected | Mapping[str, Expected]
    optional: str = ""  # what it tries that may be declined by raising, such as "head size 40"

    @property
    def outputs(self) -> dict[str, Expected]:
        """By name, in the order returned. A lone output's name is empty."""
        return dict(self.wanted) if isinstance(self.wanted, Mapping) else {"": self.wanted}

    @property
    def expected(self) -> Expected:
        return next(iter(self.outputs.values()))


@dataclass(frozen=True, eq=False)
class Op(ABC):
    """Subclasses say how results relate to arguments: by element, by row, or as matrices."""

    name: str
    arity: int = field(default=1, kw_only=True)
    names: tuple[str, ...] = field(default=(), kw_only=True)  # of the arguments, if not x, y, z
    max_ulp: float = field(default=CORRECTLY_ROUNDED, kw_only=True)
    defaults: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    params: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    spellings: Mapping[str, Spelling] = field(default_factory=dict, kw_only=True)
    conventions: tuple[Convention, ...] = field(default=(), kw_only=True)
    synonyms: tuple[str, ...] = field(default=(), kw_only=True)  # for "did you mean"
    blendable: bool = field(default=False, kw_only=True)  # takes alpha and beta, as in cuDNN
    standard: bool = field(default=True, kw_only=True)  # else a user's op may take its name
    preconditions: Preconditions = field(default=Preconditions(), kw_only=True)

    elementwise: ClassVar[bool] = False
    native: ClassVar[bool] = False  # is handed each library's own container
    variadic: ClassVar[bool] = False  # it takes any number of arrays

    @abstractmethod
    def answer(self, args: Args) -> Answer:
        """The exact result for arguments that have been checked."""

    @abstractmethod
    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]: ...

    @cached_property
    def signature(self) -> Signature:
        names = self.names or self._usual_names(self.arity)
        return Signature.alike(names, broadcasts=self.elementwise)

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.defaults, **self.params}

    @property
    def blends(self) -> bool:
        """Whether the last argument is the old output, to be scaled by beta."""
        return False

    @property
    def libraries(self) -> tuple[str, ...]:
        return tuple(name for name in LIBRARIES if self.spellings.get(name, self.name) is not None)

    def vendor(self, library: str, module: ModuleType) -> Callable[..., Any]:
        """The op on one of `libraries`' own arrays, with the params bound."""
        return partial(find(self.spellings.get(library, self.name), library, module), **self.params)

    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> "Op":
        """This op with its keywords set. `example` is one of the user's own argument tuples."""
        check_params(self.name, params, self.defaults)
        return replace(self, params=dict(params))

    def ulps(self, dtype: Any) -> float:
        """The budget before conditioning. Math libraries round the half types almost correctly."""
        if floats.format_of(dtype).bits >= 32:
            return self.max_ulp
        return min(self.max_ulp, max(self.max_ulp / 2, 2.0))

    # Calling

    @property
    def dtype(self) -> np.dtype:
        """The dtype to test when the user names none."""
        return np.dtype(np.float32)

    def argument_names(self, count: int) -> list[str]:
        names = [argument.name for argument in self.signature.arguments]
        return names[:count] if count <= len(names) else self._usual_names(count)

    def _usual_names(self, count: int) -> list[str]:
        if self.name.endswith("_backward") and count == 2:
            return ["dy", "x"]
        letters = "xyz" if count == 1 or (self.elementwise and count <= 3) else ascii_lowercase
        return list(letters[:count]) if count <= len(letters) else [f"x{n}" for n in range(count)]

    def passed(self, args: Args, convert: Callable[[Any], Any] = lambda x: x) -> tuple[Any, ...]:
        """What an implementation is called with: scalars as numbers, and arrays converted."""
        return self.signature.passed(args, convert)

    def for_candidate(self, function: Any) -> "Op":
        """The op that judges this candidate."""
        return self

    def beside(self, function: Any) -> "Op":
        """The op that judges the libraries which are shown beside this candidate."""
        return self

    def rounded(self, given: Sequence[Any], dtype: Any) -> Args:
        """Private copies of the user's arguments, each in the dtype that the signature gives it."""
        values = [as_array(value) for value in given]
        floating = [floats.is_float(x.dtype) for x in values]
        if self.native and (len({x.dtype for x in values}) > 1 or not any(floating)):
            return tuple(map(np.atleast_1d, values))  # what mixed dtypes become is the question
        kept = "" if not any(floating) else "b" if self.elementwise else "biu"
        args = []
        for position, (value, x) in enumerate(zip(given, values, strict=True)):
            argument = self.signature.argument(position)
            if argument.scalar and x.size != 1:
                raise ArgumentError(f"{self.name}'s {argument.name} is a number, not an array.")
            if argument.scalar:
                x = np.asarray(value if np.ndim(value) == 0 else x).reshape(())
            elif argument.dims:
                x = np.atleast_1d(x)
            index = argument.dtype is not None and np.dtype(argument.dtype).kind in "iu"
            if index and floating[position] and not (x == np.trunc(x)).all():
                raise ArgumentError(f"{self.name}'s {argument.name} must hold whole numbers.")
            is_fixed_float = argument.dtype is not None and floats.is_float(argument.dtype)
            stays = x.dtype.kind in kept and not is_fixed_float and not argument.scalar
            args.append(x if stays else argument.cast(x, floats.dtype_of(dtype)))
        return tuple(args)

    @np.errstate(invalid="ignore")
    def overflowed(self, given: Sequence[Any], dtype: Any) -> list[str]:
        """The arguments in which `rounded` turns a finite value into infinity or NaN."""
        triples = zip(
            self.argument_names(len(given)), given, self.rounded(given, dtype), strict=True
        )
        return [
            name
            for name, before, after in triples
            if (np.isfinite(as_array(before)) & ~np.isfinite(after)).any()
        ]

    # Preconditions

    def assuming(self, multiple_of: Any = None, assume: Any = None, ftz: Any = False) -> "Op":
        """This op for a kernel with preconditions. Its cases and their shrinking keep to them."""
        preconditions = Preconditions.of(multiple_of, assume, ftz)
        return replace(self, preconditions=preconditions) if preconditions.phrases else self

    @property
    def assumptions(self) -> tuple[str, ...]:
        return self.preconditions.phrases

    @property
    def untried(self) -> tuple[str, ...]:
        """What the cases leave out, in words."""
        return ()

    @property
    def calls_users_code(self) -> bool:
        """Such code may give other answers the next time."""
        return self.preconditions.assume is not None

    def admits(self, args: Args) -> bool:
        return self.preconditions.admit(self.signature, args)

    def fit(self, args: Args) -> Args | None:
        return self.preconditions.fit(self.signature, args)

    # Cases

    def cases(self, dtype: Any, seed: int = 0, brief: bool = False) -> Iterator[Case]:
        """Inputs that find real faults. `brief` keeps the values but uses few shapes."""
        form = floats.format_of(dtype)
        if form.name not in floats.FLOATS:
            raise ArgumentError(
                f"{self.name} has no cases in {form.name}. "
                f"Use one of {', '.join(floats.FLOATS)}, or pass inputs=."
            )
        cases = self._unflushed._cases(form, np.random.default_rng(seed), brief)
        return self._fitted(cases) if self.preconditions.phrases else cases

    def _fitted(self, cases: Iterator[Case]) -> Iterator[Case]:
        found = False
        for case in cases:
            if (args := self.fit(case.args)) is case.args:
                outputs = self._allowing_flushes(case.outputs, case.args)
            elif args is None:
                continue
            else:
                try:
                    outputs = self.outputs(args)
                except ArgumentError:  # a user's reference need not take the new shape
                    continue
            found = True
            yield replace(case, args=args, wanted=outputs)
        if not found:
            raise ArgumentError(
                f"No case of {self.name} could be made such that {' and '.join(self.assumptions)}. "
                "Pass inputs=, or register the op with an example that satisfies that."
            )

    def _case(self, family: str, args: Args) -> Case:
        return Case(family, args, self.outputs(args))

    def batched(self) -> "Op | None":
        """If the cases are vectors, the same op with matrices, which a candidate may refuse."""
        return None

    def large_cases(self, dtype: Any, seed: int = 0) -> Iterator[Case]:
        """A few cases past the usual limits of a grid, the smallest first."""
        return iter(())

    def ordinary(self, dtype: Any, rows: int, length: int, seed: int = 0) -> Args | None:
        """Ordinary arguments for a batch of this size, if it has rows and they can be fitted."""
        form, rng = floats.format_of(dtype), np.random.default_rng(seed)
        if all(argument.dims == "..." or argument.scalar for argument in self.signature.arguments):
            flat = ordinary.arguments(self.signature, {"...": rows * length}, form, rng)
            return self.fit(tuple(x.reshape(rows, length) if x.ndim else x for x in flat))
        if lengths := self.signature.sized(rows, length):
            return self.fit(ordinary.arguments(self.signature, lengths, form, rng))
        return None

    def sample(self, dtype: Any) -> Args:
        """A small call that a sound implementation takes."""
        cases = self.cases(dtype, brief=True)
        first = next(cases)
        return next(
            (case for case in chain([first], cases) if case.family == "ordinary"), first
        ).args

    # Judging

    def outputs(self, args: Sequence[Any]) -> dict[str, Expected]:
        """What is expected of each output, by name. A lone output's name is empty."""
        given = tuple(np.asarray(arg) for arg in args)
        self._check(given)
        with np.errstate(all="ignore"):
            return self._allowing_flushes(self._outputs(given), given)

    def expect(self, args: Sequence[Any]) -> Expected:
        """What is expected of the first output."""
        return next(iter(self.outputs(args).values()))

    def in_view_of(
        self, args: Args, wanted: Mapping[str, Expected], got: Sequence[np.ndarray]
    ) -> Mapping[str, Expected]:
        """What is expected of each output, where a free choice in one binds another."""
        return wanted

    def _outputs(self, args: Args) -> dict[str, Expected]:
        return {"": self._expect(args)}

    def _expect(self, args: Args) -> Expected:
        dtype = format_among(args).dtype
        expected = Expected.of(self.answer(args), dtype, self.ulps(dtype))
        return noting_flushes(expected, args, lambda zeroed: self.answer(zeroed).value)

    @property
    def _unflushed(self) -> "Op":
        if not self.preconditions.ftz:
            return self
        return replace(self, preconditions=replace(self.preconditions, ftz=False))

    def _allowing_flushes(self, outputs: dict[str, Expected], args: Args) -> dict[str, Expected]:
        if not self.preconditions.ftz:
            return outputs
        return {
            name: with_second_look(expected, partial(excusing_flushes, self._unflushed, args, name))
            for name, expected in outputs.items()
        }

    def _check(self, args: Args) -> None:
        if len(args) != self.arity:
            raise ArgumentError(
                f"{self.name} takes {self.arity} array{'s' * (self.arity != 1)}, not {len(args)}. "
                "Give each input as a tuple of that many, and keywords in params=."
            )

    def convention(self, library: str, args: Args, verdict: Verdict) -> np.ndarray:
        """For each element, the library's documented convention that explains it, or ""."""
        names = np.full(verdict.kind.shape, "", dtype=object)
        if verdict.whole or verdict.ok:
            return names
        for convention in (*self.conventions, *FLUSHING):
            if library in convention.libraries:
                with np.errstate(all="ignore"):
                    explained = convention.explains(self, args, verdict)
                names[explained & (verdict.kind != 0)] = convention.name
        return names

    # Shrinking

    def inputs_at(self, args: Args, index: Index) -> tuple[Any, ...]:
        """The part of each argument that `result[index]` depends on."""
        return args

    def shorter(self, args: Args, index: Index) -> Iterator[Args]:
        """Smaller arguments that may still show the divergence at `index`, boldest first."""
        was_strided = not all(arg.flags.c_contiguous for arg in args)
        size = sum(arg.size for arg in args)
        for cut in self._shorter(args, index):
            smaller = self.preconditions.resized(self.signature, cut)
            if smaller is not cut and sum(arg.size for arg in smaller) >= size:
                continue
            layouts = [tuple(np.array(arg, order="C") for arg in smaller)]
            if was_strided:
                layouts.append(tuple(map(shrinking.laid_out_like, smaller, args)))
            yield from filter(self.admits, layouts)

    def _shorter(self, args: Args, index: Index) -> Iterator[Args]:
        signature = self.signature
        for dimension in signature.dimensions(args):
            tied = [(position, axis) for position, axis, _ in dimension.places]
            focus = signature.focus(dimension, index)
            for kept in shrinking.subsets(args, tied, dimension.length, focus):
                yield signature.taken(args, dimension, kept)

    def simpler(self, args: Args, index: Index) -> Iterator[Args]:
        """Arguments of the same shapes, with values that are easier to read."""
        return filter(self.admits, self._simpler(args, index))

    def _simpler(self, args: Args, index: Index) -> Iterator[Args]:
        scalars = [n for n in range(len(args)) if self.signature.argument(n).scalar]
        return shrinking.simpler(args, fixed=scalars)


def as_array(value: Any) -> np.ndarray:
    """A private copy of one of the user's arguments."""
    try:
        array = arrays.to_numpy(value)
    except ValueError:
        raise ArgumentError("An argument is ragged. Give rows of one length.") from None
    if array.dtype.kind not in "biuf" and not floats.is_float(array.dtype):
        raise ArgumentError(
            f"An argument holds {array.dtype.name}. Pass real numbers, and the rest in params=."
        )
    if arrays.container_of(value) is None and array.dtype.kind in "iu":
        return array.astype(np.float64)  # the 2 in (x, 2) is a number, not an index
    if not array.dtype.isnative:
        return arrays.plain(array)
    if array.dtype == np.longdouble:
        return array.astype(np.float64)
    return arrays.copy_with_strides(array)


def format_among(args: Args) -> Format:
    """The format of the first floating-point argument. Others may be masks or integers."""
    for arg in args:
        if floats.is_float(arg.dtype):
            return floats.format_of(arg.dtype)
    dtypes = ", ".join(str(arg.dtype) for arg in args)
    raise ArgumentError(f"No argument is floating-point ({dtypes}). Convert one with astype.")


def widened(args: Args) -> Args:
    wide = format_among(args).wide
    return tuple(arg.astype(wide) for arg in args)
