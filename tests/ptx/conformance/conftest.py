import pytest

from labkit.devices.choice import gpu_capability


@pytest.fixture
def needs_sm(device):
    """Skips a test on a card that is too old for it. The CPU runs every architecture."""

    def check(sm):
        if device == "gpu" and int(gpu_capability()) < sm:
            pytest.skip(f"needs sm_{sm}")

    return check
