import ml_dtypes
import numpy as np
import pytest

import labkit as lk
from labkit import arrays, vendors

DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, ml_dtypes.float8_e4m3fn, np.int64]
LAYOUTS = {
    "contiguous": lambda x: x,
    "every third": lambda x: x[1::3],
    "reversed": lambda x: x[::-2],
    "transposed": lambda x: x.reshape(6, 10).T,
    "broadcast": lambda x: np.broadcast_to(x[:4], (3, 4)),
    "scalar": lambda x: x[5:6].reshape(()),
    "empty": lambda x: x[:0],
}


@pytest.fixture(params=["numpy", "torch", "jax", "torch-cuda", "cupy"])
def container(request):
    if reason := vendors.get(request.param).unavailable():
        pytest.skip(reason)
    return request.param


def random_bits(dtype):
    return np.random.default_rng(0).integers(0, 256, 60 * np.dtype(dtype).itemsize, np.uint8)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_round_trip_keeps_every_bit_in_every_layout(container, dtype):
    if container == "cupy" and dtype is ml_dtypes.float8_e4m3fn:
        pytest.skip("CuPy has no float8")
    for layout in LAYOUTS.values():
        x = layout(random_bits(dtype).view(dtype))
        moved = arrays.from_numpy(x, container)
        back = arrays.to_numpy(moved)
        assert arrays.container_of(moved) == container
        assert (back.dtype, back.shape, back.tobytes()) == (x.dtype, x.shape, x.tobytes())
        assert not np.shares_memory(back, x)


def test_a_copy_keeps_its_strides_and_what_lies_between_its_elements():
    copy = arrays.from_numpy(np.arange(9.0)[::4], "numpy")
    assert copy.strides == (32,)
    assert np.lib.stride_tricks.as_strided(copy, (3,), (8,)).tolist() == [0, 1, 2]


def test_a_tensor_stays_strided():
    pytest.importorskip("torch")
    assert arrays.from_numpy(np.arange(9.0)[::4], "torch").stride() == (4,)


def test_a_tensor_that_needs_a_gradient_converts():
    torch = pytest.importorskip("torch")
    assert arrays.to_numpy(torch.ones(2, requires_grad=True) * 2).tolist() == [2, 2]


def test_an_unknown_container_is_refused():
    with pytest.raises(lk.ArgumentError, match="numpy, torch"):
        arrays.from_numpy(np.ones(1), "tensorflow")
