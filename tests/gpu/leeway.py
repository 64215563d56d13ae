"""How far a kernel's results on a GPU may lie from the CPU executor's.

The ISA leaves two things open: the last bits of an approximate instruction, and the order of
atomics. No one tolerance suits every kernel, since one may magnify such a difference and the next
round it away. So the kernel is run again on the CPU, many times, with each approximate result moved
by about the ISA's bound and with its blocks and warps shuffled. The GPU may differ by about
as much as those runs do. A kernel that they leave unchanged must match in every bit.
"""

import copy
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from labkit import floats, ptx
from labkit.course.variants import Variant
from labkit.frontends.cuda import Kernel

_RUNS = 64
# The runs are a sample, and can miss the worst mix of errors, the worst order, or a later rounding
# that seldom flips. Hence a factor on the bounds, one on the spread over orders, and spare ULPs.
_MARGIN_FOR_APPROXIMATIONS, _MARGIN_FOR_ORDER = 2, 4
_SPARE_ULPS = {2: 1, 4: 4, 8: 4}  # by the size of a result

# The relative and the absolute error that the PTX ISA allows. It gives no bound for the float64
# seeds: theirs is just large enough to reach the last bits of the result that is refined from them.
_BOUNDS = {
    "rcp.f32": (2**-23, 0),
    "sqrt.f32": (2**-23, 0),
    "rsqrt.f32": (2**-22.9, 0),
    "div.f32": (2**-22, 0),
    "ex2.f32": (2**-22, 0),
    "lg2.f32": (2**-22, 2**-22),
    "sin.f32": (0, 2**-14.7),
    "cos.f32": (0, 2**-14.7),
    "tanh.f32": (2**-11, 0),
    "rsqrt.f64": (2**-51, 0),
    "rcp.ftz.f64": (2**-17, 0),
    "rsqrt.ftz.f64": (2**-17, 0),
}
_APPROXIMATE = re.compile(
    r"(?P<guard>@!?%?\w+\s+)?\b(?P<opcode>\w+)\.(?:approx|full)(?P<ftz>\.ftz)?\.(?P<type>f32|f64)"
    r"\s+(?P<result>%?\w+)\s*,[^;]*;"
)
_ATOMIC = re.compile(r"\b(atom|red)\.")

# Adds a share of the bound, of either sign, to a result. The share is a hash of the result and the
# run's number, so equal results move alike, but two of the runs move every result fully one way.
# The size of dynamic shared memory carries that number, since every function can read it: one
# compilation then serves all the runs. Zero, infinity and powers of two are exact, and stay.
_NUDGE = """
{{
    .reg .b32 nudge_bits, nudge_run, nudge_hash; .reg .pred nudge_if;
    .reg .{type} nudge_share, nudge_bound;
    {read_upper_bits}, {result};
    mov.u32 nudge_run, %dynamic_smem_size;
    rem.u32 nudge_run, nudge_run, {runs};
    mad.lo.u32 nudge_hash, nudge_run, 0x85ebca6b, {salt};
    xor.b32 nudge_hash, nudge_hash, nudge_bits;
    mul.lo.u32 nudge_hash, nudge_hash, 0x9e3779b1;
    setp.lt.u32 nudge_if, nudge_run, 2;
    @nudge_if add.u32 nudge_hash, nudge_run, 0x7fffffff;
    cvt.rn.{type}.s32 nudge_share, nudge_hash;
    abs.{type} nudge_bound, {result};
    fma.rn.{type} nudge_bound, nudge_bound, {relative}, {absolute};
    mul.rn.{type} nudge_share, nudge_share, {to_share};
    fma.rn.{type} nudge_bound, nudge_share, nudge_bound, {result};
    and.b32 nudge_bits, nudge_bits, {fraction_mask};
    setp.ne.u32 nudge_if, nudge_bits, 0;
    {guard}selp.{type} {result}, nudge_bound, {result}, nudge_if;
}}
"""
_LAYOUTS = {
    "f32": {"read_upper_bits": "mov.b32 nudge_bits", "fraction_mask": 2**23 - 1},
    "f64": {"read_upper_bits": "mov.b64 {nudge_hash, nudge_bits}", "fraction_mask": 2**20 - 1},
}


def identical(gpu: np.ndarray, cpu: np.ndarray) -> np.ndarray:
    """Bit for bit, but for a float64 NaN, whose sign and payload NVIDIA does not specify."""
    if (gpu.dtype, gpu.shape) != (cpu.dtype, cpu.shape):
        raise ValueError(f"{gpu.dtype} {gpu.shape} cannot match {cpu.dtype} {cpu.shape}")
    bits = f"u{gpu.itemsize}"
    same = gpu.view(bits) == cpu.view(bits)
    return np.asarray(same | (np.isnan(gpu) & np.isnan(cpu)) if gpu.dtype == np.float64 else same)


def nudged(text: str) -> str:
    """The PTX, with each approximate result moved by about its bound."""

    def with_nudge(found: re.Match[str]) -> str:
        opcode, kind = found["opcode"], found["type"]
        is_seed = kind == "f64" and found["ftz"]
        relative, absolute = _BOUNDS[f"{opcode}.ftz.f64" if is_seed else f"{opcode}.{kind}"]
        return found[0] + _NUDGE.format(
            **_LAYOUTS[kind],
            type=kind,
            result=found["result"],
            guard=found["guard"] or "",
            runs=_RUNS,
            salt=found.start(),
            relative=_literal(relative, kind),
            absolute=_literal(absolute, kind),
            to_share=_literal(_MARGIN_FOR_APPROXIMATIONS * 2**-31, kind),
        )

    return _APPROXIMATE.sub(with_nudge, text)


def _literal(value: float, kind: str) -> str:
    if kind == "f32":
        return f"0f{np.float32(value).view(np.uint32):08X}"
    return f"0d{np.float64(value).view(np.uint64):016X}"


class Leeway:
    def __init__(self, variant: Variant) -> None:
        self.variant = variant

    def allows(self, inputs: Sequence[np.ndarray], gpu: np.ndarray, cpu: np.ndarray) -> np.ndarray:
        """A mask of the GPU's results that approximations or the order of atomics explain."""
        text = self.variant.kernel.ptx
        has_atomics = _ATOMIC.search(text) is not None
        if not has_atomics and not _APPROXIMATE.search(text):
            return np.zeros(cpu.shape, bool)
        runs = [self._rerun(inputs, number, has_atomics) for number in range(_RUNS)]
        repeated = np.any([identical(gpu, run) for run in runs], axis=0)
        if all(identical(run, cpu).all() for run in runs):
            return repeated
        with np.errstate(all="ignore"):
            centre = cpu.astype(np.float64)
            distances = np.abs(np.array(runs).astype(np.float64) - centre)
            allowed = np.where(np.isfinite(distances), distances, 0).max(axis=0)
            allowed = allowed * (_MARGIN_FOR_ORDER if has_atomics else 1)
            if floats.is_float(cpu.dtype):
                allowed = allowed + _SPARE_ULPS.get(cpu.itemsize, 0) * floats.ulp_of(
                    centre, cpu.dtype
                )
            distance = np.abs(gpu.astype(np.float64) - centre)
            return repeated | (np.isfinite(distance) & (distance <= allowed))

    def _rerun(self, inputs: Sequence[np.ndarray], number: int, shuffled: bool) -> np.ndarray:
        def launch(grid: Any, block: Any, *args: Any, shared: int = 0) -> Any:
            seed = number if shuffled else None
            return self._kernel.launch(grid, block, args, shared + number, seed=seed, device="cpu")

        return np.asarray(self.variant.run(launch, *inputs))

    @functools.cached_property
    def _kernel(self) -> Kernel:
        """The variant's kernel, with its signature, and the nudged program."""
        original = self.variant.kernel
        kernel = copy.copy(original)
        module = ptx.parse(nudged(original.ptx), origin=f"the nudged PTX of {original.name}")
        kernel.program = ptx.Program(module, original.program.function.name, label=original.name)
        return kernel
