"""One CUDA kernel, for both devices."""

import contextlib
import dataclasses
import functools
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from labkit import arrays, ptx
from labkit.devices import arguments, assembler, context, cpu
from labkit.devices.buffers import Out
from labkit.devices.choice import gpu_capability, gpu_name
from labkit.devices.parameters import Parameter
from labkit.errors import ArgumentError, CompileError
from labkit.frontends.cuda import build, options
from labkit.frontends.cuda.source import Source, read

if TYPE_CHECKING:
    from labkit.devices.gpu import LoadedKernel

Dims = int | Sequence[int]
Dim3 = tuple[int, int, int]
_TRITON_SCRATCH_POINTERS = 2


class Kernel:
    """A kernel from CUDA C++ text, or from a `pathlib.Path` to a .cu or .ptx file.

    `name` is spelt as in C++ ("ops::scale<float>"), and may be left out if there is one kernel.
    `flags` go to NVRTC. `arch` defaults to the emulated card, else the GPU, else "compute_90".
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Source,
        name: str | None = None,
        flags: Iterable[str] = (),
        arch: str | None = None,
    ) -> None:
        if name is not None and not (isinstance(name, str) and name.strip().isprintable()):
            raise ArgumentError(f'name is {name!r}. Pass a kernel\'s name, such as "relu<float>".')
        origin = read(source)
        self.flags = options.parse_flags(flags)
        self.arch = context.current().arch if arch is None else arch
        self._capability = options.capability(self.arch)
        if not origin.is_ptx:
            self._build = build.Compilation.of(origin, self.flags, self._capability).build(name)
        elif self.flags:
            raise ArgumentError("PTX is compiled already, so flags would change nothing.")
        else:
            self._build = build.from_ptx(origin, name)
        self.source = origin.text
        self.name = self._build.name
        self.ptx = self._build.ptx
        self.parameters = self._build.parameters
        self.unit = self._build.unit  # the source with its local headers; None for PTX
        self._names = [parameter.name for parameter in self.parameters]
        self._accessors = [i for i, one in enumerate(self.parameters) if one.rank is not None]
        self._defaults: dict[str, bytes] = {}
        self._images: dict[str, tuple[bytes, str]] = {}
        if arch is not None and self._sm < self._build.module.sm:
            raise ArgumentError(
                f"{self.name} is PTX for sm_{self._build.module.sm}, which {arch} cannot run."
            )

    def __repr__(self) -> str:
        return " ".join([f"<Kernel {self._declaration()}", *self.flags]) + ">"

    def __getstate__(self) -> dict[str, Any]:
        """Machine code stays behind, so that a kernel can be sent to another machine."""
        return {key: value for key, value in vars(self).items() if key != "program"}

    @functools.cached_property
    def program(self) -> "ptx.Program":
        """The kernel as the CPU executor runs it."""
        module = self._build.module
        if self.arch is not None and self._sm > module.sm:  # old PTX, on a new card's tensor cores
            module = dataclasses.replace(module, sm=self._sm)
        sources = self.unit.texts if self.unit else None
        return ptx.Program(module, self._build.symbol, label=self.name, sources=sources)

    @property
    def _sm(self) -> int:
        return int(self._capability.rstrip("af"))

    def cubin(self, arch: str | None = None) -> bytes:
        """The machine code for an architecture such as "sm_90". Building it needs no GPU."""
        capability = self._capability if arch is None else options.capability(arch)
        if (unit := self._build.compiled) is None:
            return assembler.cubin(self.ptx, capability)
        return build.cubin(unit, self._build.expression, self.flags, capability).image

    def launch(
        self,
        grid: Dims,
        block: Dims,
        args: Sequence[Any],
        shared: int = 0,
        *,
        seed: int | None = None,
        device: str | None = None,
        strided: bool = False,
    ) -> Any:
        """Run the kernel to its end. Returns the `lk.out` buffers: None, one, or a tuple.

        Arrays are updated in place, None is a null pointer, and numbers take their parameter's
        type. `shared` is the dynamic shared memory in bytes. On the CPU, `seed` shuffles the order
        of blocks and warps. With `strided`, a view goes as it lies in memory.
        """
        place, settings = context.resolve(device), context.current()
        dims = _dim3("grid", grid), _dim3("block", block)
        shared = _count("shared", shared)
        seed = None if seed is None else _count("seed", seed)
        checked = self.check_arguments(args, strided)
        outputs = [index for index, arg in enumerate(args) if isinstance(arg, Out)]
        passed, reachable = self._with_accessors(checked) if self._accessors else (checked, ())
        if place == "gpu" and not settings.observers:
            ptx.check_launch(self._build.module.entries[self._build.symbol], *dims, shared)
            record = settings.record(context.Launch(self.name, "gpu", gpu_name(), strided=strided))
            self.on_gpu().run(*dims, passed, shared, self.parameters, reachable)
            record.finished = True
        else:
            unwritten = [
                len(passed) + self._accessors.index(index) if index in self._accessors else index
                for index in outputs
                if args[index].fill is None
            ]
            launch = self.program, self.name, *dims, passed, shared, self._names
            cpu.launch(
                *launch, seed=seed, strided=strided, unwritten=unwritten, reachable=reachable
            )
        if len(outputs) > 1:
            return tuple(checked[index] for index in outputs)
        return checked[outputs[0]] if outputs else None

    def bind(
        self, plan: Callable[..., Mapping[str, Any]], *, strided: bool = False
    ) -> "BoundKernel":
        """Make a function on arrays. `plan` turns its arguments into `launch`'s, as a dict.

        Arrays are made contiguous first, unless `strided` says that the kernel takes views.
        """
        if not callable(plan):
            raise ArgumentError(f"bind takes a function, such as {_EXAMPLE_PLAN}.")
        return BoundKernel(self, plan, strided)

    def check_arguments(
        self, args: Sequence[Any], strided: bool = False
    ) -> list[arguments.Argument]:
        """The arguments as either device takes them, with each `lk.out` allocated."""
        if not isinstance(args, tuple | list):
            raise ArgumentError(
                f"args must be a tuple, not {type(args).__name__}. For one argument, write (x,)."
            )
        missing = len(self.parameters) - len(args)
        omitted = self._omitted(missing) if missing else ()
        checked = []
        for parameter, value in zip(self.parameters, args, strict=False):
            try:
                if isinstance(value, Out):
                    value = _allocate(value, parameter, args)
                checked.append(arguments.convert(parameter, value, strided))
            except arguments.Mismatch as mismatch:
                raise mismatch.refusal(self.name, parameter) from None
        checked += omitted
        return checked

    def on_gpu(self) -> "LoadedKernel":
        """The kernel, loaded on the current card."""
        from labkit.devices import gpu

        capability = gpu_capability()
        assert capability
        if capability not in self._images:
            self._images[capability] = self._image(capability, gpu.driver_version())
        return gpu.load(*self._images[capability], self.name, gpu.current_card())

    def _image(self, capability: str, driver_version: int) -> tuple[bytes, str]:
        """What a card is to load, a cubin if one can be built, and the kernel's symbol in it."""
        if (unit := self._build.compiled) and str(self._sm) == capability:
            name = self._build.expression
            image, (symbol,) = build.cubin(unit, name, self.flags, self._capability)
            return image, symbol
        with contextlib.suppress(CompileError):  # the driver may still be able, or will say why not
            return assembler.cubin(self.ptx, capability), self._build.symbol
        return assembler.for_driver(self.ptx, driver_version), self._build.symbol

    def _with_accessors(self, checked: list[Any]) -> tuple[list[Any], Sequence[arrays.Array]]:
        """The arguments with a struct for each accessor, and the arrays that those point to."""
        passed = list(checked)
        for index in self._accessors:
            passed[index] = arguments.accessor(self.parameters[index], checked[index])
        return passed, [checked[index] for index in self._accessors]

    def _omitted(self, count: int) -> Sequence[arguments.Argument]:
        """What stands for the last arguments, which the caller left out."""
        if 0 < count <= len(self._build.defaults):
            pairs = zip(self.parameters[-count:], self._build.defaults[-count:], strict=True)
            return [self._default(*pair) for pair in pairs]
        if self._ends_in_scratch(count):
            return [None] * count
        wanted = len(self.parameters)
        raise ArgumentError(
            f"{self._declaration()} takes {wanted} arguments, and got {wanted - count}."
        )

    def _default(self, parameter: Parameter, declaration: str) -> arguments.Argument:
        if declaration not in self._defaults:
            assert self.unit
            compilation = build.Compilation(self.unit, self.flags, self._capability)
            helper = compilation.build_default(self._build, declaration)
            value = np.zeros(parameter.size, np.uint8)
            ptx.Program(helper.module, helper.symbol).run((1, 1, 1), (1, 1, 1), [value])
            self._defaults[declaration] = value.tobytes()
        if parameter.is_pointer and any(self._defaults[declaration]):
            raise ArgumentError(f"In {self.name}, `{declaration}` is an address. Pass an array.")
        return None if parameter.is_pointer else self._defaults[declaration]

    def _ends_in_scratch(self, count: int) -> bool:
        """Triton appends pointers to scratch memory, which most of its kernels never read."""
        function = self._build.module.entries[self._build.symbol]
        from_triton = self.unit is None and function.required_block is not None
        if not (from_triton and 0 < count <= _TRITON_SCRATCH_POINTERS):
            return False
        return all(
            variable.size == 8 and f"[{variable.name}]" not in self.ptx
            for variable in function.params[-count:]
        )

    def _declaration(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"


_EXAMPLE_PLAN = "lambda x: dict(grid=1, block=256, args=(x, lk.out(x.shape), x.size))"


class BoundKernel:
    """A kernel as a function on arrays, which also takes `device=` and `seed=`."""

    def __init__(
        self, kernel: Kernel, plan: Callable[..., Mapping[str, Any]], strided: bool = False
    ) -> None:
        self.kernel = kernel
        self.plan = plan
        self.strided = strided
        self.__name__ = kernel.name

    def __repr__(self) -> str:
        return f"<bound {repr(self.kernel)[1:]}"

    def __call__(
        self, *args: Any, device: str | None = None, seed: int | None = None, **params: Any
    ) -> Any:
        # The plan sees the very arrays that the kernel will, so any strides that it reads are true.
        views = {id(arg): view for arg in args if (view := arrays.view(arg)) is not None}
        plain = {key: arrays.plain(view, self.strided) for key, view in views.items()}
        launch = self.plan(*(plain.get(id(arg), arg) for arg in args), **params)
        keys = set(launch) if isinstance(launch, Mapping) else set()
        if keys - {"shared"} != {"grid", "block", "args"}:
            raise ArgumentError(
                f"The function bound to {self.kernel.name} must return a dict of grid, block, args "
                f"and, if need be, shared: {_EXAMPLE_PLAN}."
            )
        outputs = self.kernel.launch(**launch, seed=seed, device=device, strided=self.strided)
        for key, view in views.items():
            if plain[key] is not view:
                _write_back(plain[key], view)
        return outputs


def _write_back(copy: arrays.Array, original: arrays.Array) -> None:
    if copy.tobytes() == arrays.plain(original).tobytes():
        return
    if not arrays.is_writable(original):
        raise ArgumentError("The kernel wrote to an argument that is a read-only array.")
    original[...] = copy


def _allocate(request: Out, parameter: Parameter, args: Sequence[Any]) -> arrays.Array:
    if parameter.cxx_type and not parameter.is_pointer:
        raise arguments.Mismatch("is passed by value, so it cannot be an lk.out buffer.")
    if parameter.is_const:
        raise arguments.Mismatch("is an input, so it cannot be an lk.out buffer. Check the order.")
    inputs = [view for view in map(arrays.view, args) if view is not None]
    dtypes = [request.dtype, parameter.dtype, *(view.dtype for view in inputs)]
    dtype = next((dtype for dtype in dtypes if dtype is not None), None)
    if dtype is None:
        raise arguments.Mismatch("has no element type, so give one: lk.out(shape, dtype).")
    module = next((arrays.module_of(view) for view in inputs if arrays.is_cupy(view)), np)
    return request.allocate(arrays.dtype_named(dtype), module)


def _dim3(what: str, dims: Any) -> Dim3:
    if type(dims) is int and dims > 0:
        return dims, 1, 1
    try:
        sides = [operator.index(side) for side in (dims if np.iterable(dims) else [dims])]
    except TypeError:
        sides = []
    if not 1 <= len(sides) <= 3 or min(sides) < 1:
        raise ArgumentError(f"{what} is {dims!r}. Pass a positive integer, or up to three.")
    x, y, z = [*sides, 1, 1][:3]
    return x, y, z


def _count(what: str, value: Any) -> int:
    if not isinstance(value, (int, np.integer)) or value < 0:
        raise ArgumentError(f"{what} is {value!r}. Pass an integer that is not negative.")
    return int(value)
