"""Every refusal that labkit makes is one of these."""


class LabkitError(Exception):
    """labkit cannot do what was asked. The message names the cause and the remedy."""


class ArgumentError(LabkitError):
    """An argument has the wrong type, shape or value."""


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


class KernelFault(LabkitError):
    """A running kernel made a bad access, trapped, or waited at a barrier that cannot complete."""


class Unsupported(LabkitError):
    """The library runs here, but not this op, dtype or parameter. The message is the reason."""
