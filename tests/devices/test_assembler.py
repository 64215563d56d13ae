"""A card is handed a cubin wherever one can be built, and else PTX that its driver takes."""

import re

import pytest

import labkit as lk
from labkit.devices import assembler

SOURCE = "__global__ void k(float* x) { *x = __CUDA_ARCH__; }"
ELF = b"\x7fELF"


def newer(ptx):
    return re.sub(r"\.version \S+", ".version 9.4", ptx)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: lk.Kernel(SOURCE, arch="sm_90"), id="for this card"),
        pytest.param(lambda: lk.Kernel(SOURCE, arch="sm_80"), id="for an older card"),
        pytest.param(lambda: lk.Kernel(lk.Kernel(SOURCE, arch="H100").ptx), id="sm_90a PTX"),
        pytest.param(lambda: lk.Kernel(newer(lk.Kernel(SOURCE, arch=80).ptx)), id="newer PTX"),
    ],
)
def test_the_card_gets_a_cubin(make):
    pytest.importorskip("triton", reason="needs Triton's ptxas")
    image, symbol = make()._image("90", 13000)
    assert image.startswith(ELF) and symbol.encode() in image


@pytest.mark.parametrize("driver, version", [(13000, "9.0"), (13020, "9.2"), (14010, "9.4")])
def test_without_ptxas_the_ptx_is_no_newer_than_the_driver(monkeypatch, driver, version):
    monkeypatch.setattr(assembler, "_assemblers", list)
    kernel = lk.Kernel(newer(lk.Kernel(SOURCE, arch="sm_80").ptx))
    image, _ = kernel._image("90", driver)
    assert image == kernel.ptx.replace(".version 9.4", f".version {version}").encode() + b"\0"
    with pytest.raises(lk.CompileError, match="needs ptxas"):
        kernel.cubin()
