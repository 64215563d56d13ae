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
CALLERS = {
    "barriers.cu": ("softmax_with_barrier", [(2, 2100)]),
    "common.cuh": ("var_two_pass", [(2, 2100)]),
    "float8.cu": ("by_wgmma", [(64, 96), (96, 8)]),
    "masks.cu": ("logcumsumexp_parallel_guarded", [(2, 2100)]),
}
BARRIERS = [
    (path.name, found.start())
    for path in sorted(bundled.kernels_dir().glob("*.cu*"))
    for found in BARRIER.finditer(path.read_text())
]


def races_in(file):
    observer, random, (name, shapes) = ptx.Races(), np.random.default_rng(0), CALLERS[file]
    with context.using(observers=[observer]):
        variants.named(name)(*(random.random(shape, np.float32) for shape in shapes))
    return observer.findings


@pytest.mark.parametrize("file", CALLERS)
def test_the_kernel_as_it_stands_raises_no_alarm(file):
    assert races_in(file) == []


@pytest.mark.parametrize("file, at", BARRIERS)
def test_a_barrier_that_is_taken_out_is_missed(tmp_path, monkeypatch, file, at):
    path = shutil.copytree(bundled.kernels_dir(), tmp_path / "kernels") / file
    text = path.read_text()
    path.write_text(text[:at] + BARRIER.sub("", text[at:], count=1))
    monkeypatch.setenv("LABKIT_KERNELS", str(path.parent))
    race, *_ = races_in(file)
    assert re.search(r"A (__syncthreads\(\)|wait) is likely missing", race.message)
    assert race.site.path.endswith(file)
