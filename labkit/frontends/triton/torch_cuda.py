"""What `torch.cuda` and its relatives say and do while a card is emulated."""

import functools
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from labkit.devices.cards import Card
from labkit.frontends.triton import tensors


@contextmanager
def installed(card: Callable[[], Card]) -> Iterator[None]:
    with ExitStack() as undo:
        for owner, name, stand_in in _changes(card):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, stand_in)
        yield


@contextmanager
def uncompiled(card: object) -> Iterator[None]:
    """Run eagerly what `torch.compile` is given: it would write code for a CPU or a real card."""
    real = torch.compile
    with ExitStack() as undo:

        @functools.cache
        def force_eager() -> None:  # not before it is needed, for it imports the whole compiler
            undo.enter_context(torch.compiler.set_stance("force_eager"))

        def compile_later(*args: Any, **kwargs: Any) -> Any:
            force_eager()
            return real(*args, **kwargs)

        if "torch._dynamo" in sys.modules:
            force_eager()
        undo.callback(setattr, torch, "compile", real)
        torch.compile = compile_later
        yield


@functools.cache
def _changes(card: Callable[[], Card]) -> list[tuple[Any, str, Any]]:
    autocast = torch.amp.autocast_mode
    wrappers = [
        (torch.autograd, "_engine_run_backward", _as_cuda),
        (torch, "set_default_device", _on_the_cpu),
        (torch, "get_autocast_dtype", _on_the_cpu),
        (torch, "is_autocast_enabled", _on_the_cpu),
        (autocast.autocast, "__init__", _autocast_on_the_cpu),
        (autocast, "_cast", _cast_on_the_cpu),
        (torch.amp.GradScaler, "__init__", _scaler_on_the_cpu),
        (
            torch.random,
            "fork_rng",
            lambda fork: lambda devices=None, *rest, **more: fork((), *rest, **more),
        ),
        (torch.serialization, "default_restore_location", _restore_on_the_cpu),
    ]
    accelerator = {
        "current_accelerator": _answer(torch.device("cuda")),
        "current_device_index": _answer(0),
        "device_index": _Scope,
    }
    nvtx = {"range": _Scope} | dict.fromkeys(["range_push", "range_pop", "mark"], _answer(None))
    return [
        *((owner, name, wrap(getattr(owner, name))) for owner, name, wrap in wrappers),
        (torch, "get_autocast_gpu_dtype", lambda: torch.get_autocast_dtype("cpu")),
        (torch, "Generator", _Generator),
        (torch.cuda, "__class__", _two_faced(_COMMON | _MEMORY | _cuda(card))),
        (torch.cuda.memory, "__class__", _two_faced(_MEMORY)),
        (torch.cuda.nvtx, "__class__", _two_faced(nvtx)),
        (torch.accelerator, "__class__", _two_faced(_COMMON | accelerator)),
        (torch.version, "__class__", _two_faced({"cuda": torch.version.cuda or "13.0"})),
    ]


def _two_faced(stand_ins: dict[str, Any]) -> type:
    """A module's class, with which the user's code finds stand-ins, and torch's the real thing."""

    def attribute(name: str, stand_in: Any) -> property:
        def get(module: ModuleType) -> Any:
            if tensors.is_users(sys._getframe(1)):
                return stand_ins[name]
            return vars(module)[name]

        def put(module: ModuleType, value: Any) -> None:  # a test's mock, or its undoing
            stand_ins[name] = stand_in if value is vars(module).get(name) else value

        return property(get, put)

    attributes = {name: attribute(name, stand_in) for name, stand_in in stand_ins.items()}
    return type("module", (ModuleType,), attributes)


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class _Scope(nullcontext[None]):
    """Selects a device or a stream, of which there is one."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


class _Event:
    """Every launch has ended when it returns, so an event only reads the clock."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return (end._time - self._time) * 1000

    wait = synchronize = _answer(None)
    query = _answer(True)


class _Stream(_Scope):
    cuda_stream = 0
    device = torch.device("cuda", 0)
    wait_event = wait_stream = synchronize = _answer(None)
    query = _answer(True)

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event


_COMMON = {
    "is_available": _answer(True),
    "device_count": _answer(1),
    "current_stream": _answer(_Stream()),
    **dict.fromkeys(["synchronize", "set_stream"], _answer(None)),
}
_MEMORY = dict.fromkeys(
    ["empty_cache", "reset_peak_memory_stats", "reset_max_memory_allocated"], _answer(None)
)


def _cuda(card: Callable[[], Card]) -> dict[str, Any]:
    generator = torch.default_generator  # which also draws what is asked of the card
    idle = ["init", "set_device", "ipc_collect"]
    return {
        "get_device_properties": lambda device=None: _properties(card()),
        "get_device_name": lambda device=None: _properties(card()).name,
        "get_device_capability": lambda device=None: divmod(card().sm, 10),
        "mem_get_info": lambda device=None: (_properties(card()).total_memory,) * 2,
        "is_bf16_supported": lambda including_emulation=True: (
            including_emulation or card().sm >= 80
        ),
        "is_tf32_supported": lambda: card().sm >= 80,
        "get_arch_list": lambda: [f"sm_{card().sm}"],
        "is_initialized": _answer(True),
        "initial_seed": generator.initial_seed,
        "current_device": _answer(0),
        "is_current_stream_capturing": _answer(False),
        "default_stream": _COMMON["current_stream"],
        "get_rng_state": lambda device=None: generator.get_state(),
        "set_rng_state": lambda new_state, device=None: generator.set_state(new_state),
        **dict.fromkeys(["manual_seed", "manual_seed_all"], generator.manual_seed),
        **dict.fromkeys(["device", "device_of", "_DeviceGuard", "stream"], _Scope),
        **dict.fromkeys(idle, _answer(None)),
        "Stream": _Stream,
        "Event": _Event,
    }


def _properties(card: Card) -> SimpleNamespace:
    return SimpleNamespace(
        name=(name := f"NVIDIA {card.name} (emulated)"),
        gcnArchName=name,
        uuid=uuid.UUID(int=0),
        major=card.sm // 10,
        minor=card.sm % 10,
        total_memory=card.gibibytes * 2**30,
        multi_processor_count=card.multiprocessors,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=card.threads,
        regs_per_multiprocessor=2**16,
        shared_memory_per_block=48 * 2**10,
        shared_memory_per_block_optin=card.shared_bytes_of_a_block,
        shared_memory_per_multiprocessor=card.shared_kibibytes * 2**10,
        L2_cache_size=card.l2_mebibytes * 2**20,
        warp_size=32,
        is_integrated=0,
        is_multi_gpu_board=0,
    )


def _cpu_for_cuda(device: Any) -> Any:
    return "cpu" if tensors.names_cuda(device) else device


def _as_cuda(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    """Torch suspends a mode for the whole of a call that it handles, and `backward` is one."""

    def run(*args: Any, **kwargs: Any) -> Any:
        with tensors.as_cuda():
            return run_backward(*args, **kwargs)

    return run


def _on_the_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(_cpu_for_cuda(next(iter([*args, *kwargs.values()]), "cuda")))

    return call


def _autocast_on_the_cpu(initialise: Callable[..., None]) -> Callable[..., None]:
    def call(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda" and dtype is None:  # the CPU's default is bfloat16
            dtype = (
                torch.get_autocast_dtype("cpu")
                if torch.is_autocast_enabled("cpu")
                else torch.float16
            )
        initialise(self, _cpu_for_cuda(device_type), dtype, *args, **kwargs)

    return call


def _scaler_on_the_cpu(initialise: Callable[..., None]) -> Callable[..., None]:
    return lambda self, device="cuda", *args, **kwargs: initialise(self, "cpu", *args, **kwargs)


def _restore_on_the_cpu(restore: Callable[..., Any]) -> Callable[..., Any]:
    return lambda storage, location: restore(storage, _cpu_for_cuda(location))


def _cast_on_the_cpu(cast: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, device_type, dtype: cast(value, _cpu_for_cuda(device_type), dtype)


class _MakesCpuGenerators(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(_cpu_for_cuda(device))

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class _Generator(metaclass=_MakesCpuGenerators):
    pass
