import numpy as np
import pytest
from numpy import inf, nan

import labkit as lk

FAST = ["--use_fast_math"]


def story(trace):
    """Each event, with its opcode."""
    events = trace.events
    return [(e, i.partition(".")[0]) for e, i in zip(events.event, events.instruction, strict=True)]


def traced(expression, *args, dtype="float32", flags=()):
    with lk.trace() as trace:
        lk.elementwise(expression, dtype, flags)(*args)
    return trace


@pytest.mark.parametrize(
    "expression, args, flags, want",
    [
        ("powf(x, y)", (-2, 2), FAST, [("nan_born", "lg2")]),
        ("x * y", (0, inf), [], [("nan_born", "mul")]),
        ("x / y", (1, 0), [], [("inf_born", "div")]),
        ("logf(x)", (0,), [], [("inf_born", "selp")]),
        ("x > 0 ? x : 0.f", (nan,), [], [("nan_lost", "max")]),
        ("x > y ? x : 1.f", (nan, 2), [], [("nan_lost", "selp")]),
        ("x > 0 ? 1.f / x + sqrtf(x) * logf(x) : 0.f", (nan,), [], [("nan_lost", "setp")]),
        ("(float)(int)x", (nan,), [], [("nan_lost", "cvt")]),
        ("__saturatef(x)", (nan,), [], [("nan_lost", "cvt")]),
        ("x * y", (1e-40, 2), FAST, [("flushed", "mul")]),
        ("x * y", (1e-30, 1e-10), FAST, [("flushed", "mul")]),
        ("logf(x)", (1e-40,), FAST, [("flushed", "lg2"), ("inf_born", "lg2")]),
        ("x * x / (x * x + 1)", (1e30,), [], [("inf_born", "mul"), ("nan_born", "div")]),
        ("fmaxf(sqrtf(x), 0.f)", (-1,), [], [("nan_born", "sqrt"), ("nan_lost", "max")]),
    ],
)
def test_the_instruction_at_fault_is_named(expression, args, flags, want):
    got = story(traced(expression, *args, flags=flags))
    assert [row for row in got if row in want] == want
    assert {event for event, _ in got} == {event for event, _ in want}


@pytest.mark.parametrize(
    "expression, args, flags",
    [
        ("powf(x, y)", ([-2, nan, inf, 0], 2), []),
        ("powf(x, y)", ([-2, -inf, inf, 0], inf), []),
        ("x < 0 ? 0.f : x", (nan,), []),
        ("x != x || x > y ? x : y", ([nan, 1], [1, nan]), []),
        ("x >= 0 ? sqrtf(x) : 0.f", (-1,), []),
        ("1 / (1 + expf(-x))", ([-100, nan],), []),
        ("tanhf(x) + logf(x * x + 1)", ([nan, inf, 1e-40, 50],), []),
        ("expm1f(x) + hypotf(x, 1)", (inf,), []),
        ("fabsf(x) < 6 ? x : 6.f", (inf,), []),
        ("x + y", (1e-40, 2), FAST),
        ("x * x + 1", (1e-20,), FAST),
    ],
)
def test_what_reaches_no_output_is_not_blamed(expression, args, flags):
    assert story(traced(expression, *args, flags=flags)) == []


@pytest.mark.parametrize(
    "dtype, expression, args, want",
    [
        ("float16", "x * y", (300, 300), [("inf_born", "mul")]),
        ("bfloat16", "x > y ? x : y", (nan, 1), [("nan_lost", "selp")]),
        ("float64", "x - y", (inf, inf), [("nan_born", "sub")]),
        ("float64", "exp(-x) + log(x)", ([1e308, inf],), []),
        ("float64", "exp(x)", (1e308,), [("inf_born", "add")]),
    ],
)
def test_other_dtypes_are_traced(dtype, expression, args, want):
    assert story(traced(expression, *args, dtype=dtype)) == want


def test_an_event_has_its_line_its_source_and_its_operands():
    source = """__global__ void k(const float* x, float* y) {
      float unused = sqrtf(x[0]);
      float ratio = x[1] / x[2];  // a <b>& comment
      y[0] = x[0] > 0 ? unused : ratio + 1;
    }"""
    with lk.trace() as trace:
        lk.Kernel(source).launch(1, 1, [np.float32([-1, 3, -0.0]), lk.out(1)])
    assert list(trace.events)[:5] == ["event", "instruction", "line", "source", "operands"]
    (event,) = trace.events.itertuples()
    assert (event.event, event.line) == ("inf_born", 3)
    assert event.source.startswith("float ratio = x[1] / x[2];")
    assert event.operands == (3, 0)
    assert np.signbit(event.operands[1])
    html = trace._repr_html_()
    assert "a &lt;b&gt;&amp; comment  <b>◀ 1 inf_born</b>" in html
    assert "3.0, -0.0" in repr(trace)


REDUCTION = """__global__ void k(const float* x, float* total, int n) {
  __shared__ float partial[2];
  float sum = 0;
  for (int i = blockIdx.x * 64 + threadIdx.x; i < n; i += 128)
    sum += sqrtf(x[i]);
  for (int d = 16; d; d /= 2) sum += __shfl_down_sync(~0u, sum, d);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(total, fminf(partial[0] + partial[1], 3e38f));
}"""


def test_a_cause_is_followed_through_shuffles_shared_memory_and_atomics():
    x = np.ones(1000, np.float32)
    x[[39, 120]] = -4, inf
    with lk.trace() as trace:
        lk.Kernel(REDUCTION).launch(2, 64, [x, lk.out((), fill=0), x.size])
    events = trace.events
    assert events.event.tolist() == ["nan_born", "nan_lost", "inf_born"]
    assert events.line.tolist() == [5, 9, 9]
    assert events.operands[0] == (-4,)
    assert events.instruction[2].startswith(("atom", "red"))


def test_an_overwritten_result_is_not_blamed():
    source = "__global__ void k(volatile float* x) { x[1] = 1 / x[0]; x[1] = 2; }"
    with lk.trace() as trace:
        lk.Kernel(source).launch(1, 1, [np.zeros(2, np.float32)])
    assert trace.events.empty


def test_more_events_than_the_log_holds_read_as_one_row_and_change_no_result():
    x = -np.arange(1, 2**18, dtype=np.float32)
    x[::3] *= -1
    root = lk.elementwise("sqrtf(x)")
    with lk.trace() as trace:
        got = root(x)
        root(x[:9])
    assert story(trace) == [("nan_born", "sqrt")]
    assert got.tobytes() == root(x, device="cpu").tobytes()


def test_launches_outside_the_block_are_not_traced():
    divide = lk.elementwise("x / y")
    with lk.trace() as trace:
        divide(1, 2)
    divide(0, 0)
    assert trace.events.empty
