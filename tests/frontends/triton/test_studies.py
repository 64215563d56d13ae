"""The studies take a Triton wrapper as it is, and name lines of its file."""

from pathlib import Path

import pytest
import torch

import labkit as lk
from labkit import ptx
from labkit.devices import context

from . import kernels

pytestmark = pytest.mark.xdist_group("triton")


def line_of(code):
    lines = Path(kernels.__file__).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if code in line)


def test_sweep_takes_a_wrapper():
    result = lk.sweep(lambda x: x + x, lambda x: kernels.add(x, x), "float16", device="cpu")
    assert result.ran_on == "cpu" and result.max_ulp <= 0.5


def test_trace_names_the_line():
    with lk.trace() as trace:
        kernels.softmax(torch.tensor([[100.0, 0.0]], device="cuda"), shift=False)
    first = trace.events.iloc[0]
    assert (first["event"], first["line"]) == ("inf_born", line_of("tl.exp("))


def test_a_race_between_programs_is_found_on_its_own_line():
    with lk.emulate("H100"), context.using(observers=[races := ptx.Races()]):
        kernels.count_kernel[(2,)](torch.zeros(1))
    assert {finding.site.line for finding in races.findings} == {line_of("tl.load(count) + 1")}
