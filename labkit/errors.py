"""Every refusal that labkit makes is one of these."""

import linecache
import traceback


class LabkitError(Exception):
    """labkit cannot do what was asked. The message names the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the user's own lines and the message, without labkit's frames."""
        lines = [
            f"Line {number}: {linecache.getline(frame.f_code.co_filename, number).strip()}"
            for frame, number in traceback.walk_tb(self.__traceback__)
            if frame.f_globals.get("__name__") == "__main__"
            and "run_cell_magic" not in frame.f_code.co_names
        ]
        return [*lines, f"{type(self).__name__}: {self}", *getattr(self, "__notes__", ())]


class ArgumentError(LabkitError):
    """An argument has the wrong type, shape or value."""


class OutOfRange(ArgumentError):
    """A kernel's integer parameter cannot hold the number that it is given."""


class CompileError(LabkitError):
    """NVRTC rejected the source."""


class DeviceUnavailable(LabkitError):
    """A GPU was asked for, and there is none."""


class InvalidPtx(LabkitError):
    """The text is not well-formed PTX."""


class UnsupportedInstruction(LabkitError):
    """The PTX needs an instruction or a modifier that the CPU executor does not run."""


class LimitExceeded(LabkitError):
    """The input is past one of the stated limits."""


class ExecutorLimit(LimitExceeded):
    """The limit is the CPU executor's own, and a GPU would run the kernel."""


class KernelFault(LabkitError):
    """A running kernel made a bad access, trapped, or waited at a barrier that cannot complete."""


class EndlessKernel(KernelFault):
    """A loop of the kernel does not end."""


class IndexOverflow(KernelFault):
    """32-bit index arithmetic wrapped."""


class Unsupported(LabkitError):
    """The library runs here, but not this op, dtype or parameter. The message is the reason."""
