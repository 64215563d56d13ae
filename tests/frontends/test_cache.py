"""The disk cache saves time, and never changes a result."""

import subprocess
import sys

import pytest

import labkit as lk
from labkit.frontends.cuda import nvrtc

SOURCE = "__global__ void k(int* out) { *out = VALUE; }"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LABKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    calls, compile_ = [], nvrtc._compile
    monkeypatch.setattr(nvrtc, "_compile", lambda *args: calls.append(args) or compile_(*args))
    return calls


def value(source=SOURCE, flags=("-DVALUE=1",), **options):
    return lk.Kernel(source, "k", flags, **options).launch(1, 1, (lk.out(()),), device="cpu")


def test_only_a_change_compiles_again(compilations, monkeypatch):
    assert (value(), value(), len(compilations)) == (1, 1, 1)
    assert value(flags=["-DVALUE=2"]) == 2
    assert value(SOURCE.replace("VALUE", "3")) == 3
    value(arch="compute_86")
    monkeypatch.setattr(nvrtc, "_toolkit", lambda: ["another version"])
    value()
    assert len(compilations) == 5


@pytest.mark.parametrize("include", ['#include "outer.h"', '#define H "outer.h"\n#include H'])
def test_an_edited_header_is_noticed(tmp_path, include):
    (tmp_path / "k.cu").write_text(f"{include}\n{SOURCE}")
    (tmp_path / "outer.h").write_text('#include "inner.h"')
    for number in (4, 5):
        (tmp_path / "inner.h").write_text(f"#define VALUE {number}")
        assert value(tmp_path / "k.cu", ()) == number


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-40], lambda data: data.replace(b", 1;", b", 9;")],
    ids=["emptied", "truncated", "altered"],
)
def test_a_damaged_entry_is_rebuilt(cache, compilations, damage):
    value()
    (entry,) = (cache / "nvrtc").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (value(), value(), len(compilations)) == (1, 1, 2)


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.write_text("a file where the folder should be")
    assert value() == 1


def test_processes_share_the_cache_and_import_nothing_heavy(cache):
    script = f"""
import sys, labkit as lk
kernel = lk.Kernel({SOURCE!r}, flags=["-DVALUE=6"])
assert kernel.launch(1, 1, (lk.out(()),), device="cpu") == 6
assert not {{"pandas", "matplotlib", "torch", "ml_dtypes", "IPython"}} & set(sys.modules)
assert "cupy" not in sys.modules or lk.cuda.device.gpu_name()
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert all(not entry.suffix for entry in (cache / "nvrtc").iterdir())
