"""`compare`: run implementations of an op on the same inputs, and judge each against the truth."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from labkit import ops
from labkit.study.compare import arguments
from labkit.study.compare.plan import Plan
from labkit.study.compare.result import Comparison

__all__ = ["Comparison", "compare"]


def compare(
    op: str | Callable[..., Any],
    candidates: Any = None,
    against: str | Iterable[str] | None = None,
    dtype: Any = None,
    inputs: Iterable[Any] | None = None,
    params: Mapping[str, Any] | None = None,
    max_ulp: float | None = None,
    require: str | Iterable[str] = (),
    seed: int = 0,
    device: str | None = None,
    *,
    multiple_of: int | None = None,
    assume: Callable[..., Any] | None = None,
    ftz: bool = False,
    largest: int | None = None,
) -> Comparison:
    """Find where implementations of `op` diverge from the right answer.

    op: an op's name, or a reference function.
    candidates: {name: a function on NumPy, PyTorch, JAX or CuPy arrays, or a library's name}.
    against: libraries to show beside them, which are not gated on. None: all that have the op.
    dtype: one floating-point dtype, or a list. None: that of the op's example, or else float32.
    inputs: a list of argument tuples. None: the op's own cases, drawn with `seed`.
    params: keywords for every implementation, such as axis, min or beta.
    max_ulp: the error to allow, in place of the op's own budget.
    require: libraries that must run; it is a failure if one is skipped.
    device: where kernels run, "auto", "cpu" or "gpu".
    multiple_of: the last dimension is always a multiple of this.
    assume: a predicate on the arguments, giving one bool or a mask. Only what it admits is tried.
    ftz: flushing subnormals to zero is intended.
    largest: also look for 32-bit index overflow, on arrays of this many elements.
    """
    arguments.check_max_ulp(max_ulp)
    arguments.check_seed(seed)
    arguments.check_largest(largest)
    given = None if inputs is None else arguments.inputs(inputs)
    dtypes = [] if dtype is None else arguments.dtypes(dtype)
    record = ops.get(op, params, inputs=given, dtype=next(iter(dtypes), None))
    record = record.assuming(multiple_of, assume, ftz)
    dtypes = dtypes or [record.dtype]
    rounded, remarks = (None, []) if given is None else arguments.rounded(record, given, dtypes)
    named = arguments.candidates(candidates)
    required = arguments.listed(require or ())
    plan = Plan(
        record,
        named,
        arguments.libraries(record, against, required, named),
        dtypes,
        inputs=rounded,
        max_ulp=max_ulp,
        require=tuple(required),
        seed=int(seed),
        device=device,
        largest=largest and int(largest),
    )
    return Comparison(plan.run(), remarks)
