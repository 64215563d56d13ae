"""CPU tensors that answer to "cuda".

Only the user's code is told so. PyTorch's own would go on to call CUDA, and labkit's says where
things really run.
"""

import ctypes
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, overrides

from labkit import arrays
from labkit.devices import context
from labkit.devices.buffers import poison
from labkit.frontends.triton import precision

_CARD, _HOST = "card", "host"
_DEVICE = torch.device("cuda", 0)
_ANSWERS = {
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.device.__get__: _DEVICE,
    Tensor.get_device: 0,
}
_EMPTY = {
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    Tensor.new_empty,
    Tensor.new_empty_strided,
}
_BLANK = _EMPTY | {torch.zeros, torch.zeros_like, Tensor.new_zeros}
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
_ONLY_NAME_A_DEVICE = {torch.device, torch._C._nn._parse_to}

# By storage, which views share. A move between card and host is a copy, and code relies on that.
# A tensor that never moved has no place, and passes for one on the card.
_places: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_poisoned: weakref.WeakSet[Any] = weakref.WeakSet()
_addressed: weakref.WeakSet[Any] = weakref.WeakSet()  # whose data_ptr() was taken


def as_cuda() -> AbstractContextManager[Any]:
    """Pretend in this thread."""
    is_on = any(isinstance(mode, _AsCuda) for mode in overrides._get_current_function_mode_stack())
    return nullcontext() if is_on else _AsCuda()


def is_users(frame: FrameType) -> bool:
    """Whether the code that is running in `frame` is to be told of a card."""
    while frame.f_code.co_name == "__torch_function__" and frame.f_back:  # another mode
        frame = frame.f_back
    return not f"{frame.f_globals.get('__name__')}.".startswith(("torch.", "labkit."))


def names_cuda(device: object) -> bool:
    if isinstance(device, torch.device):
        return device.type == "cuda"
    return device.startswith("cuda") if isinstance(device, str) else type(device) is int


def is_unwritten(value: object) -> bool:
    """Whether it is a tensor that `torch.empty` made, and nothing has written since."""
    if not isinstance(value, Tensor) or _storage(value) not in _poisoned:
        return False
    array: Any = arrays.view(value)
    return bool((array[..., None].view(np.uint8) == _poison_of(value)).all())


def holding(addresses: np.ndarray) -> list[np.ndarray]:
    """The bytes of each storage that one of the addresses points into."""
    found: list[Any] = []
    for storage in list(_addressed) if addresses.size else ():
        start = storage.data_ptr()
        if ((start <= addresses) & (addresses < start + storage.nbytes())).any():
            whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            found.append(arrays.view(whole))
    return found


class _AsCuda(overrides.TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _ANSWERS:
            is_told = args[0].is_cpu and _place(args[0]) != _HOST and is_users(sys._getframe(1))
            return _ANSWERS[function] if is_told else function(*args, **kwargs)
        if function in _ONLY_NAME_A_DEVICE:
            return function(*args, **kwargs)
        if function in _SPECIAL and args[0].is_cpu:
            return _SPECIAL[function](is_users(sys._getframe(1)), *args, **kwargs)

        place = None
        if names_cuda(kwargs.get("device")):
            place, kwargs = _CARD, kwargs | {"device": "cpu"}
        if kwargs.get("pin_memory"):
            kwargs = kwargs | {"pin_memory": False}
        if function in _BLANK and "out" not in kwargs and is_users(sys._getframe(1)):
            result = _blank(function, args, kwargs)
        elif function in precision.FUNCTIONS and _is_for_a_card(sys._getframe(1)):
            result = precision.as_on_a_card(function, args, kwargs)
        elif isinstance(function, _OPERATORS) and _is_written_in_python(function):
            with self, _cuda_kernel_on_the_cpu(function):
                result = overrides.redispatch_function(function, types, args, kwargs)
        else:
            result = function(*args, **kwargs)
        if isinstance(result, (Tensor, tuple, list)):
            _inherit_place(result, args, place, is_placed=kwargs.get("device") is not None)
        return result


def _to(is_users: bool, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    target = kwargs.get("device", args[0] if args else None)
    origin = _place(tensor)
    if isinstance(target, Tensor):
        place = _place(target) or origin
    elif names_cuda(target):
        # x.to(y.device) leaves a tensor alone that has said, as y did, that it is on the card.
        place = origin if target is _DEVICE and origin is None else _CARD
        args, kwargs = (
            (args, kwargs | {"device": "cpu"})
            if "device" in kwargs
            else (("cpu", *args[1:]), kwargs)
        )
    else:
        place = _HOST if is_users and str(target) == "cpu" else origin
    result = tensor.to(*args, **kwargs)
    if result is tensor and place != origin:
        result = tensor.clone()
    if place and (storage := _storage(result)) is not None:
        _places[storage] = place
    return result


def _cuda(
    is_users: bool, tensor: Tensor, device: object = None, *args: Any, **kwargs: Any
) -> Tensor:
    return _to(is_users, tensor, "cuda", None, *args, **kwargs)


def _data_ptr(is_users: bool, tensor: Tensor) -> int:
    if is_users and (storage := _storage(tensor)) is not None:
        _addressed.add(storage)
    return tensor.data_ptr()


_SPECIAL: dict[Any, Callable[..., Any]] = {
    Tensor.to: _to,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda is_users, tensor, **kwargs: _to(is_users, tensor, "cpu", **kwargs),
    Tensor.data_ptr: _data_ptr,
    Tensor.pin_memory: lambda _, tensor, *args, **kwargs: tensor,
    Tensor.record_stream: lambda *args, **kwargs: None,
}


def _inherit_place(result: Any, args: Any, place: str | None, is_placed: bool) -> None:
    inputs = list(_storages(args))
    if not is_placed:
        places = {_places.get(storage) for storage in inputs}
        place = _CARD if _CARD in places else _HOST if places == {_HOST} else None
    for storage in _storages([result]):
        if place and storage not in inputs:
            _places.setdefault(storage, place)


def _storages(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Tensor):
            if (storage := _storage(value)) is not None:
                yield storage
        elif isinstance(value, (tuple, list)) and value and isinstance(value[0], Tensor):
            yield from _storages(value)


def _storage(tensor: Tensor) -> Any:
    with suppress(RuntimeError):  # a sparse or a batched tensor has none
        return tensor.untyped_storage()


def _place(tensor: Tensor) -> str | None:
    storage = _storage(tensor)
    return None if storage is None else _places.get(storage)


def _blank(make: Callable[..., Tensor], args: Any, kwargs: dict[str, Any]) -> Tensor:
    """An empty tensor is poisoned, for used memory may hold the previous call's right answer."""
    if context.current().sample:  # it is huge, and none of it will be written
        plan = make(*args, **kwargs | {"device": "meta"})
        memory = arrays.untouched(plan.untyped_storage().nbytes(), np.uint8, "torch")
        return memory.view(plan.dtype).as_strided(plan.shape, plan.stride())
    tensor = make(*args, **kwargs)
    storage = _storage(tensor) if make in _EMPTY and type(tensor) is Tensor else None
    if storage is not None and tensor.is_cpu:
        ctypes.memset(storage.data_ptr(), _poison_of(tensor), storage.nbytes())
        _poisoned.add(storage)
    return tensor


def _is_for_a_card(frame: FrameType) -> bool:
    """Whether the user asked for a card, and makes this call. A study wants PyTorch as it is."""
    while f"{frame.f_globals.get('__name__')}.".startswith("torch.") and frame.f_back:
        frame = frame.f_back
    return context.current().arch is not None and is_users(frame)


def _poison_of(tensor: Tensor) -> int:
    return poison(tensor.is_floating_point() or tensor.is_complex())


def _is_written_in_python(operator: Any) -> bool:
    """As one from torch.library.custom_op is, whose body is the user's code again."""
    name = str(operator).removesuffix(".default").replace(".", "/", 1)
    is_own = name.startswith(("aten/", "prims/")) or not hasattr(overrides, "redispatch_function")
    return not is_own and any(key.startswith(f"{name}/") for key in torch.library._impls)


@contextmanager
def _cuda_kernel_on_the_cpu(operator: Any) -> Iterator[None]:
    """Lend an operator that is registered for CUDA alone its kernel for CPU tensors."""
    namespace, name = str(operator).removesuffix(".default").split(".", 1)
    has_cuda, has_cpu = (
        f"{namespace}/{name}/{key}" in torch.library._impls for key in ("CUDA", "CPU")
    )
    with torch.library._scoped_library(namespace, "FRAGMENT") as library:
        if has_cuda and not has_cpu:
            kernel = torch.library.get_kernel(f"{namespace}::{name}", "CUDA")
            library.impl(name, kernel.call_boxed, "CPU", with_keyset=True)
        yield
