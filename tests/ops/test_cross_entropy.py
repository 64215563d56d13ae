"""Cross entropy passes the usual designs, and its default cases catch one wrong step in each."""

import numpy as np
import pytest

import labkit as lk
from labkit import floats, ops
from tests.ops.finding import failures
from tests.ops.orders import threads_adding_in


class Loss:
    """A kernel's steps. `has(step)` chooses a design, or plants a fault."""

    def __init__(self, dtype, *steps, reduction="mean", ignore_index=-100, label_smoothing=0.0):
        self.dtype, self.has = dtype, steps.__contains__
        self.reduction, self.ignore, self.smoothing = reduction, ignore_index, label_smoothing
        self.working = floats.format_of(dtype).accumulator.dtype

    def stored(self, x, step="rounds each step"):
        return x.astype(self.dtype).astype(self.working) if self.has(step) else x

    def logs(self, x):
        x = x.astype(self.working)
        top = x.max(-1, keepdims=True) * (not self.has("no shift"))
        top = np.maximum(top, -5e4) if self.has("a finite start") else top
        weights = np.exp(x - top)
        total = np.cumsum(weights, -1)[:, -1:]
        if self.has("half sums") and len(x) == 1:
            total[0] = threads_adding_in(self.dtype, 1024)(weights[0])
        if self.has("counts the padding"):
            total += -x.shape[-1] % 32 * np.exp(-top)
        if self.has("log of the softmax"):
            return np.log(weights / total)
        return self.stored(x - self.stored(top + np.log(total), "a half logsumexp"))

    def classes(self, target):
        counts = (target != self.ignore)[:, None]
        target = target.astype(np.uint16) if self.has("a 16-bit index") else target
        divisor = len(target) if self.has("counts ignored rows") else int(counts.sum())
        return np.where(counts, target[:, None], 0), counts, divisor ** (self.reduction == "mean")

    def forward(self, x, target, **params):
        logs, (target, counts, divisor) = self.logs(x), self.classes(target)
        loss = -np.take_along_axis(logs, target, -1)
        if self.smoothing:
            loss = (1 - self.smoothing) * loss - self.smoothing * logs.mean(-1, keepdims=True)
        loss = loss * counts if self.has("multiplies by the mask") else np.where(counts, loss, 0)
        if self.reduction != "none":
            loss = self.stored(np.cumsum(loss)[-1], "a half total") / divisor
        loss = loss.reshape(-1 if self.reduction == "none" else ())
        return loss if self.has("stays float32") else loss.astype(self.dtype)

    def backward(self, dy, x, target, **params):
        p, (target, counts, divisor) = self.stored(np.exp(self.logs(x))), self.classes(target)
        wanted = (np.arange(x.shape[-1]) == target).astype(self.working) * (1 - self.smoothing)
        unit = self.stored((p - wanted - self.smoothing / x.shape[-1]) / max(divisor, 1))
        dy = dy.astype(self.working).reshape(-1, 1)
        unit = unit if self.has("forgets dy") else unit * dy
        return np.where(counts | self.has("ignores nothing"), unit, 0).astype(self.dtype)


def check(name, dtype, faults, brief=False, **params):
    def found(*steps):
        loss = Loss(dtype, *steps, **params)
        function = loss.backward if name.endswith("backward") else loss.forward
        return failures(name, "*args", function, dtype, brief, **params)

    for steps in ("stays float32",), ("rounds each step",):
        assert list(found(*steps)) == [], steps
    assert [fault for fault in faults if not next(found(fault), None)] == []


SHARED = ["no shift", "a finite start", "counts the padding", "counts ignored rows"]


@pytest.mark.parametrize("dtype", floats.FLOATS)
@pytest.mark.parametrize("name", ["cross_entropy", "cross_entropy_backward"])
def test_sound_designs_pass_and_each_fault_is_caught(name, dtype):
    forward, half = name == "cross_entropy", floats.format_of(dtype).bits == 16
    faults = [*SHARED, "a 16-bit index", *["half sums", "a half logsumexp"] * half]
    if forward:
        faults += ["log of the softmax", "multiplies by the mask"]
        faults += ["a half total"] * (dtype == "float16")
    else:
        faults += ["forgets dy", "ignores nothing"]
    check(name, dtype, faults)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("name", ["cross_entropy", "cross_entropy_backward"])
@pytest.mark.parametrize(
    "params",
    [{"reduction": "none", "ignore_index": 1}, {"reduction": "sum", "label_smoothing": 0.1}],
)
def test_params(name, dtype, params):
    check(name, dtype, SHARED[:3], brief=True, **params)


@pytest.mark.parametrize(
    "params, target, message",
    [
        ({}, 3, "a target of 3 among 3 classes"),
        ({"ignore_index": 0}, -100, "the ignore_index, which is 0"),
        ({"reduction": "avg"}, 0, "must be 'mean', 'sum' or 'none'"),
        ({"label_smoothing": 2}, 0, "from 0 to 1"),
    ],
)
def test_misuse_is_refused_with_its_cause(params, target, message):
    with pytest.raises(lk.LabkitError, match=message):
        ops.get("cross_entropy", params).expect([np.float32([[1, 2, 3]]), np.int64([target])])
