"""Run an implementation over an op's default cases."""

import zlib
from functools import lru_cache

import numpy as np

from labkit import floats, ops


def is_brief(name, dtype):
    """Shapes matter alike in every dtype, so an op gets all of them in just one."""
    return dtype != floats.FLOATS[zlib.crc32(name.encode()) % 4]


@lru_cache(maxsize=4)
def _cases(name, dtype, params, brief):
    return list(ops.get(name, dict(params)).cases(dtype, brief=brief))


def findings(name, function, dtype="float32", until=None, brief=False, **params):
    """{kind: the first witness of it, as text}. The search stops at the kind `until`."""
    op, found = ops.get(name, params), {}
    for case in _cases(name, dtype, tuple(params.items()), brief):
        with np.errstate(all="ignore"):
            verdict = case.expected.judge(function(*case.args, **params))
        if verdict.whole:
            found[verdict.whole.label] = f"{verdict.got.dtype} {verdict.got.shape}"
        elif not verdict.ok:
            for kind in map(floats.Kind, np.unique(verdict.kind[verdict.kind > 0])):
                if kind.label not in found:
                    found[kind.label] = _witness(op, case, verdict, kind)
        if until in found:
            break
    return found


@lru_cache(maxsize=2)
def _layer_cases(name, dtype, params, arrays, brief):
    op = ops.get(name, dict(params)).for_candidate(eval(f"lambda {arrays}: None"))
    return list(op.cases(dtype, brief=brief))


def failures(name, arrays, function, dtype, brief=False, **params):
    """Yield (family, output, kind, witness) for a function of the `arrays`, such as "x, w"."""
    cases = _layer_cases(name, dtype, tuple(params.items()), arrays, brief)
    for case in cases:
        with np.errstate(all="ignore"):
            results = function(*case.args, **params)
        results = results if isinstance(results, tuple) else (results,)
        for (output, expected), got in zip(case.outputs.items(), results, strict=True):
            verdict = expected.judge(got)
            assert not verdict.whole, (verdict.whole, output)
            for kind in map(floats.Kind, np.unique(verdict.kind[verdict.kind > 0])):
                at = np.unravel_index(np.argmax(verdict.kind == kind), verdict.kind.shape)
                witness = f"{at} of {got.shape}: {verdict.got[at]}, not {verdict.want[at]}"
                yield case.family, output, kind.label, witness


def assert_caught(kind, name, function, dtype="float32", **params):
    assert kind in findings(name, function, dtype, until=kind, **params)


def _witness(op, case, verdict, kind):
    index = np.unravel_index(np.argmax(verdict.kind == kind), verdict.kind.shape)
    with np.printoptions(threshold=6):
        inputs = ", ".join(str(np.asarray(x)) for x in op.inputs_at(case.args, index))
    got, want = floats.decimal(verdict.got[index]), floats.decimal(verdict.want[index])
    return f"{case.family}, size {case.args[0].size}: ({inputs}) gave {got}, not {want}"


def in_float32(function):
    """As half-precision kernels are written: widen, compute, and round once."""

    def rounded(*args, **params):
        dtype = args[0].dtype
        working = floats.format_of(dtype).accumulator.dtype
        return np.asarray(
            function(*(x.astype(working, copy=False) for x in args), **params)
        ).astype(dtype)

    return rounded


def past(length, faulty, sound):
    return lambda x: faulty(x) if x.size > length else sound(x)


def ignoring_strides(function):
    def read(x):
        return np.lib.stride_tricks.as_strided(x, strides=(x.itemsize,))

    return lambda *args: function(*map(read, args))


def truncated(x, bits):
    return floats.from_bits(floats.to_bits(x) >> bits << bits, x.dtype)
