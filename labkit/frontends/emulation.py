"""Run code that was written for a GPU, as it stands, on the CPU."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.util import find_spec

from labkit.devices import cards, context
from labkit.devices.cards import Card
from labkit.errors import Unsupported

DEFAULT_CARD = "H100"
_OLDEST_TRITON = (3, 5)

# Triton's driver and torch.cuda belong to the process, so all open blocks share one change to each.
_lock = threading.RLock()
_installed: dict[object, tuple[ExitStack, int]] = {}  # with the number of blocks that use it
_open_cards: list[Card] = []


@contextmanager
def emulate(card: str = DEFAULT_CARD) -> Iterator[Card]:
    """Inside the block, kernels are compiled for `card` and run on the CPU.

    `card` is a name such as "A100" or "H100", or an architecture such as "sm_80". Triton launches
    take CPU tensors, which answer to "cuda". The card is also the default `arch` of a `Kernel`.
    """
    chosen = cards.named(card)
    with ExitStack() as stack:
        stack.enter_context(context.using("cpu", arch=chosen.name))
        _open_cards.append(chosen)
        stack.callback(_close, chosen)
        if find_spec("torch"):
            from labkit.frontends.triton import torch_cuda

            _pretend_cuda(stack)
            stack.enter_context(_shared(torch_cuda.uncompiled))
        if find_spec("triton"):
            _drive_triton(stack)
        yield chosen


@contextmanager
def if_needed(device: str | None = None) -> Iterator[None]:
    """Let a study call a Triton wrapper where launches are to run on the CPU.

    A process that has defined no Triton kernel is left as it is.
    """
    with ExitStack() as stack:
        on_cpu = context.current().observers or context.resolve(device) == "cpu"
        if on_cpu and "triton" in sys.modules and _can_drive_triton():
            from labkit.frontends.triton import driver

            if not driver.is_interpreting():
                # Real CUDA tensors need no pretence: a launch copies them to the host and back.
                torch = sys.modules.get("torch")
                is_wanted = _open_cards or (torch and not torch.cuda.is_available())
                if torch and is_wanted and driver.has_user_kernels():
                    _pretend_cuda(stack)
                _drive_triton(stack)
        yield


def _card() -> Card:
    """A thread that the user started inside a block has no launch context of its own."""
    if name := context.current().arch:
        return cards.named(name)
    return _open_cards[-1] if _open_cards else cards.named(DEFAULT_CARD)


def _close(card: Card) -> None:
    with _lock:
        del _open_cards[len(_open_cards) - 1 - _open_cards[::-1].index(card)]


def _pretend_cuda(stack: ExitStack) -> None:
    from labkit.frontends.triton import tensors, torch_cuda

    stack.enter_context(_shared(torch_cuda.installed))
    stack.enter_context(tensors.as_cuda())


def _can_drive_triton() -> bool:
    import triton

    return tuple(map(int, triton.__version__.split(".")[:2])) >= _OLDEST_TRITON


def _drive_triton(stack: ExitStack) -> None:
    if not _can_drive_triton():
        raise Unsupported("The installed Triton is too old. Run: pip install 'triton>=3.5'")
    from labkit.frontends.triton import driver

    stack.enter_context(_shared(driver.installed))


@contextmanager
def _shared(change: Callable[[Callable[[], Card]], AbstractContextManager[None]]) -> Iterator[None]:
    """The first block to open makes the change, and the last to close undoes it."""
    with _lock:
        undo, users = _installed.get(change) or (ExitStack(), 0)
        if not users:
            undo.enter_context(change(_card))
        _installed[change] = undo, users + 1
    try:
        yield
    finally:
        with _lock:
            undo, users = _installed.pop(change)
            if users > 1:
                _installed[change] = undo, users - 1
            else:
                undo.close()
