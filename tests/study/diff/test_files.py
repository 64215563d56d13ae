"""The file formats, sound and damaged, and the `labkit diff` command."""

import tracemalloc
import zipfile
from argparse import Namespace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import labkit as lk
from labkit import floats, vendors
from labkit.study.diff import files
from tests.runner.support import labkit

FORMATS = ["npy", "npz", "compressed.npz", "safetensors", "pt"]


def save(path, x):
    """Write `x` with each format's own library."""
    if path.suffix == ".npy":
        np.save(path, x)
    elif path.suffix == ".npz":
        (np.savez_compressed if "compressed" in path.name else np.savez)(path, x=x)
    elif path.suffix == ".pt":
        pytest.importorskip("torch").save({"x": vendors.from_numpy(x, "torch")}, path)
    else:
        library = pytest.importorskip("safetensors.torch")
        library.save_file({"x": vendors.from_numpy(x, "torch")}, path, metadata={"by": "test"})
    return path


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("dtype", floats.FLOATS)
def test_every_format_keeps_every_bit(tmp_path, suffix, dtype):
    x = floats.special_values(dtype).reshape(4, 4)
    path = save(tmp_path / f"a b.{suffix}", x)
    assert repr(lk.diff(path, x)) == "All 16 elements are identical."

    x[1, 0] = -0.0
    [row] = lk.diff(x, str(path)).divergences.to_dict("records")
    assert (row["kind"], row["input"], row["dtype"]) == ("zero_sign", (1, 0), dtype)


def test_a_bfloat16_file_that_numpy_has_already_loaded(tmp_path):
    x = np.array([1.5, -0.0], ml_dtypes.bfloat16)
    assert lk.diff(np.load(save(tmp_path / "x.npy", x)), x).ok


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_file_cut_anywhere_is_called_truncated(tmp_path, suffix):
    x = np.arange(300, dtype=np.float32)
    path = save(tmp_path / f"x.{suffix}", x)
    whole = path.read_bytes()
    for length in (0, 5, 9, 40, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(lk.ArgumentError, match=f"x.{suffix} is truncated"):
            lk.diff(path, x)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_damaged_file_gives_a_result_or_a_refusal(tmp_path, suffix):
    x = np.arange(6, dtype=np.float32)
    path = save(tmp_path / f"x.{suffix}", x)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(150):
        damaged = whole.copy()
        damaged[rng.integers(len(whole))] = rng.integers(256)
        path.write_bytes(damaged.tobytes())
        try:
            repr(lk.diff(path, x))
        except lk.ArgumentError:
            refused += 1
    assert refused


class CreatesAFile:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("suffix", ["npy", "npz", "pt"])
def test_pickled_code_is_never_run(tmp_path, suffix):
    path, payload = tmp_path / f"x.{suffix}", CreatesAFile(tmp_path / "ran")
    if suffix == "pt":
        pytest.importorskip("torch").save({"x": payload}, path)
    else:
        save(path, np.array([payload]))
    with pytest.raises(lk.ArgumentError, match="could run code"):
        lk.diff(path, path)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_with_settings_beside_its_tensors(tmp_path):
    torch = pytest.importorskip("torch")
    for name, note in (("a.pt", "first"), ("b.pt", "the second")):
        state = {"layers": [torch.ones(2), torch.ones(3, 2).T], "betas": (0.9, 0.99), "fused": None}
        torch.save(state | {"note": note}, tmp_path / name)
    result = lk.diff(tmp_path / "a.pt", tmp_path / "b.pt")
    assert list(result.summary["impl"]) == ["layers.0", "layers.1", "betas", "fused", "note"]
    assert list(result.divergences["impl"]) == ["note"]


@pytest.mark.parametrize(
    "name, options",
    [
        ("pytorch_model.bin", {}),
        ("last.ckpt", {"pickle_protocol": 4}),
        ("best.pth.tar", {"pickle_protocol": 5}),
        ("old.pt", {"pickle_protocol": 4, "_use_new_zipfile_serialization": False}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_ordinary_checkpoint_opens_and_each_change_in_it_shows(tmp_path, name, options):
    torch = pytest.importorskip("torch")

    def state(n):
        x = torch.full((2,), float(n))
        return {
            "w": torch.nn.Parameter(x),
            "dtype": (torch.float16, torch.bfloat16)[n - 1],
            "device": torch.device("cuda", n),
            "ragged": [[1, 2], [n]],
            # PyTorch cannot read complex32 back from its old format.
            "complex": x.to(torch.complex64 if name == "old.pt" else torch.complex32),
            "sparse": x.to_sparse(),
            "best": np.float64(n),
            "rng": np.full(3, n, np.uint32),
            "args": Namespace(folder=Path(f"run{n}")),
            "seen": {n},
            "version": torch.torch_version.TorchVersion(f"2.{n}"),
        }

    for n in (1, 2):
        torch.save(state(n), tmp_path / f"{n}{name}", **options)
    assert lk.diff(tmp_path / f"1{name}", state(1)).ok
    changed = lk.diff(tmp_path / f"1{name}", tmp_path / f"2{name}").divergences["impl"]
    assert [leaf.partition(".")[0] for leaf in changed] == list(state(1))


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_refused_checkpoint_names_what_it_would_have_run(tmp_path, protocol):
    state = {"best": np.float64(1), "x": CreatesAFile(tmp_path / "ran")}
    pytest.importorskip("torch").save(state, tmp_path / "x.pt", pickle_protocol=protocol)
    with pytest.raises(lk.ArgumentError, match=r"pickled _?io\.open"):
        lk.diff(tmp_path / "x.pt", tmp_path / "x.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", ["safetensors", "pt"])
@pytest.mark.parametrize("dtype", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_format_opens(tmp_path, suffix, dtype):
    x = np.arange(256, dtype=np.uint8).view(f"float8_{dtype}")
    assert repr(lk.diff(save(tmp_path / f"x.{suffix}", x), x)) == "All 256 elements are identical."


def test_each_tensor_of_a_safetensors_file_is_found(tmp_path):
    tensors = {"a": np.int8([1, 2, 3]), "b": np.array(2.5), "c": np.ones((0, 2)), "d": np.eye(3)}
    safetensors.numpy.save_file(tensors, tmp_path / "x.safetensors")
    assert repr(lk.diff(tmp_path / "x.safetensors", tensors)).endswith("13 elements are identical.")


@pytest.mark.parametrize("suffix", ["npy", "npz"])
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_that_numpy_saved_gets_advice(tmp_path, suffix, dtype):
    path = save(tmp_path / f"x.{suffix}", np.ones(2, dtype))
    with pytest.raises(lk.ArgumentError, match=r"Save it as \.safetensors"):
        lk.diff(path, path)


def test_an_npz_may_hold_other_members_and_large_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_UNPACKED_IN_MEMORY", 10)
    for name in ("a", "b"):
        with zipfile.ZipFile(save(tmp_path / f"{name}.npz", np.eye(4)), "a") as archive:
            archive.writestr("notes/", "")
            archive.writestr("notes/meta.json", f'{{"run": "{name}"}}')
    assert lk.diff(tmp_path / "a.npz", tmp_path / "a.npz").ok
    result = lk.diff(tmp_path / "a.npz", tmp_path / "b.npz")
    assert list(result.divergences["impl"]) == ["notes/meta.json"]


def test_memory_does_not_grow_with_the_file_when_everything_diverges(tmp_path):
    def peak(rows):
        np.save(tmp_path / "got.npy", np.zeros((rows, 1024), np.float32, order="F"))
        np.save(tmp_path / "want.npy", np.ones((rows, 1024), np.float32))
        tracemalloc.start()
        try:
            result = lk.diff(tmp_path / "got.npy", tmp_path / "want.npy")
            assert result.divergences["count"].sum() == rows * 1024
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(512)
    assert peak(4096) < 1.1 * small


def test_the_command_exits_0_1_and_2(tmp_path):
    one = save(tmp_path / "one.npy", np.float32([1, 1]))
    other = save(tmp_path / "other.npz", np.float32([1, np.nan]))
    assert labkit("diff", one, one).exit_code == 0

    finding = labkit("diff", other, one, "--plot", tmp_path / "map.png")
    assert finding.exit_code == 1
    assert "nan (0x7fc00000)" in finding.stdout
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")

    for bad, saying in [("gone.npy", "No such file"), ("map.png", "format"), (".", "directory")]:
        misuse = labkit("diff", tmp_path / bad, one)
        assert misuse.exit_code == 2
        assert saying in misuse.stderr
