"""Check what the user passed to `compare`, and put it in one form."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from labkit import arrays, floats, vendors
from labkit.errors import ArgumentError
from labkit.ops import Op
from labkit.study import calling
from labkit.study.compare.plan import Source
from labkit.study.compare.trials import Arrays
from labkit.vendors import Vendor

_MOST_ELEMENTS = 2**36
_INPUTS_EXAMPLE = "Pass a list of argument tuples, such as [(x,), (y,)]."


def listed(value: Any) -> list[Any]:
    """One thing, or several, as a list."""
    several = isinstance(value, Iterable) and not isinstance(value, str | type)
    return list(value) if several and not callable(value) else [value]


def candidates(given: Any) -> dict[str, Source]:
    """Candidates by name. Those passed without a name take their own."""
    if isinstance(given, Mapping):
        named = [(str(name), candidate) for name, candidate in given.items()]
    else:
        named = [(calling.name_of(one), one) for one in ([] if given is None else listed(given))]
    found: dict[str, Source] = {}
    for name, candidate in named:
        if name in found:
            raise ArgumentError(f"Two candidates are called {name!r}. Name them in a dict.")
        found[name] = calling.checked(candidate, name)
    return found


def libraries(
    op: Op, against: Any, required: list[str], named: Mapping[str, Source]
) -> dict[str, Vendor]:
    """The libraries to show beside the candidates, by the name that their rows will have."""
    if against is None:
        against = [name for name in vendors.names() if vendors.get(name).has(op)]
    chosen = [vendors.choose(name, name in required) for name in [*listed(against), *required]]
    return {
        f"{vendor.name} (library)" if vendor.name in named else vendor.name: vendor
        for vendor in chosen
        if not any(vendor is candidate for candidate in named.values())
    }


def dtypes(given: Any) -> list[np.dtype]:
    if not (chosen := listed(given)):
        raise ArgumentError('dtype is empty. Pass one such as "float32", or a list of them.')
    # PyTorch's dtypes print as "torch.float32".
    names = [str(one)[6:] if str(one).startswith("torch.") else one for one in chosen]
    return list(dict.fromkeys(map(floats.dtype_of, names)))


def check_max_ulp(max_ulp: Any) -> None:
    if max_ulp is not None and not (isinstance(max_ulp, Real) and float(max_ulp) >= 0):
        raise ArgumentError(f"max_ulp is {max_ulp!r}. Pass a number that is not negative, or None.")


def check_seed(seed: Any) -> None:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ArgumentError(f"seed is {seed!r}. Pass an integer that is not negative.")


def check_largest(largest: Any) -> None:
    whole = isinstance(largest, Real) and 1 < float(largest) <= _MOST_ELEMENTS and largest % 1 == 0
    if largest is not None and not whole:
        raise ArgumentError(
            f"largest is {largest!r}. Pass a number of elements up to 2**36, such as 2**32."
        )


def inputs(given: Any) -> list[tuple[Any, ...]]:
    """The user's argument tuples. An item may also be a lone argument."""
    if arrays.container_of(given) or not isinstance(given, Iterable) or isinstance(given, str):
        raise ArgumentError(f"inputs is a {type(given).__name__}. {_INPUTS_EXAMPLE}")
    cases = [tuple(case) if _holds_arguments(case) else (case,) for case in given]
    if not cases or not all(cases):
        raise ArgumentError(f"inputs holds nothing to run. {_INPUTS_EXAMPLE}")
    return cases


def _holds_arguments(case: Any) -> bool:
    if isinstance(case, list) and case:
        return all(arrays.container_of(item) and item.ndim for item in case)
    return isinstance(case, tuple)


def rounded(
    op: Op, given: list[tuple[Any, ...]], dtypes: list[np.dtype]
) -> tuple[dict[np.dtype, list[Arrays]], list[str]]:
    """The inputs that are run in each dtype, and a sentence for each way in which they differ."""
    kept, remarks = {}, []
    for dtype in dtypes:
        kept[dtype] = [args for case in given if op.admits(args := op.rounded(case, dtype))]
        if not kept[dtype]:
            raise ArgumentError(
                f"None of the inputs meets the assumptions in {dtype}: "
                f"{'; '.join(op.assumptions)}. Pass inputs that do, or assume less."
            )
        if left_out := len(given) - len(kept[dtype]):
            share = f"{left_out:,} of {len(given):,} inputs"
            remarks.append(f"Not tried in {dtype}: {share}, which the assumptions rule out.")
        if names := sorted({name for case in given for name in op.overflowed(case, dtype)}):
            remarks.append(
                f"Rounding to {dtype} made finite values of {', '.join(names)} infinite."
            )
    return kept, remarks
