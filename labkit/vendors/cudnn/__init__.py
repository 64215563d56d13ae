"""cuDNN's activations and softmax, forward and backward, as alpha * result + beta * output."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from labkit.arrays import module_of, plain
from labkit.devices.buffers import out
from labkit.devices.choice import why_no_gpu
from labkit.errors import LabkitError, Unsupported
from labkit.vendors.base import Op, Vendor
from labkit.vendors.cudnn import library
from labkit.vendors.cudnn.library import CONSTANTS

_ACTIVATIONS = {
    "relu": "ACTIVATION_RELU",
    "relu6": "ACTIVATION_CLIPPED_RELU",
    "elu": "ACTIVATION_ELU",
    "sigmoid": "ACTIVATION_SIGMOID",
    "tanh": "ACTIVATION_TANH",
}
_SOFTMAXES = {"softmax": "SOFTMAX_ACCURATE", "log_softmax": "SOFTMAX_LOG"}
_MAX_ELEMENTS = 2**31 - 1  # a descriptor's sizes and strides are ints


@dataclass(frozen=True)
class Activation:
    mode: str
    nan_option: str
    coefficient: float  # the ceiling of a clipped ReLU, or ELU's alpha

    forward = "ActivationForward"
    backward = "ActivationBackward"

    def nchw(self, shape: Sequence[int]) -> tuple[int, int, int, int]:
        return 1, 1, 1, prod(shape)

    def backward_inputs(self, y: Any, dy: Any, x: Any) -> list[Any]:
        return [y, dy, x]

    @contextmanager
    def choice(self) -> Iterator[list[Any]]:
        with library.activation_descriptor(self.mode, self.nan_option, self.coefficient) as made:
            yield [made]


@dataclass(frozen=True)
class Softmax:
    algorithm: str
    axis: Any

    forward = "SoftmaxForward"
    backward = "SoftmaxBackward"

    def nchw(self, shape: Sequence[int]) -> tuple[int, int, int, int]:
        """The channel mode normalises over C, so the axis goes there."""
        if not isinstance(self.axis, int | np.integer) or not shape:
            raise Unsupported("cudnn's softmax runs along one axis")
        axis = int(self.axis) % len(shape)
        return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :]), 1

    def backward_inputs(self, y: Any, dy: Any, x: Any) -> list[Any]:
        return [y, dy]

    @contextmanager
    def choice(self) -> Iterator[list[Any]]:
        yield [CONSTANTS[self.algorithm], CONSTANTS["SOFTMAX_MODE_CHANNEL"]]


Layer = Activation | Softmax


def operands(
    descriptor: Any, alpha: Any, inputs: Sequence[Any], beta: Any, output: Any
) -> list[Any]:
    """What all four functions take after the handle and the layer's choice."""
    described = [part for pointer in inputs for part in (descriptor, pointer)]
    return [alpha, *described, beta, descriptor, output]


def _run(
    layer: Layer, function: str, inputs: Sequence[Any], output: Any, alpha: float, beta: float
) -> Any:
    dtype, pointers = output.dtype, [x.data.ptr for x in inputs]
    host_alpha, host_beta = library.scale(alpha, dtype), library.scale(beta, dtype)
    with (
        library.tensor_descriptor(dtype, layer.nchw(output.shape)) as descriptor,
        layer.choice() as choice,
        library.handle() as handle,
    ):
        rest = operands(descriptor, host_alpha, pointers, host_beta, output.data.ptr)
        library.call(function, handle, *choice, *rest)
    return output


def _poisoned_like(x: Any) -> Any:
    return out(x.shape).allocate(x.dtype, module_of(x))


class CuDnn(Vendor):
    name = "cudnn"
    container = "cupy"
    on_gpu = True
    nan_option = "PROPAGATE_NAN"

    def unavailable(self) -> str | None:
        if reason := why_no_gpu():
            return reason
        try:
            with library.handle():
                return None
        except LabkitError as error:
            return str(error)

    def version(self) -> str:
        return library.version()

    def has(self, op: Op) -> bool:
        return op.name.removesuffix("_backward") in _ACTIVATIONS | _SOFTMAXES

    def layer(self, op: Op) -> Layer:
        name = op.name.removesuffix("_backward")
        if name in _SOFTMAXES:
            return Softmax(_SOFTMAXES[name], op.settings.get("axis", -1))
        coefficients = {"relu6": 6, "elu": 1 if op.blends else op.settings.get("alpha", 1)}
        return Activation(_ACTIVATIONS[name], self.nan_option, float(coefficients.get(name, 0)))

    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        if not self.has(op) or dtype.name not in library.DATA_TYPES:
            raise Unsupported(f"{self.name} has no {dtype} {op.name}")
        layer = self.layer(op)
        alpha, beta = (op.settings["alpha"], op.settings["beta"]) if op.blends else (1, 0)

        def call(*arrays: Any) -> Any:
            shape = arrays[0].shape
            if any((x.shape, x.dtype) != (shape, dtype) for x in arrays):
                raise Unsupported(f"{self.name} takes arrays of one shape and dtype")
            if not 0 < prod(shape) <= _MAX_ELEMENTS:
                raise Unsupported(f"{self.name} takes 1 to {_MAX_ELEMENTS:,} elements")
            inputs = [plain(x) for x in arrays]
            output = inputs.pop() if op.blends else _poisoned_like(inputs[0])
            if not op.name.endswith("_backward"):
                return _run(layer, layer.forward, inputs, output, alpha, beta)
            # cuDNN takes a gradient from the forward result y, which a network would have kept.
            dy, x = inputs
            y = _run(layer, layer.forward, [x], _poisoned_like(x), 1, 0)
            return _run(layer, layer.backward, layer.backward_inputs(y, dy, x), output, alpha, beta)

        return call


class CuDnnDroppingNan(CuDnn):
    """With CUDNN_NOT_PROPAGATE_NAN, an option that only the ReLUs read."""

    name = "cudnn-drop-nan"
    nan_option = "NOT_PROPAGATE_NAN"

    def has(self, op: Op) -> bool:
        return op.name.removesuffix("_backward") in ("relu", "relu6")


VENDORS = (CuDnn(),)
ON_REQUEST = (CuDnnDroppingNan(),)
