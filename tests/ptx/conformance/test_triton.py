"""Real Triton kernels, compiled without a GPU and run from their .ptx files."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import labkit as lk

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.xdist_group("triton")

WARPS, ROWS, COLUMNS = 4, 5, 300
DTYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
REFERENCES = {
    "softmax": lambda x: special.softmax(x, axis=1),
    "layer_norm": lambda x: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5),
    "cumsum": lambda x: x.cumsum(axis=1),
    "argmax": lambda x: x.argmax(axis=1),
    "column_sums": lambda x: x.sum(axis=0),
}


def compile_to_ptx(name, element, sm):
    from triton.backends.compiler import GPUTarget

    from .kernels import triton_kernels

    signature = {"x": f"*{element}", "out": f"*{element}", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(getattr(triton_kernels, name), signature, {"BLOCK": 512})
    options = {"num_warps": WARPS}
    return triton.compile(source, GPUTarget("cuda", sm, 32), options).asm["ptx"]


@pytest.mark.parametrize(
    "name, element, sm",
    [
        ("softmax", "fp32", 90),
        ("softmax", "fp16", 80),
        ("layer_norm", "bf16", 100),
        ("cumsum", "fp32", 80),
        ("argmax", "fp32", 90),
        ("column_sums", "fp32", 90),
    ],
)
def test_triton_kernel(device, needs_sm, tmp_path, monkeypatch, name, element, sm):
    needs_sm(sm)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    path = tmp_path / f"{name}.ptx"
    path.write_text(compile_to_ptx(name, element, sm))
    x = np.random.default_rng(0).normal(size=(ROWS, COLUMNS)).astype(DTYPES[element])
    want = REFERENCES[name](x.astype(np.float64))
    got = np.zeros(want.shape, x.dtype)
    lk.Kernel(path, name).launch(ROWS, 32 * WARPS, (x, got, COLUMNS), shared=4096)
    tolerance = max(float(ml_dtypes.finfo(x.dtype).eps), 1e-5)
    np.testing.assert_allclose(got.astype(np.float64), want, tolerance, atol=1e-5)
