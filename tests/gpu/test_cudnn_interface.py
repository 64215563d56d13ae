"""cuDNN as far as it goes with no driver: the real library, against its own headers."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_size_t, c_void_p

import ml_dtypes
import numpy as np
import pytest

from labkit import ops, vendors
from labkit.devices.choice import why_no_gpu
from labkit.vendors import cudnn
from labkit.vendors.cudnn import library

from . import headers

PLAIN_TYPES = {
    "void": None,
    "void*": c_void_p,
    "char*": c_char_p,
    "int": c_int,
    "double": c_double,
    "size_t": c_size_t,
}
DTYPES = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]


@pytest.fixture(scope="module")
def header():
    return headers.text_of("cudnn", "cudnn_graph.h", "cudnn_ops.h", "cudnn_version.h")


def ctype_of(c_type):
    if c_type in PLAIN_TYPES:
        return PLAIN_TYPES[c_type]
    if c_type.endswith("*"):
        return POINTER(ctype_of(c_type[:-1]))
    is_opaque = c_type.endswith(("Handle_t", "Descriptor_t", "Stream_t"))
    return c_void_p if is_opaque else c_int  # an enum


@pytest.mark.parametrize("name", library.PROTOTYPES)
def test_a_function_resolves_and_has_the_headers_prototype(header, name):
    result, parameters = headers.prototype(header, f"cudnn{name}")
    function = getattr(library.load(), f"cudnn{name}")
    assert function.restype is ctype_of(result)
    assert list(function.argtypes) == [ctype_of(c_type) for c_type, _ in parameters]


def test_the_constants_are_the_headers(header):
    declared = {name: headers.constant(header, f"CUDNN_{name}") for name in library.CONSTANTS}
    assert declared == library.CONSTANTS


def test_the_version_is_the_headers(header):
    parts = [header.split(f"#define CUDNN_{part} ")[1] for part in ("MAJOR", "MINOR", "PATCHLEVEL")]
    assert vendors.get("cudnn").version() == ".".join(part.split()[0] for part in parts)


@pytest.mark.parametrize(
    "op, choice", [("relu", ["activationDesc"]), ("softmax", ["algo", "mode"])]
)
def test_the_arguments_come_in_the_headers_order(header, op, choice):
    layer = vendors.get("cudnn").layer(ops.get(op))
    calls = {
        layer.forward: (["x"], "y"),
        layer.backward: (layer.backward_inputs("y", "dy", "x"), "dx"),
    }
    for function, (inputs, output) in calls.items():
        names = [name for _, name in headers.prototype(header, f"cudnn{function}")[1]]
        assert names[: 1 + len(choice)] == ["handle", *choice]
        rest = ["Desc" if name.endswith("Desc") else name for name in names[1 + len(choice) :]]
        assert cudnn.operands("Desc", "alpha", inputs, "beta", output) == rest


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_softmax_descriptor_has_the_axis_as_its_channels(header, dtype, axis):
    x = np.zeros((2, 3, 5), dtype)
    layer = vendors.get("cudnn").layer(ops.get("softmax", {"axis": axis}))
    fields = [c_int() for _ in range(9)]
    with library.tensor_descriptor(dtype, layer.nchw(x.shape)) as descriptor:
        library.call("GetTensor4dDescriptor", descriptor, *map(byref, fields))
        size = c_size_t()
        library.call("GetTensorSizeInBytes", descriptor, byref(size))
    _, _, channels, _, _, _, channel_stride, _, _ = (field.value for field in fields)
    assert (channels, channel_stride * x.itemsize) == (x.shape[axis], x.strides[axis])
    assert size.value == x.nbytes


@pytest.mark.parametrize(
    "vendor, op, params, want",
    [
        ("cudnn", "relu", {}, (1, 1, 0)),
        ("cudnn-drop-nan", "relu", {}, (1, 0, 0)),
        ("cudnn", "relu6_backward", {}, (3, 1, 6)),
        ("cudnn", "elu", {"alpha": 0.25}, (4, 1, 0.25)),
        pytest.param("cudnn", "tanh", {"alpha": 0.25}, (2, 1, 0), id="a blend's alpha"),
    ],
)
def test_an_activation_descriptor_holds_mode_nan_option_and_coefficient(
    header, vendor, op, params, want
):
    fields = c_int(), c_int(), c_double()
    with vendors.get(vendor).layer(ops.get(op, params)).choice() as (descriptor,):
        library.call("GetActivationDescriptor", descriptor, *map(byref, fields))
    assert tuple(field.value for field in fields) == want


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_alpha_is_a_double_for_double_tensors_and_a_float_for_the_rest(dtype):
    host_type = np.float64 if dtype == np.float64 else np.float32
    want = host_type(0.1).tobytes()
    assert ctypes.string_at(library.scale(0.1, dtype), len(want)) == want


def test_a_bad_status_is_an_error_that_names_the_function(header):
    match = "cudnnSetTensor4dDescriptor returned CUDNN_STATUS_BAD_PARAM"
    with (
        pytest.raises(library.CudnnError, match=match),
        library.tensor_descriptor(np.dtype(np.float32), (1, 1, 1, -1)),
    ):
        pass


def test_a_descriptor_is_destroyed_after_an_error(header, monkeypatch):
    called, call = [], library.call
    monkeypatch.setattr(
        library, "call", lambda name, *args: called.append(name) or call(name, *args)
    )
    with pytest.raises(KeyError), library.activation_descriptor("NO_SUCH", "PROPAGATE_NAN", 0):
        pass
    assert called == ["CreateActivationDescriptor", "DestroyActivationDescriptor"]


@pytest.mark.skipif(not why_no_gpu(), reason="shows what happens without a GPU")
def test_without_a_driver_cudnn_refuses_a_handle(header):
    with pytest.raises(library.CudnnError, match="cudnnCreate returned CUDNN_STATUS_"):
        library.call("Create", byref(c_void_p()))


def test_the_nan_option_runs_only_when_named():
    assert "cudnn-drop-nan" not in vendors.names()
    assert vendors.get("cudnn-drop-nan").has(ops.get("relu"))
    assert not vendors.get("cudnn-drop-nan").has(ops.get("tanh"))
