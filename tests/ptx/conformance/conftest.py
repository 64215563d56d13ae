import zlib

import pytest

from labkit.devices.choice import gpu_capability
from labkit.ptx.codegen import kernel


@pytest.fixture(autouse=True)
def optimise(request, monkeypatch):
    """Chooses between optimised code and drafts, for the kernels that a test has yet to run.

    Few run for long enough to be optimised by themselves. So half of the tests start with it on.
    """
    drafted = kernel._DRAFTED

    def choose(is_on):
        monkeypatch.setattr(kernel, "_DRAFTED", () if is_on else drafted)

    choose(zlib.crc32(request.node.name.encode()) % 2)
    return choose


@pytest.fixture
def needs_sm(device):
    """Skips a test on a card that is too old for it. The CPU runs every architecture."""

    def check(sm):
        if device == "gpu" and int(gpu_capability()) < sm:
            pytest.skip(f"needs sm_{sm}")

    return check
