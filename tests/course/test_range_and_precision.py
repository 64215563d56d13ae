"""The kernels of lessons 6 to 13 give the reports' wrong answers, until they are repaired."""

import ml_dtypes
import numpy as np
import pytest

import labkit as lk
from labkit.course.installed import installed_lines
from labkit.course.lengths import errors_by_length
from labkit.course.variants import named
from labkit.floats import assert_same_bits

INF, NAN = np.inf, np.nan

# Faulty kernel, dtype, arguments, keywords, its wrong answer, the right answer.
REPORTS = {
    "pytorch 52947": (
        "logcumsumexp_serial",
        "float32",
        [[-INF, -INF, 1]],
        {},
        [-INF, NAN, NAN],
        [-INF, -INF, 1],
    ),
    "pytorch 52213": (
        "logcumsumexp_parallel",
        "float32",
        [[2, -INF, -INF]],
        {},
        [2, 2, NAN],
        [2, 2, 2],
    ),
    "pytorch 127055": (
        "softmax_online",
        "float32",
        [[-INF, -INF, 3]],
        {"tile": 2},
        [NAN] * 3,
        [0, 0, 1],
    ),
    "pytorch 186278": ("gelu_by_exp", "bfloat16", [[10, 10.5]], {}, [10, NAN], [10, 10.5]),
    "burn 5373": (
        "softplus_direct",
        "float32",
        [[20, 50, 100]],
        {"beta": 5},
        [INF] * 3,
        [20, 50, 100],
    ),
    "burn 5373, gradient": ("softplus_backward_chained", "float32", [1, 100], {}, NAN, 1),
    "numpy 15785": ("sum_serial_narrow", "float16", [[1] * 3000], {}, 2048, 3000),
    "llama.cpp 17746": ("mean_parallel_narrow", "float16", [[40000] * 2], {}, INF, 40000),
    "deepspeed 581": (
        "layer_norm_narrow",
        "float16",
        [[7] * 4],
        {"eps": 1e-12},
        [NAN] * 4,
        [0] * 4,
    ),
    "jax 18507": ("difference_as_written", "float32", [2396747, 7, 2396747, 7], {}, 1, 0),
    "pytorch 121558": ("softmax_fused", "float32", [[8 * 133120**2]], {}, [NAN], [1]),
    "cupy 1686": ("nextafter_flushing", "float32", [0, 1], {}, 2.0**-126, 2.0**-149),
    "ml_dtypes 260": ("e4m3_overflowing", "float32", [[464, 465]], {}, [448, NAN], [448, 448]),
}


@pytest.mark.parametrize("report", REPORTS)
def test_a_kernel_gives_the_reported_answer_and_its_twin_the_right_one(device, report):
    name, dtype, args, params, wrong, right = REPORTS[report]
    faulty = named(name).of(dtype)
    assert_same_bits(faulty(*args, **params), np.array(wrong, dtype))
    assert_same_bits(named(faulty.twin).of(dtype)(*args, **params), np.array(right, dtype))


def test_the_modelled_division_gives_the_quotient_of_triton_10661():
    assert_same_bits(
        named("divide_approximate")(4.6875, 0.9375, device="cpu"), np.float32(5.0000005)
    )
    assert_same_bits(named("divide_rounded")(4.6875, 0.9375), np.float32(5))


def test_a_cast_gives_the_answer_of_mlx_2015_and_only_a_clamp_saturates(device):
    assert named("uint32_by_cast")([-3]).tolist() == [0]
    x = [-3, 255.9, 300, NAN]
    assert named("uint8_by_cast")(x).tolist() == [0, 255, 44, 0]
    assert named("uint8_by_clamping")(x).tolist() == [0, 255, 255, 0]


@pytest.mark.parametrize("format, dtype", [("e4m3", "float8_e4m3fn"), ("e5m2", "float8_e5m2")])
def test_float8_kernels_agree_with_ml_dtypes_on_every_float16(device, format, dtype):
    x = np.arange(2**16, dtype="uint16").view("float16").astype("float32")
    largest = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(all="ignore"):
        wants = {"overflowing": x, "saturating": np.clip(x, -largest, largest)}
        for name, want in wants.items():
            assert_same_bits(named(f"{format}_{name}")(x), want.astype(dtype).astype("float32"))


def test_installed_lines_quotes_code_and_says_when_there_is_none():
    assert "  def installed_lines(" in installed_lines("labkit", "course/installed.py", "def ").text
    assert "does not mention" in installed_lines("labkit", "errors.py", "-ftz=true").text
    assert "not installed" in installed_lines("no_such_package", "a.py", "x").text


@pytest.mark.parametrize("tile", [1, 3, 32, 100, 1000])
def test_the_online_softmax_does_not_depend_on_its_tile(device, tile):
    x = np.random.default_rng(0).standard_normal((3, 300)).astype("float32")
    x[0, :200] = x[1, ::2] = -INF
    want = np.exp(x.astype(float)) / np.exp(x.astype(float)).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(named("softmax_online_guarded")(x, tile=tile), want, rtol=1e-4)


def test_a_masked_row_gets_zeros_unless_it_holds_a_nan(device):
    got = named("softmax_online_guarded")([[-INF, -INF], [-INF, NAN]])
    assert_same_bits(got, np.float32([[0, 0], [NAN, NAN]]))


def test_the_clamp_that_mends_tanh_keeps_nan(device):
    np.testing.assert_allclose(named("tanh_clamped")([-INF, NAN, 50]), [-1, NAN, 1], rtol=1e-6)


def test_errors_by_length_shows_where_a_sum_stalls():
    errors = errors_by_length({"narrow": named("sum_serial_narrow")}, np.ones(1500, "bfloat16"))
    assert errors.narrow.loc[256:].to_dict() == pytest.approx({256: 0, 512: 0.5, 1024: 0.75})


@pytest.mark.parametrize(
    "name, params, message",
    [
        ("softmax_online", {"tile": 0}, "at least 1"),
        ("gelu_by_exp", {"approximate": "none"}, "tanh"),
    ],
)
def test_a_setting_that_a_kernel_lacks_is_refused(name, params, message):
    with pytest.raises(lk.ArgumentError, match=message):
        named(name)([1.0], **params)
