"""What diff finds in arrays and dicts."""

import copy
from argparse import Namespace

import ml_dtypes
import numpy as np
import pytest

import labkit as lk
from labkit import floats
from labkit.study.diff import tensors


def kinds(result):
    return dict(zip(result.divergences["kind"], result.divergences["count"], strict=True))


@pytest.mark.parametrize("dtype", floats.FLOATS)
def test_each_kind_is_found_at_its_index_in_its_own_bits(dtype):
    form = floats.format_of(dtype)
    pairs = {
        "spurious_nan": (np.nan, 1),
        "lost_nan": (1, np.nan),
        "spurious_inf": (np.inf, 1),
        "lost_inf": (1, -np.inf),
        "zero_sign": (0.0, -0.0),
        "flushed": (0, form.smallest_subnormal),
        "inaccurate": (1 + 2 * form.unit_roundoff, 1),
    }
    got, want = floats.round_to(np.array(list(pairs.values())).T, dtype)
    found = lk.diff(got, want).divergences
    assert list(found["kind"]) == list(pairs)
    assert list(found["input"]) == [(index,) for index in range(len(pairs))]
    floats.assert_same_bits(np.array(list(found["got"])), got)
    floats.assert_same_bits(np.array(list(found["want"])), want)
    assert found["ulp"].iloc[-1] == 1


def test_it_has_the_columns_of_compare():
    compared = lk.compare("abs", {"abs": np.abs}, against=[], inputs=[(np.float32([1]),)])
    assert list(lk.diff([1.0], [1.0]).divergences) == list(compared.divergences)


def test_nans_are_equal_and_other_payloads_are_mentioned():
    result = lk.diff(*floats.from_bits([[0x7FC00000], [0xFF800001]], "float32"))
    assert result.ok
    assert "1 differ in their bits" in repr(result)


def test_max_ulp_accepts_small_errors_and_nothing_else():
    want = np.float32([1, 1, 0])
    got = np.float32([1 + 2**-22, 1 + 2**-20, -0.0])
    assert kinds(lk.diff(got, want, max_ulp=2)) == {"zero_sign": 1, "inaccurate": 1}
    assert "within 8 ULP" in repr(lk.diff(got[:2], want[:2], max_ulp=8))


@pytest.mark.parametrize("dtype", [*floats.FLOATS, "float8_e5m2"])
@pytest.mark.parametrize("max_ulp", [1, 1e300, np.inf])
def test_an_overflow_is_never_within_max_ulp(dtype, max_ulp):
    largest = floats.format_of(dtype).max
    got = np.array([np.inf, -np.inf, largest], dtype)
    want = np.array([largest, -largest, np.inf], dtype)
    assert kinds(lk.diff(got, want, max_ulp=max_ulp)) == {"spurious_inf": 2, "lost_inf": 1}


def test_half_against_float_compares_the_values_too():
    wide = np.float32([0.1, 1e5, 2, 3, 1e-6])
    half = np.float16([0.1, np.inf, np.nan, 3.01, 0])
    found = dict.fromkeys(["spurious_nan", "spurious_inf", "flushed", "inaccurate"], 1)
    assert kinds(lk.diff(half, wide)) == found | {"wrong_dtype": 1}
    assert repr(lk.diff(half, wide)).startswith("4 of 5 elements diverge.")
    found = {"lost_nan": 1, "lost_inf": 1, "inaccurate": 1, "wrong_dtype": 1}
    assert kinds(lk.diff(wide, half, max_ulp=5)) == found
    rounded = lk.diff(half[:1], wide[:1])
    assert kinds(rounded) == {"wrong_dtype": 1}
    assert "agree within 0.4 ULP" in repr(rounded)


@pytest.mark.parametrize("dtype", ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"])
def test_other_float8_formats_are_classified(dtype):
    result = lk.diff(np.array([np.nan, 2, 4], dtype), np.array([1, 1, 4], dtype))
    assert kinds(result) == {"spurious_nan": 1, "inaccurate": 1}
    assert "nan" in repr(result)


@pytest.mark.parametrize(
    "one, other",
    [
        (None, "None"),
        ("a\0", "a"),
        (b"a\0", b"a"),
        (b"a", "a"),
        ("1", 1),
        (2**70, 2**70 + 1),
        ([2**53 + 1, 0.5], [2**53, 0.5]),
        ([2**63 + 1, -1], [2**63, -1]),
        ([np.int64(2**53 + 1), 0.5], [np.int64(2**53), 0.5]),
        ([[1, 2], [3]], [[1], [2, 3]]),
        ({"empty": {}}, {}),
        ({1, 2}, {1, 3}),
        (0.0, -0.0),
        (np.dtype("f4"), np.dtype("f2")),
        (Namespace(rate=1), Namespace(rate=2)),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0])),
    ],
    ids=repr,
)
def test_leaves_that_differ_never_compare_equal(one, other):
    result = lk.diff({"leaf": one, "w": [1.0]}, {"leaf": other, "w": [1.0]}, max_ulp=4)
    assert not result.ok
    assert "leaf" in repr(result) and "leaf" in result._repr_html_()
    assert lk.diff({"leaf": one}, {"leaf": copy.deepcopy(one)}).ok


def test_integers_are_compared_exactly():
    result = lk.diff(np.int64([2**62 + 1, 5]), np.int64([2**62, 5]))
    assert kinds(result) == {"inaccurate": 1}
    assert str(2**62 + 1) in repr(result)


def test_complex_numbers_are_compared_by_part():
    got, want = np.complex64([complex(1, np.nan), 2]), np.complex64([1 + 1j, 3])
    assert kinds(lk.diff(got, want)) == {"spurious_nan": 1, "inaccurate": 1}


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1)])
def test_degenerate_shapes(shape):
    result = lk.diff(np.zeros(shape), np.ones(shape))
    assert result.ok == (0 in shape)
    assert repr(result)
    assert result.plot().get_title("left")


def test_a_dict_reports_each_tensor_and_what_is_missing():
    x = np.ones(3, np.float32)
    got = {"same": x, "layer": {"w": -x}, "short": x[:2], "half": np.float16(x), "extra": x}
    want = {"same": x, "layer": {"w": x}, "short": x, "half": x, "lost": x}
    result = lk.diff(got, want)
    assert result.divergences[["impl", "kind", "got", "want"]].to_numpy().tolist() == [
        ["layer.w", "inaccurate", -1, 1],
        ["short", "wrong_shape", "shape (2,)", "shape (3,)"],
        ["half", "wrong_dtype", "float16", "float32"],
        ["lost", "wrong_container", "missing", "shape (3,)"],
        ["extra", "wrong_container", "shape (3,)", "missing"],
    ]
    with pytest.raises(AssertionError, match="5 of 6 tensors diverge"):
        result.assert_ok()


def test_tensors_of_different_libraries():
    torch, jnp = pytest.importorskip("torch"), pytest.importorskip("jax.numpy")
    got = torch.tensor([1.0, -0.0], dtype=torch.bfloat16, requires_grad=True)
    assert lk.diff(got, np.array([1.0, -0.0], ml_dtypes.bfloat16)).ok
    assert kinds(lk.diff(got, jnp.array([1.0, 0.0], jnp.bfloat16))) == {"zero_sign": 1}


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("shape", [(500,), (37, 29), (3, 200), (200, 3), (5, 7, 3, 11)])
def test_blocks_layout_and_byte_order_change_no_result(tmp_path, monkeypatch, shape, orders):
    rng = np.random.default_rng(0)
    want = rng.normal(size=shape).astype(np.float32)
    got = want + np.float32(rng.choice([0, 1e-3, np.nan], shape, p=[0.8, 0.1, 0.1]))
    whole = lk.diff({"got.npy": got}, {"got.npy": want})
    assert kinds(whole)["spurious_nan"] == np.isnan(got).sum()
    assert whole.divergences["input"][0] == tuple(np.argwhere(np.isnan(got))[0])

    monkeypatch.setattr(tensors, "BLOCK_ELEMENTS", 50)
    np.save(tmp_path / "got.npy", got.astype(">f4", order=orders[0]))
    np.save(tmp_path / "want.npy", want.astype("<f4", order=orders[1]))
    assert repr(lk.diff(tmp_path / "got.npy", tmp_path / "want.npy")) == repr(whole)


def test_the_map_shows_a_bad_tile_and_a_lone_nan():
    want = np.ones((2, 16, 256), np.float32)
    got = want.copy()
    got[0, :2, 128:] = 2
    got[1, 15, 0] = np.nan
    result = lk.diff(got, want)
    lines = repr(result).splitlines()
    assert lines[-16] == " 0 " + "." * 32 + "x" * 32
    assert lines[-1] == "30 N" + "." * 63
    assert result.plot().get_title("left") == "got: 257 of 8,192 elements diverge"


def test_names_stay_text_in_html():
    assert "<img" not in lk.diff({"<img>": [1.0]}, {"<img>": [2.0]})._repr_html_()


@pytest.mark.parametrize(
    "got, want, options, saying",
    [
        (np.ones((2, 3)), np.ones((3, 2)), {}, r"shape \(2, 3\), and want has \(3, 2\)"),
        ([1.0], {"a": [1.0], "b": [1.0]}, {}, "want holds 2 tensors"),
        ({}, {}, {}, "any tensors"),
        (object(), [1.0], {}, "dtype object"),
        ({"a.b": 1, "a": {"b": 1}}, {}, {}, "both called 'a.b'"),
        ([1.0], [1.0], {"max_ulp": float("nan")}, "max_ulp"),
    ],
)
def test_refusals(got, want, options, saying):
    with pytest.raises(lk.ArgumentError, match=saying):
        lk.diff(got, want, **options)
