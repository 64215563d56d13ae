"""Where a torch op belongs: the user's line and the module, and in backward those of forward."""

import linecache
import sys
import sysconfig
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.modules import module as modules

from labkit.ptx import Site

_NOT_THE_USERS = ("torch", "labkit", "triton")
_NODES_REMEMBERED = 2**18  # of the autograd graphs that await their backward


class Place(NamedTuple):
    module: str
    path: str
    line: int
    backward: bool = False

    @property
    def where(self) -> str:
        return f"{self.module} (backward)".strip() if self.backward else self.module

    def site(self, instruction: str = "") -> Site:
        source = linecache.getline(self.path, self.line).strip()
        text = "".join(linecache.getlines(self.path))
        return Site(self.path, self.line, source, instruction, text)


_place = lru_cache(maxsize=2**16)(Place)  # so that a graph's many nodes share a few objects


class Places:
    """`entered` and `left` hear of each call of a model: a module that is part of no other."""

    def __init__(self, entered: Callable[[Any], None], left: Callable[[Any], None]) -> None:
        self._entered, self._left = entered, left
        self._paths: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._open: list[str] = []
        self._thread = threading.get_ident()
        # By the number of an autograd node, which torch counts up.
        self._forward = np.full(_NODES_REMEMBERED, None)
        self._next_node, self._latest = torch.autograd._get_sequence_nr(), Place("", "", 0)

    @contextmanager
    def following_modules(self) -> Iterator[None]:
        with (
            modules.register_module_forward_pre_hook(self._enter),
            modules.register_module_forward_hook(self._leave, always_call=True),
        ):
            yield

    def here(self) -> Place:
        node = torch._C._current_autograd_node()
        # With a module open, a checkpoint is running its forward again.
        is_backward = node is not None and not self._open
        age = self._next_node - node._sequence_nr() if is_backward else 0
        forward = self._forward[node._sequence_nr() % _NODES_REMEMBERED] if age > 0 else None
        if forward and age <= _NODES_REMEMBERED:
            place = _place(*forward[:3], True)
        else:
            place = _place(self._open[-1] if self._open else "", *_users_line(), is_backward)
        if threading.get_ident() == self._thread:
            self._note_new_nodes(place)
        return place

    def _note_new_nodes(self, place: Place) -> None:
        """An op's node is made just before it runs. Any others were made just after the last."""
        count = torch.autograd._get_sequence_nr()
        for number in range(self._next_node, count):
            is_own = number == count - 1
            self._forward[number % _NODES_REMEMBERED] = place if is_own else self._latest
        self._next_node, self._latest = count, place

    def _is_traced(self) -> bool:
        """The hooks are the whole process's, and CUDA's backward has threads of its own."""
        in_backward = torch._C._current_autograd_node() is not None
        return threading.get_ident() == self._thread or (
            in_backward and torch._C._len_torch_dispatch_stack() > 0
        )

    def _enter(self, module: Any, _: Any) -> None:
        if not self._is_traced():
            return
        if not self._open and (module in self._models or module not in self._paths):
            self._name_parts(_owner_of(module))
        self._open.append(
            self._paths.get(module) or ".".join([*self._open[-1:], type(module).__name__])
        )
        if len(self._open) == 1:
            self._entered(module)

    def _leave(self, module: Any, _: Any, output: Any) -> None:
        if self._is_traced() and self._open:
            self._open.pop()
            if not self._open and module in self._models:
                self._left(output)

    def _name_parts(self, model: Any) -> None:
        for path, part in model.named_modules():
            self._paths[part] = path or type(model).__name__
            self._models.discard(part)
        self._models.add(model)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back


def _users_line() -> tuple[str, int]:
    for frame in _frames():
        if _is_users(frame.f_globals.get("__name__"), frame.f_code.co_filename):
            return frame.f_code.co_filename, frame.f_lineno
    return "", 0


@lru_cache(maxsize=2**12)
def _is_users(module: str | None, path: str) -> bool:
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:  # The user's own file may be called code.py.
        return not path.startswith((sysconfig.get_path("stdlib"), "<"))
    return package not in _NOT_THE_USERS


def _owner_of(module: Any) -> Any:
    """A model's `forward` or `training_step` may have been called directly, past the hooks."""
    methods = (frame for frame in _frames() if frame.f_code.co_varnames[:1] == ("self",))
    selves = [frame.f_locals.get("self") for frame in methods]
    models = (one for one in reversed(selves) if isinstance(one, torch.nn.Module))
    return next((one for one in models if any(part is module for part in one.modules())), module)
