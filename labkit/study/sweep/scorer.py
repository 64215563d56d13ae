"""Score a chunk of results into its bins: with a kernel where one can, else on the host."""

import functools
from pathlib import Path
from typing import Any

import mpmath
import numpy as np

from labkit import arrays, floats
from labkit.devices import context
from labkit.frontends.cuda import Kernel
from labkit.frontends.cuda.expression import CXX_TYPES
from labkit.ops.custom.op import ElementwiseReference
from labkit.ops.elementwise import Elementwise
from labkit.study.sweep import bins
from labkit.study.sweep.bins import Bins
from labkit.study.sweep.inputs import Inputs

MAX_CHUNK = 2**26
_POSITION_MASK = 2 * MAX_CHUNK - 1  # one bit to spare, so that no key is zero
_HALF_ULP_BUCKET = int(np.searchsorted(bins.BUCKET_EDGES, 0.5))
_FEW_IN = 512  # the host takes up to one result in so many, which spares most sweeps a kernel
_WARP = 32
_MAX_ROUNDS = 128
_WORTH_COMPILING = 2**17


def can_compile(op: Elementwise, inputs: Inputs) -> bool:
    """Double is no reference for float64."""
    in_double = op.cuda is not None or isinstance(op, ElementwiseReference)
    return in_double and inputs.dtype.itemsize < 8 and inputs.count >= _WORTH_COMPILING


class HostScorer:
    """Judges every result as `compare` does."""

    def __init__(self, op: Elementwise, total: Bins) -> None:
        self.op = op
        self.total = total

    def score(self, first: int, bits: list[arrays.Array]) -> None:
        """`bits` are the arguments and then the results, from input number `first` on."""
        indices = np.arange(first, first + bits[0].size)
        self.total.judge(self.op, indices, np.stack([_on_host(x) for x in bits]), counted=False)

    def finish(self) -> Bins:
        return self.total


class CompiledScorer(HostScorer):
    """Counts in kernels. The host sees only what they leave, and the worst result of each bin."""

    def __init__(self, op: Elementwise, total: Bins, chunk: int, module: Any) -> None:
        super().__init__(op, total)
        self.module, self.inputs, self.reference = module, total.inputs, op.cuda
        self.budget = op.ulps(self.inputs.dtype)
        self.rounds = min(self.inputs.per_bin // _WARP, _MAX_ROUNDS)
        self.blocks = chunk // (self.rounds * _WARP)
        rows = max(chunk // self.inputs.per_bin, 1)
        self.rows = (rows, self.blocks // rows)
        self.flags = module.zeros(chunk, bool)
        # Judging has a fixed cost, so results wait here until there are many, or no more.
        self.waiting: dict[bool, list[tuple[np.ndarray, np.ndarray]]] = {True: [], False: []}

    def score(self, first: int, bits: list[arrays.Array]) -> None:
        flagged = self._screen(first, bits)
        (blocks,) = flagged.ravel().nonzero()
        if not blocks.size:
            return
        if self.reference and flagged.sum() > self.flags.size // _FEW_IN:
            self._classify(first, bits)
        blocks, by_block = self.module.asarray(blocks), self.flags.reshape(self.blocks, -1)
        (places,), width = by_block[blocks].ravel().nonzero(), by_block.shape[1]
        positions = blocks[places // width] * width + places % width
        self.flags[positions] = False
        for start in range(0, positions.size, bins.SLICE):
            self._set_aside(first, bits, positions[start : start + bins.SLICE], counted=False)

    def _screen(self, first: int, bits: list[arrays.Array]) -> np.ndarray:
        """Count the results that are plainly fine. Returns how many in each block are not."""
        rows = self.module.empty((*self.rows, 16), np.uint16)  # each a `Screened`
        self._launch("screen", bits, None if self.reference else self._exact(bits), rows)
        rows = _on_host(rows)
        even_and_odd = np.einsum("ijk->ik", rows[..., :8], dtype=np.int64).reshape(-1, 2, 4)
        flagged, worst = (rows.view(np.uint64)[..., word] for word in (2, 3))
        histogram = even_and_odd.swapaxes(1, 2).reshape(-1, 8)
        counts = np.zeros((len(rows), bins.COLUMNS), np.int64)
        counts[:, bins.HISTOGRAM : bins.HISTOGRAM + 8] = histogram
        counts[:, bins.MISROUNDED] = histogram[:, _HALF_ULP_BUCKET:].sum(axis=1)
        self._keep(first, bits, counts, worst.max(axis=1))
        return flagged

    @np.errstate(invalid="ignore")
    def _exact(self, bits: list[arrays.Array]) -> arrays.Array:
        """A user's reference has no CUDA form."""
        args = (_on_host(x).view(self.inputs.dtype).astype(np.float64) for x in bits[:-1])
        return self.module.asarray(np.ascontiguousarray(self.op.wide(*args)))

    def _classify(self, first: int, bits: list[arrays.Array]) -> None:
        counts = self.module.empty((*self.rows, bins.COLUMNS), np.uint32)
        keys = self.module.empty((*self.rows, len(bins.KINDS)), np.uint64)
        # Only the host knows what else an op accepts, so it sees each fault of one that has leeway.
        self._launch("classify", bits, self.op.plain, counts, keys)
        totals = counts.sum(axis=1, dtype=np.uint32)
        self._keep(first, bits, _on_host(totals), _on_host(keys.max(axis=1)))

    def _launch(self, name: str, bits: list[arrays.Array], *more: Any) -> None:
        *args, got = (x.view(self.inputs.dtype) for x in bits)
        common = (*[*args, None, None][:3], got, self.rounds, self.budget, self.flags)
        kernel = _kernel(
            name, self.reference, self.inputs.dtype, self.inputs.arity, self.inputs.sampled
        )
        device = "gpu" if arrays.is_cupy(got) else "cpu"
        with context.using(device, alone=True):
            kernel.launch(self.blocks, _WARP, (*common, *more))

    def _keep(
        self, first: int, bits: list[arrays.Array], counts: np.ndarray, keys: np.ndarray
    ) -> None:
        self.total.add_counts(first // self.inputs.per_bin, counts)
        positions = (~keys[keys != 0] & _POSITION_MASK).astype(np.int64)
        self._set_aside(first, bits, self.module.asarray(positions), counted=True)

    def finish(self) -> Bins:
        for counted in self.waiting:
            self._judge_waiting(counted)
        return self.total

    def _set_aside(
        self, first: int, bits: list[arrays.Array], positions: arrays.Array, counted: bool
    ) -> None:
        picked = np.array([_on_host(x[positions]) for x in bits])
        self.waiting[counted].append((first + _on_host(positions), picked))
        if sum(len(indices) for indices, _ in self.waiting[counted]) >= bins.SLICE:
            self._judge_waiting(counted)

    def _judge_waiting(self, counted: bool) -> None:
        if self.waiting[counted]:
            indices, bits = zip(*self.waiting[counted], strict=True)
            self.total.judge(self.op, np.hstack(indices), np.hstack(bits), counted=counted)
            self.waiting[counted] = []


def _on_host(array: arrays.Array) -> np.ndarray:
    return array.get() if arrays.is_cupy(array) else array


@functools.lru_cache(maxsize=32)
def _kernel(name: str, reference: str | None, dtype: np.dtype, arity: int, sampled: bool) -> Kernel:
    form = floats.format_of(dtype)
    constants = {
        "PRECISION": form.precision,
        "MIN_EXPONENT": form.min_exponent,
        "MAX_EXPONENT": form.max_exponent,
        "ARITY": arity,
        "CONSECUTIVE": int(reference is not None and not sampled),
        "MAX_ROUNDS": _MAX_ROUNDS,
        "IS_GIVEN": int(reference is None),
        **{kind.name: kind.value for kind in bins.KINDS},
        "KINDS": len(bins.KINDS),
        "MISROUNDED": bins.MISROUNDED,
        "HISTOGRAM": bins.HISTOGRAM,
        "BUCKETS": bins.BUCKETS,
        "HALF_ULP_BUCKET": _HALF_ULP_BUCKET,
        "COLUMNS": bins.COLUMNS,
        "POSITION_MASK": _POSITION_MASK,
    }
    lines = [
        "#include <cuda_bf16.h>" if form.bits == 16 else "",  # which brings __half too
        f"typedef {CXX_TYPES[form.name]} T;",
        _trigonometry() if reference in ("sin(x)", "cos(x)", "tan(x)") else "",
        f"#define REFERENCE ({reference or 0})",
        *(f"constexpr int {key} = {value};" for key, value in constants.items()),
        Path(__file__).with_name("score.cu").read_text(),
    ]
    return Kernel("\n".join(lines), name)


def _trigonometry() -> str:
    rows, exponents = [], range(-24, 105)
    with mpmath.workprec(256):
        for exponent in exponents:
            turns = mpmath.ldexp(2 / mpmath.pi, exponent) % 4
            first, both = (mpmath.floor(turns * 2**bits) / 2**bits for bits in (27, 56))
            rows.append(", ".join(float(x).hex() for x in (first, both - first, turns - both)))
    return "\n".join(
        [
            f"constexpr int LEAST_EXPONENT = {exponents.start};",
            f"__constant__ double QUARTER_TURNS[][3] = {{{', '.join(rows)}}};",
            Path(__file__).with_name("trigonometry.cu").read_text(),
        ]
    )
