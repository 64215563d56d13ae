"""What every test shares: the `device` fixture, the `gpu` marker and a private kernel cache."""

import os
import re
from pathlib import Path

import pytest

import gpu_check
from labkit.devices import context
from labkit.devices.choice import why_no_gpu


def pytest_addoption(parser):
    add = parser.getgroup("gpu-check", "what `make gpu-check` passes").addoption
    add("--steps", default="", help="only these steps, with commas between")
    add("--match", default="", help="only the tests whose parameters, or names, match this")
    add("--out", type=Path, help="where the steps write. Without it they do not run")
    add("--rehearse", action="store_true", help="put the CPU executor in the GPU's place")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and is skipped where there is none")
    if "LABKIT_CACHE" not in os.environ and getattr(config, "cache", None):
        os.environ["LABKIT_CACHE"] = str(config.cache.mkdir("labkit"))


def is_chosen(item, options):
    step = gpu_check.step_of(item.nodeid)
    if options.steps and step not in options.steps.split(","):
        return False
    if step != "tests" and options.out is None:
        return False
    name = item.callspec.id if step != "tests" and hasattr(item, "callspec") else item.name
    return step in gpu_check.WRITERS or re.search(options.match, name)


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if is_chosen(item, config.option)]
    if reason := why_no_gpu():
        for item in items:
            # A step of the check fails without its GPU, unless it is being rehearsed.
            if item.get_closest_marker("gpu") and gpu_check.step_of(item.nodeid) == "tests":
                item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {reason}"))


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    """A fault leaves CUDA unusable in its process, so a worker makes way for a fresh one."""
    if item.get_closest_marker("gpu") and hasattr(item.config, "workerinput") and not why_no_gpu():
        import cupy

        try:
            cupy.cuda.runtime.deviceSynchronize()
        except RuntimeError:
            os._exit(1)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Run the test on each device. It is also the default device inside the test."""
    with context.using(request.param):
        yield request.param
