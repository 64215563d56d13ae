"""Launching, binding, output buffers, devices and the launch log."""

import pickle

import numpy as np
import pytest

import labkit as lk
from labkit.devices import choice, context
from labkit.errors import OutOfRange

SOURCE = """
template <class T> __global__ void copy(const T* x, T* y, int n) {
  if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x];
}
__global__ void total(const float* x, float* sum, int* count, int n) {
  *sum = 0;
  for (int i = 0; i < n; i++) *sum += x[i];
  *count += n;
}
__global__ void scale(float* x, float by) { x[threadIdx.x] *= by; }
__global__ void far_shared(float* out, int last) {
  extern __shared__ float tile[];
  if (threadIdx.x == 1) tile[last] = 5;
  __syncthreads();
  if (threadIdx.x == 0) *out = tile[last];
}
"""
X = np.float32([1, 2, 3, 4])


def test_an_element_that_is_never_written_shows(device):
    floats = lk.Kernel(SOURCE, "copy<float>").launch(1, 4, (X, lk.out(4), 3))
    assert floats[:3].tolist() == [1, 2, 3] and np.isnan(floats[3])
    integers = lk.Kernel(SOURCE, "copy<unsigned>").launch(1, 1, (None, lk.out(1), 0))
    assert integers.dtype == np.uint32 and integers[0] == 0xA5A5A5A5


@pytest.mark.parametrize("shape", [-1, 2.5, "4", (1, None)])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(lk.ArgumentError, match="shape"):
        lk.out(shape)


def test_a_bound_reduction_returns_its_outputs_as_0d_arrays(device):
    total = lk.Kernel(SOURCE, "total").bind(
        lambda x: dict(grid=1, block=1, args=(x, lk.out(()), lk.out((), fill=0), x.size))
    )
    for x in (X, np.repeat(X, 2)[::2], X.astype(">f4"), X.reshape(2, 2).T):
        got, count = total(x)
        assert (got.shape, got.dtype, got, count) == ((), np.float32, 10, 4)


def test_a_bound_kernel_updates_a_strided_argument_and_takes_keywords(device):
    scale = lk.Kernel(SOURCE, "scale").bind(
        lambda x, by=2: dict(grid=1, block=x.size, args=(x, by))
    )
    x = X.copy()
    assert scale(x[::2], by=10) is None
    assert x.tolist() == [10, 2, 30, 4]


GATHER = """
__global__ void gather(const float* x, float* y, int down, int across) {
  y[blockIdx.x * blockDim.x + threadIdx.x] = x[int(blockIdx.x) * down + int(threadIdx.x) * across];
}"""


@pytest.mark.parametrize(
    "layout",
    [np.transpose, np.flip, lambda x: x[1:, ::2], lambda x: np.broadcast_to(x[1], (2, 4))],
    ids=["transposed", "reversed", "sliced", "broadcast"],
)
def test_a_strided_launch_passes_a_view_as_it_lies(device, layout):
    def plan(x):
        steps = [stride // x.itemsize for stride in x.strides]
        return dict(grid=len(x), block=x.shape[1], args=(x, lk.out(x.shape), *steps))

    kernel, x = lk.Kernel(GATHER), layout(np.arange(12, dtype=np.float32).reshape(3, 4))
    with context.watch() as log:
        assert kernel.launch(**plan(x), strided=True).tolist() == x.tolist()
        assert kernel.bind(plan, strided=True)(x).tolist() == x.tolist()
        assert kernel.bind(plan)(x).tolist() == x.tolist()
    assert [launch.strided for launch in log] == [True, True, False]
    with pytest.raises(lk.ArgumentError, match="strided=True"):
        kernel.launch(**plan(x))


def test_views_of_one_tensor_keep_their_distance(device):
    torch = pytest.importorskip("torch")
    kernel = lk.Kernel("__global__ void k(void* a, void* b, long* d) { *d = long(b) - long(a); }")
    x = torch.zeros(64, dtype=torch.bfloat16)
    assert kernel.launch(1, 1, (x[1:3], x[40:], lk.out(()))) == 78


def test_an_integer_that_does_not_fit_is_out_of_range():
    with pytest.raises(OutOfRange, match="`int n` takes an integer from"):
        lk.Kernel(SOURCE, "copy<float>").launch(1, 1, (X, lk.out(1), 2**32))


def test_a_plan_must_give_the_launch():
    with pytest.raises(lk.ArgumentError, match="grid, block, args"):
        lk.Kernel(SOURCE, "scale").bind(lambda x: dict(grid=1, blocks=1, args=(x, 1)))(X)


def test_arguments_may_share_memory(device):
    x = X.copy()
    lk.Kernel(SOURCE, "copy<float>").launch(1, 2, (x[:2], x[2:], 2))
    lk.Kernel(SOURCE, "copy<float>").launch(1, 4, (x, x, 4))
    assert x.tolist() == [1, 2, 1, 2]


def test_a_read_only_array_may_be_read_and_not_written(device):
    x = np.frombuffer(X.tobytes(), np.float32)
    assert lk.Kernel(SOURCE, "copy<float>").launch(1, 1, (x, lk.out(1), 1)) == 1
    with pytest.raises(lk.KernelFault, match="read-only"):
        lk.Kernel(SOURCE, "scale").launch(1, 4, (x, 2))
    assert x.tolist() == X.tolist()


def test_dynamic_shared_memory_may_pass_48_kb(device):
    kernel = lk.Kernel(SOURCE, "far_shared")
    assert kernel.launch(1, 2, (lk.out(()), 14_999), shared=60_000) == 5


def test_a_torch_tensor_is_updated_in_place(device):
    torch = pytest.importorskip("torch")
    on_card = device == "gpu" and torch.cuda.is_available()
    x = torch.tensor([1.0, 2.0], device="cuda" if on_card else "cpu", requires_grad=True)
    lk.Kernel(SOURCE, "scale").launch(1, 2, (x, 3))
    assert x.tolist() == [3, 6]


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["cpu", "gpu"])
def test_cupy_arrays_are_taken_as_they_are(where):
    import cupy

    x = cupy.asarray(X)
    lk.Kernel(SOURCE, "scale").launch(1, 4, (x, 2), device=where)
    y = lk.Kernel(SOURCE, "copy<float>").launch(1, 4, (x, lk.out(4), 4), device=where)
    assert isinstance(y, cupy.ndarray) and y.tolist() == [2, 4, 6, 8]


def test_a_kernel_that_has_run_can_be_pickled():
    negate = lk.elementwise("-x")
    negate(X)
    assert pickle.loads(pickle.dumps(negate))(X).tolist() == [-1, -2, -3, -4]


def test_the_log_says_where_each_launch_ran():
    exact, modelled = lk.elementwise("-x"), lk.elementwise("__expf(x)")
    with context.using("cpu"), context.watch() as outer:
        exact(X)
        with context.watch() as inner:
            modelled(X)
    assert [launch.ran_on for launch in outer] == ["cpu", "cpu-modelled"]
    assert [launch.kernel for launch in inner] == ["elementwise"]
    labels = [context.ran_on(log) for log in (outer, outer[:1], [])]
    assert labels == ["cpu-modelled", "cpu", "host"]


def test_a_launch_that_faults_is_logged_as_unfinished():
    kernel = lk.Kernel("__global__ void k(float* y, int i) { y[i] = 1; }")
    with context.watch("cpu") as log, pytest.raises(lk.KernelFault):
        for index in (0, 4):
            kernel.launch(1, 1, (X.copy(), index))
    assert [launch.finished for launch in log] == [True, False]


def test_settings_are_inherited_and_undone():
    with context.watch("cpu", observers=["a"], cores=1, max_steps=9) as log:
        with context.using(observers=["b", "a"], cores=None):
            inner = context.current()
        with context.using(alone=True):
            assert context.current() == context.Settings("cpu", cores=1)
    assert inner == context.Settings("cpu", max_steps=9, observers=("a", "b"), logs=(log,))
    assert context.current() == context.Settings()


def test_the_argument_beats_the_context_which_beats_the_environment(monkeypatch):
    monkeypatch.setenv("LABKIT_DEVICE", "tpu")
    with pytest.raises(lk.ArgumentError, match="LABKIT_DEVICE is 'tpu'"):
        context.resolve()
    assert context.resolve("cpu") == "cpu"
    with context.using("cpu"):
        assert context.resolve() == "cpu"


@pytest.mark.skipif(not choice.why_no_gpu(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_is_an_error():
    assert context.resolve("auto") == "cpu"
    with pytest.raises(lk.DeviceUnavailable, match="cpu"):
        lk.elementwise("x")(X, device="gpu")
