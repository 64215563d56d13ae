"""Take each barrier out of the kernels that come with labkit."""

import re
import shutil

import numpy as np
import pytest

from labkit import bundled, ptx
from labkit.course import variants
from labkit.devices import context

BARRIER = re.compile(r"__sync(threads|warp)\(\);")
# For each file with barriers, a kernel that passes through them all, and more than once.
CALLERS = {"common.cuh": "var_two_pass", "masks.cu": "logcumsumexp_parallel_guarded"}
BARRIERS = [
    (path.name, found.start())
    for path in sorted(bundled.kernels_dir().glob("*.cu*"))
    if path.name in CALLERS
    for found in BARRIER.finditer(path.read_text())
]


def races_in(name):
    observer, x = ptx.Races(), np.random.default_rng(0).random((2, 2100), np.float32)
    with context.using(observers=[observer]):
        variants.named(name)(x)
    return observer.findings


@pytest.mark.parametrize("name", CALLERS.values())
def test_the_kernel_as_it_stands_raises_no_alarm(name):
    assert races_in(name) == []


@pytest.mark.parametrize("file, at", BARRIERS)
def test_a_barrier_that_is_taken_out_is_missed(tmp_path, monkeypatch, file, at):
    path = shutil.copytree(bundled.kernels_dir(), tmp_path / "kernels") / file
    text = path.read_text()
    path.write_text(text[:at] + BARRIER.sub("", text[at:], count=1))
    monkeypatch.setenv("LABKIT_KERNELS", str(path.parent))
    race, *_ = races_in(CALLERS[file])
    assert "A __syncthreads() is likely missing" in race.message
    assert race.site.path.endswith(file)
