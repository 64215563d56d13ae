"""What every test shares: the `device` fixture, the `gpu` marker and a private kernel cache."""

import os

import pytest

from labkit.devices import choice as devices


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and is skipped where there is none")
    if "LABKIT_CACHE" not in os.environ and getattr(config, "cache", None):
        os.environ["LABKIT_CACHE"] = str(config.cache.mkdir("labkit"))


def pytest_collection_modifyitems(items):
    if reason := devices.why_no_gpu():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {reason}"))


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Run the test on each device. It is also the default device inside the test."""
    with devices.using(request.param):
        yield request.param
