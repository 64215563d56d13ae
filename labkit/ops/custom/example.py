"""Read a signature from example arguments.

Equal sizes say which axes go together. What sizes cannot say, such as that a length must be even
or which dimension an index points into, is asked of the reference.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from labkit import arrays, floats
from labkit.errors import ArgumentError
from labkit.ops.custom.reference import Outputs, Reference
from labkit.ops.op import as_array
from labkit.ops.shrinking import Args
from labkit.ops.signature import Argument, Signature

Sizes = dict[str, int]

_LARGE = 2**18  # elements
_FEW_COMPONENTS = 4  # as in a point or a quaternion


def roles(names: Sequence[str], example: Sequence[Any], asked: Any) -> tuple[Signature, np.dtype]:
    """Each argument's dtype, and the dtype under test."""
    values = [as_array(value) for value in example]
    typed = [arrays.container_of(value) is not None for value in example]
    numbers = [isinstance(value, int | float | np.generic) for value in example]
    scalar = [False] * len(values) if all(numbers) else numbers
    floating = [floats.is_float(x.dtype) and not s for x, s in zip(values, scalar, strict=True)]
    found = [x.dtype for x, *marks in zip(values, typed, floating, strict=True) if all(marks)]
    found = [dtype for dtype in found if dtype.name in floats.FLOATS]
    tested = min(found, key=lambda dtype: dtype.itemsize, default=np.dtype(np.float32))
    if found and asked is not None and found[0] == floats.dtype_of(asked):
        tested = found[0]
    arguments = []
    for n, (name, value, x) in enumerate(zip(names, example, values, strict=True)):
        if scalar[n]:
            x = np.asarray(value)
            arguments.append(Argument(name, "", x.dtype, scalar=type(value), example=x))
        elif not any(floating) or (floating[n] and (x.dtype == tested or not typed[n])):
            arguments.append(Argument(name, example=x))
        else:
            arguments.append(Argument(name, dtype=x.dtype, example=x))
    return Signature(tuple(arguments)), tested


def shaped(reference: Reference, examples: Sequence[Args]) -> Signature:
    """The reference's signature with its dimensions named. The first example is varied."""
    args = examples[0]
    words, sizes = _by_size(examples)
    outputs = reference.exact(args, np.dtype(np.float64))
    _free_the_rows(reference, args, outputs, words, sizes)
    arguments = list(reference.signature.arguments)
    for n, (argument, x) in enumerate(zip(arguments, args, strict=True)):
        whole = argument.scalar and x.dtype.kind in "iu" and x > 1
        bound = next((name for name in sizes if whole and sizes[name] == x), None)
        arguments[n] = replace(argument, dims=" ".join(words[n]), below=bound, reaches=bool(bound))

    short: Sizes = {}  # a large example is cut down, so that asking is quick

    def takes(changed: Mapping[str, int]) -> bool:
        pairs = zip(arguments, args, strict=True)
        return reference.takes(tuple(_resized(*pair, {**short, **changed}) for pair in pairs))

    if max(x.size for x in args) > _LARGE:
        for name in sizes:
            if sizes[name] > 16 and takes({name: 16}):
                short[name] = 16
    spelled, lengths = _related(sizes, takes)
    for n, (argument, x) in enumerate(zip(arguments, args, strict=True)):
        if x.dtype.kind in "iu" and x.size and not argument.scalar:
            arguments[n] = _with_bound(reference, args, n, argument, sizes, arguments)
        elif x.dtype.kind in "iu" and argument.scalar:
            arguments[n] = replace(argument, counts=_counts(reference, args, n, outputs))

    def respelled(dims: Sequence[str]) -> str:
        return " ".join(spelled.get(word, word) for word in dims)

    by_size = {size: name for name, size in reversed(sizes.items())}
    by_shape = {x.shape: own for x, own in zip(args, words, strict=True)}

    def like(shape: tuple[int, ...]) -> list[str]:
        return by_shape.get(shape) or [by_size.get(side, str(side)) for side in shape]

    return Signature(
        tuple(
            replace(x, dims=respelled(x.dims.split()), below=x.below and spelled[x.below])
            for x in arguments
        ),
        tuple(Argument(name, respelled(like(x.shape))) for name, x in outputs.items()),
        lengths,
    )


def _by_size(examples: Sequence[Args]) -> tuple[list[list[str]], Sizes]:
    """A word for each axis. Two share a name if they are equal in every example."""
    args = examples[0]
    alike = [each for each in examples if [x.ndim for x in each] == [x.ndim for x in args]]
    rank = max(x.ndim for x in args)
    # A 1 broadcasts, unless all there are stand for a batch of one.
    batch = all(
        side != 1 or (axis, x.ndim) == (0, rank) for x in args for axis, side in enumerate(x.shape)
    )
    names: dict[tuple[int, ...], str] = {}
    words: list[list[str]] = [[] for _ in args]
    for position, x in enumerate(args):
        for axis in range(x.ndim):
            sides = tuple(each[position].shape[axis] for each in alike)
            if sides[0] == 0 or (set(sides) == {1} and not (batch and _same_start(args))):
                words[position].append(str(sides[0]))
            else:
                words[position].append(names.setdefault(sides, f"d{len(names)}"))
    return words, {name: sides[0] for sides, name in names.items()}


def _free_the_rows(
    reference: Reference, args: Args, outputs: Outputs, words: list[list[str]], sizes: Sizes
) -> None:
    """A row op's example is square by chance. A matrix product's may be so of necessity."""
    main = max(words, key=len)
    shape, first = args[words.index(main)].shape, next(iter(outputs))
    if len(main) < 2 or main[0] not in sizes or main[0] not in main[1:]:
        return
    rows = [n for n, own in enumerate(words) if len(own) == len(main) and own[0] == main[0]]
    more = tuple(np.concatenate([x, x[:1]]) if n in rows else x for n, x in enumerate(args))
    if outputs[first].shape == shape and reference.takes(more):
        result = reference.exact(more, np.dtype(np.float64))[first]
        if result.shape == (shape[0] + 1, *shape[1:]):
            sizes["rows"] = shape[0]
            for n in rows:
                words[n][0] = "rows"


def _same_start(args: Args) -> bool:
    rank = max(x.ndim for x in args)
    return len({x.shape[:1] for x in args if x.ndim == rank}) == 1


def _resized(argument: Argument, x: np.ndarray, sizes: Mapping[str, int]) -> np.ndarray:
    if argument.scalar:
        return np.asarray(sizes.get(argument.below or "", x), x.dtype)
    for axis, word in enumerate(argument.dims.split()):
        if word in sizes:
            x = np.take(x, np.arange(sizes[word]), axis, mode="wrap")
    return x


def _related(sizes: Sizes, takes: Callable[[Sizes], bool]) -> tuple[dict[str, str], Sizes]:
    """Each dimension as a multiple of one that may have any length, or as a fixed size."""
    spelled: dict[str, str] = {}
    lengths: Sizes = {}
    groups = [group for count in (1, 2, 3) for group in combinations(sizes, count)]
    free = {name for name in sizes if takes({name: 2 * sizes[name]})}
    # A dimension that cannot grow alone claims its partners before they are taken to be free.
    for group in sorted(groups, key=lambda group: free.issuperset(group)):
        if spelled.keys() & set(group) or not takes({name: 2 * sizes[name] for name in group}):
            continue
        common = math.gcd(*(sizes[name] for name in group))
        divisors = (n for n in range(1, common + 1) if common % n == 0)

        def scaled(change: int, group: Any = group, common: int = common) -> Sizes:
            return {name: sizes[name] // common * (common + change) for name in group}

        step = next((n for n in divisors if takes(scaled(n))), common)
        if (
            step < common
            and max(scaled(0).values()) <= _FEW_COMPONENTS
            and not takes(scaled(-step))
        ):
            continue
        lengths[group[0]] = common // step
        for name in group:
            factor = sizes[name] // lengths[group[0]]
            spelled[name] = group[0] if factor == 1 else f"{factor}*{group[0]}"
    return {name: spelled.get(name, str(size)) for name, size in sizes.items()}, lengths


def _counts(reference: Reference, args: Args, position: int, outputs: Outputs) -> bool:
    """Whether an integer may be another with no change in shape, as an axis or a size may not."""
    others = (args[position] + step for step in (1, 9))
    try:
        runs = [
            reference.exact((*args[:position], x, *args[position + 1 :]), np.dtype(np.float64))
            for x in others
        ]
    except ArgumentError:
        return False
    return all(run[name].shape == x.shape for run in runs for name, x in outputs.items())


def _with_bound(
    reference: Reference,
    args: Args,
    position: int,
    argument: Argument,
    sizes: Sizes,
    arguments: Sequence[Argument],
) -> Argument:
    """An array of integers, with the dimension that it points into if there is one."""
    top, limit = int(args[position].max()), np.iinfo(args[position].dtype).max

    def result(value: int) -> list[np.ndarray] | None:
        x = args[position].copy()
        x.flat[x.argmax()] = min(value, limit)
        try:
            given = (*args[:position], x, *args[position + 1 :])
            return list(reference.exact(given, np.dtype(np.float64)).values())
        except ArgumentError:
            return None

    def levels_off(size: int) -> bool:
        at, past = result(size), result(2 * size + 1)
        return bool(at and past and all(map(agree, at, past)))

    own = argument.dims.split()
    ends = [word for x in arguments if x.floating for word in x.dims.split()[-1:]]
    roomy = [name for name in sorted(sizes, key=sizes.__getitem__) if sizes[name] >= top]
    for name in roomy:
        if sizes[name] > top and result(sizes[name] - 1) and not result(sizes[name]):
            return replace(argument, below=name)
    # A reference that only compares with the integers, as with a row's length, raises nothing.
    likely = [name for name in roomy if name not in own and levels_off(sizes[name])]
    if top <= 1 or args[position].itemsize == 1:
        return argument
    if not likely:
        return replace(argument, counts=args[position].itemsize >= 4 and bool(result(2**17)))
    name = min(likely, key=lambda name: (sizes[name] != top, name not in ends))
    return replace(argument, below=name, reaches=sizes[name] == top)


def agree(a: np.ndarray, b: np.ndarray) -> bool:
    close = partial(np.allclose, rtol=1e-6, atol=0, equal_nan=True)
    return a.shape == b.shape and close(a.astype(np.float64), b.astype(np.float64))


@np.errstate(all="ignore")
def is_pointwise(reference: Reference, args: Args) -> bool:
    """Whether each result depends on the same element of every array, wherever that lies."""
    shape = max((x.shape for x in args), key=len)
    if any(x.shape not in (shape, ()) for x in args) or not shape:
        return False
    rng = np.random.default_rng(0)
    order, changed = rng.permutation(math.prod(shape)).reshape(shape), rng.random(shape) < 0.5

    def run(change: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
        given = tuple(change(x) if x.ndim else x for x in args)
        return list(reference.exact(given, np.dtype(np.float64)).values())

    def disturbed(x: np.ndarray) -> np.ndarray:
        other = (100 * x).astype(x.dtype) if floats.is_float(x.dtype) else x.ravel()[order]
        return np.where(changed, other, x)

    try:
        results = zip(run(np.asarray), run(lambda x: x.ravel()[order]), run(disturbed), strict=True)
    except ArgumentError:
        return False
    return all(
        plain.shape == others.shape == shape
        and agree(plain.ravel()[order], shuffled)
        and agree(plain[~changed], others[~changed])
        for plain, shuffled, others in results
    )
