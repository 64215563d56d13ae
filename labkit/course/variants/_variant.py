"""One kernel of a lesson: where its source is, how to launch it, and whether it is right."""

from dataclasses import dataclass, field, replace
from inspect import Parameter, Signature, signature
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from labkit.arrays import dtype_named, view
from labkit.bundled import kernels_dir
from labkit.course.variants._launch import Inputs, Run, vectors, widened
from labkit.errors import ArgumentError
from labkit.frontends.cuda.expression import CXX_TYPES
from labkit.frontends.cuda.kernel import Kernel


def dtype_name(dtype: DTypeLike) -> str:
    try:
        return dtype_named(dtype).name
    except TypeError:
        raise ArgumentError(f"{dtype!r} is not a dtype. Use {', '.join(CXX_TYPES)}.") from None


@dataclass(frozen=True, eq=False, repr=False)
class Variant:
    """A kernel from kernels/, called like the op that it implements."""

    op: str
    name: str
    role: Literal["faulty", "partial", "repaired"]
    """A partial repair mends the lesson's fault, and leaves others that `compare` can find."""
    file: str
    entry: str
    """The kernel's C++ name, in which {name}, {T} (the dtype) and {W} (wide<T>) are filled in."""
    run: Run
    """`run(launch, *arrays, **params)` launches the kernel and returns the result."""
    twin: str | None = None
    """For a faulty kernel, its repair; for a repair, the kernel that it repairs."""
    inputs: Inputs = field(default=vectors(1))
    flags: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = tuple(CXX_TYPES)
    dtype: str | None = None
    arch: str | None = None
    """The card whose tensor cores it is about. Such a kernel runs on the CPU, unless told."""
    _kernels: dict[str, Kernel] = field(default_factory=dict, init=False)

    def of(self, dtype: DTypeLike | None) -> "Variant":
        """The same kernel for one dtype, read afresh from its file."""
        return replace(self, dtype=None if dtype is None else self._supported(dtype))

    def on(self, arch: str) -> "Variant":
        """The same kernel, built for another card."""
        return replace(self, arch=arch)

    @property
    def kernel(self) -> Kernel:
        """The kernel for this variant's dtype, or for float32 if it follows its arrays."""
        return self._kernel_for(self._usual_dtype)

    def __call__(
        self, *arrays: Any, device: str | None = None, seed: int | None = None, **params: Any
    ) -> Any:
        arrays = tuple(x if (array := view(x)) is None else array for x in arrays)
        dtype = self.dtype or self._dtype_of(arrays)
        kernel = self._kernel_for(dtype)

        if self.arch and device is None:
            device = "cpu"

        def launch(grid: Any, block: Any, *args: Any, **options: Any) -> Any:
            return kernel.launch(grid, block, args, device=device, seed=seed, **options)

        takes = signature(self.run)
        try:
            takes.bind(launch, *arrays, **params)
        except TypeError as error:
            raise ArgumentError(f"{self.name} cannot be called like that: {error}.") from None
        counts = {  # such as an optimizer's step, which no float dtype need hold
            i
            for i, each in enumerate(takes.parameters.values(), -1)
            if each.annotation is int and each.kind is each.POSITIONAL_OR_KEYWORD
        }
        args = (x if i in counts else self._as_array(x, dtype) for i, x in enumerate(arrays))
        return self.run(launch, *args, **params)

    def example(self, size: int = 4096, *, special: bool = False) -> tuple[np.ndarray, ...]:
        """Seeded arguments of about `size` elements; with `special`, NaN, inf and such too."""
        rng = np.random.default_rng(0)
        dtype = np.dtype(self._usual_dtype)
        tiny = ml_dtypes.finfo(dtype).smallest_subnormal
        specials = np.array([np.nan, np.inf, -np.inf, -0.0, tiny], dtype)
        arrays = [x.astype(dtype) if x.dtype == np.float64 else x for x in self.inputs(rng, size)]
        for x in arrays:
            if special and x.dtype == dtype:
                x.flat[rng.integers(x.size, size=specials.size)] = specials
        return tuple(arrays)

    @property
    def __signature__(self) -> Signature:
        """The arrays that `run` takes, by which `compare` knows whether to bring a weight."""
        _launch, *rest = signature(self.run).parameters.values()
        named = [each for each in rest if each.kind is not each.VAR_KEYWORD]
        return Signature([*named, Parameter("params", Parameter.VAR_KEYWORD)])

    @property
    def __name__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self.role} {self.op} kernel {self.name} in kernels/{self.file}>"

    @property
    def _usual_dtype(self) -> str:
        return self.dtype or ("float32" if "float32" in self.dtypes else self.dtypes[0])

    def _dtype_of(self, arrays: tuple[Any, ...]) -> str:
        typed = [x.dtype for x in arrays if _is_float_array(x)]
        return self._supported(np.result_type(*typed)) if typed else self._usual_dtype

    def _supported(self, dtype: DTypeLike) -> str:
        name = dtype_name(dtype)
        if name not in self.dtypes:
            raise ArgumentError(f"{self.name} has no {name} kernel. Use {', '.join(self.dtypes)}.")
        return name

    def _as_array(self, x: Any, dtype: str) -> Any:
        """Numbers and lists take the dtype. Arrays are widened if need be, and never rounded."""
        if view(x) is None:
            return np.asarray(x, dtype)
        if not _is_float_array(x) or x.dtype == dtype:
            return x
        if not np.can_cast(x.dtype, dtype):
            raise ArgumentError(
                f"{self.name} is for {dtype} here, and was given {x.dtype}. Convert the array, "
                f'or ask for lk.variants("{self.op}", "{x.dtype}").'
            )
        return widened(x, dtype)

    def _kernel_for(self, dtype: str) -> Kernel:
        if dtype not in self._kernels:
            wide = "double" if dtype == "float64" else "float"
            entry = self.entry.format(name=self.name, T=CXX_TYPES[dtype], W=wide)
            self._kernels[dtype] = Kernel(kernels_dir() / self.file, entry, self.flags, self.arch)
        return self._kernels[dtype]


def _is_float_array(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype.name in CXX_TYPES


def twins(op: str, faulty: str, repaired: str, **common: Any) -> list[Variant]:
    """A faulty kernel and its repair, which differ only in the {name} of their entry."""
    return [
        Variant(op, faulty, "faulty", twin=repaired, **common),
        Variant(op, repaired, "repaired", twin=faulty, **common),
    ]
