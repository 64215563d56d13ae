"""A Triton driver whose card is the CPU executor. All of Triton's private names are here."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import triton
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import _allocation, cache, jit
from triton.runtime.autotuner import Autotuner
from triton.runtime.driver import driver as drivers
from triton.runtime.errors import OutOfResources, PTXASError

from labkit import arrays
from labkit.devices.cards import Card
from labkit.errors import ArgumentError, UnsupportedInstruction
from labkit.frontends.triton.kernel import CompiledKernel, Passed, tensor_map

_REGISTERS = 2**16  # of a multiprocessor, on every card
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00....(.)\0\0\0", re.DOTALL)  # in a cubin's .nv.info
_FILE = re.compile(r'(\.file\s+(\d+)\s+")((?:[^"\\\n]|\\.)*)')
_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOC = re.compile(r"\.loc\s.*")
_FUNCTIONS = getattr(jit, "_triton_jit_function_registry", None)  # from Triton 3.7 on
_HASHED_BYTES = 2**20  # all of a Python file, and a library's headers and symbols
_MAX_NAME = 150  # of a file in Triton's cache


class _NeedsClusters(UnsupportedInstruction):
    pass


def is_interpreting() -> bool:
    return bool(knobs.runtime.interpret)


def has_user_kernels() -> bool:
    """Whether anything but Triton, PyTorch and labkit themselves has used @triton.jit."""
    if _FUNCTIONS is None:
        return True
    names = list(_FUNCTIONS)
    return any(not name.startswith(("triton.", "torch.", "labkit.")) for name in reversed(names))


@contextmanager
def installed(card: Callable[[], Card]) -> Iterator[None]:
    if is_interpreting():
        raise ArgumentError(
            "TRITON_INTERPRET is set, so Triton would interpret kernels and not compile them. "
            "Unset it before Triton is imported."
        )
    # Reading `active` would look for a GPU.
    before = drivers._active, Autotuner.run, cache.triton_key
    drivers._active, Autotuner.run = _Driver(card), _run_first_valid_config
    cache.triton_key = _installation
    try:
        yield
    finally:
        drivers._active, Autotuner.run, cache.triton_key = before


@functools.cache
def _installation() -> str:
    """Tells one Triton from another in its cache. Its own way hashes all of a huge library."""
    digest = hashlib.sha256(triton.__version__.encode())
    for path in sorted(Path(triton.__file__).parent.rglob("*")):
        if path.suffix in (".py", ".so"):
            with path.open("rb") as file:
                digest.update(b"%d" % path.stat().st_size + file.read(_HASHED_BYTES))
    return digest.hexdigest()


class _Driver:
    def __init__(self, card: Callable[[], Card]) -> None:
        self._card = card
        self.utils = self
        self.launcher_cls = _Launcher

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self._card().sm, 32)

    def get_current_device(self) -> int:
        """Triton keeps compiled kernels by this number, so no real GPU or other card has it."""
        return self._card().sm

    def set_current_device(self, device: object) -> None:
        pass

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return divmod(self._card().sm, 10)

    def get_device_properties(self, device: object = None) -> dict[str, int]:
        return {
            "max_shared_mem": self._card().shared_bytes_of_a_block,
            "max_num_regs": _REGISTERS,
            "multiprocessor_count": self._card().multiprocessors,
            "warpSize": 32,
        }

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        import torch

        return torch.cuda

    def get_benchmarker(self) -> Callable[..., list[float]]:
        """For tuners other than Triton's own. All configs tie, so the first wins."""

        def untimed(call: Callable[[], object], **_: object) -> list[float]:
            call()
            return [1.0] * 3

        return untimed

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, cache: object) -> None:
        pass

    def load_binary(self, name: str, cubin: bytes, *_: object) -> tuple[None, int, int, int, int]:
        """A module, a function, registers, spills, and the most threads that a block may have.

        With no module, Triton asks no later driver to unload one.
        """
        return None, 0, _registers(cubin), 0, 1024


@functools.lru_cache(maxsize=256)
def _registers(cubin: bytes) -> int:
    return max((count[0] for count in _REGISTER_COUNT.findall(cubin)), default=255)


class _Launcher:
    """Triton makes one for each launch, since it sees no module loaded."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata

    def __call__(self, *call: Any) -> None:
        grid, (stream, _, _, description, on_enter, on_exit), args = call[:3], call[3:9], call[9:]
        metadata = self._metadata
        if metadata.num_ctas > 1:
            raise _NeedsClusters(
                f"{metadata.name} needs clusters (num_ctas={metadata.num_ctas}), which the CPU "
                "executor does not run. Launch it with num_ctas=1."
            )
        x, y, z = map(int, grid)
        if min(x, y, z) <= 0:
            return
        descriptors = iter(metadata.tensordesc_meta or ())
        passed = [
            leaf
            for (name, kind), value in zip(self._source.signature.items(), args, strict=True)
            for leaf in _flattened(str(name), kind, value, descriptors)
        ]
        scratch = None
        if size := metadata.global_scratch_size * x * y * z:
            scratch = _allocation._allocator.get()(size, metadata.global_scratch_align, stream)
        passed.append(Passed("the scratch memory", "*i8", arrays.view(scratch)))  # no output
        function = getattr(getattr(self._source, "fn", None), "fn", None)
        path = function.__code__.co_filename if function else None
        kernel = _load(metadata.hash, self._source.name, metadata.name, path)
        if on_enter:
            on_enter(description)
        kernel.launch((x, y, z), 32 * metadata.num_warps, metadata.shared, passed)
        if on_exit:
            on_exit(description)


def _flattened(name: str, kind: Any, value: Any, descriptors: Iterator[Any]) -> Iterator[Passed]:
    """What the PTX takes for one Python argument."""
    if isinstance(kind, tuple):
        for index, (inner_kind, item) in enumerate(zip(kind, value, strict=True)):
            yield from _flattened(f"{name}[{index}]", inner_kind, item, descriptors)
    elif kind.startswith("tensordesc"):
        yield from _descriptor(name, value, next(descriptors, None))
    elif kind != "constexpr":
        yield Passed(name, kind, _unwrapped(value))


def _unwrapped(value: Any) -> Any:
    return value.base if isinstance(value, jit.TensorWrapper) else value


def _descriptor(name: str, value: Any, layout: dict[str, Any] | None) -> Iterator[Passed]:
    """From Hopper on, a descriptor is a tensor map. Before, Triton makes it into plain loads."""
    base, pads_with_nan = _unwrapped(value.base), value.padding == "nan"
    rounds = getattr(value, "round_f32_to_tf32", None)
    if layout is None:
        yield Passed(name, "*i8", base)
        yield from (Passed(name, "i64", number) for number in (*value.shape, *value.strides))
        flags = [pads_with_nan] if rounds is None else [pads_with_nan, rounds]
        yield from (Passed(name, "i1", flag) for flag in flags)
    elif layout.get("is_im2col") or layout["fp4_padded"]:
        raise UnsupportedInstruction(
            f"{name} is an im2col or a padded float4 descriptor, "
            "which the CPU executor does not run."
        )
    else:
        yield tensor_map(
            name,
            base,
            "tf32" if rounds else layout["elem_type"],
            value.shape,
            [stride * layout["elem_size"] for stride in value.strides],
            layout["block_size"],
            layout["swizzle"],
            pads_with_nan,
        )
    yield from (Passed(name, "i32", side) for side in value.shape)
    yield from (Passed(name, "i64", stride) for stride in value.strides)


@functools.lru_cache(maxsize=256)
def _load(key: str, function: str, symbol: str, path: str | None) -> CompiledKernel:
    found = cache.get_cache_manager(key).get_file(f"{function[:_MAX_NAME]}.ptx")
    if found is None:
        raise ArgumentError(f"Triton kept no PTX of {symbol}. Unset TRITON_STORE_BINARY_ONLY.")
    # LLVM counts each line of inline assembly, which loads and stores are, as a line of Python.
    text = _INLINE_ASSEMBLY.sub(lambda asm: _LOC.sub("", asm[0]), Path(found).read_text("utf-8"))
    return CompiledKernel(_with_current_paths(text, path) if path else text, symbol)


def _with_current_paths(text: str, own: str) -> str:
    """Triton's cache ignores file names, so its PTX may name another copy of the kernel."""
    functions = list((_FUNCTIONS or {}).values())
    paths = [own, *(function.fn.__code__.co_filename for function in reversed(functions))]

    def current(directive: re.Match[str]) -> str:
        start, number, path = directive.groups()
        namesakes = [known for known in paths if Path(known).name == Path(path).name]
        if number != "1" and (path in namesakes or not namesakes):
            return directive[0]
        return start + re.sub(
            r'["\\]', lambda mark: f"\\{ord(mark[0]):03o}", own if number == "1" else namesakes[0]
        )

    return _FILE.sub(current, text)


def _run_first_valid_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands for Autotuner.run. It stores no choice, which a GPU would later take for its own."""
    tuner.nargs = named = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    for config in configs:
        tuner.best_config = config
        if config.pre_hook:
            config.pre_hook(named | kwargs | config.all_kwargs())
        try:
            return tuner.fn.run(*args, **kwargs, **config.all_kwargs())
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError, _NeedsClusters):
            if config is configs[-1]:
                raise
        finally:
            tuner.nargs = None
    raise ArgumentError(f"No config of {tuner.base_fn.__name__} is left after pruning.")
