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


@pytest.mark.parametrize(
    "include, flags, is_cached",
    [
        ('#include "outer.h"', "", True),
        ("#include <outer.h>", "-I{}", True),
        ("#include <{}/outer.h>", "", True),
        ('/* a\nb */ # /* c */ include /* d */ \\\n"outer.h" // e', "", True),
        ('%:include"outer.h"', "", True),
        ('#inc\\\nlude "outer.h"', "", False),
        ('#include "out\\\ner.h"', "", False),
        ("#include_next <outer.h>", "-I{}", False),
        ('#define H "outer.h"\n#include/**/H', "", False),
        ('#if __has_include("outer.h")\n#include "outer.h"\n#endif', "", False),
        ("", "--pre-include={}/outer.h", False),
        ("", "-include={}/outer.h", False),
    ],
)
def test_an_edited_header_is_noticed(tmp_path, compilations, include, flags, is_cached):
    (tmp_path / "k.cu").write_text(f"{include.format(tmp_path)}\n{SOURCE}")
    (tmp_path / "outer.h").write_text('#include "inner.h"')
    for number in (4, 5, 4):
        (tmp_path / "inner.h").write_text(f"#define VALUE {number}")
        assert value(tmp_path / "k.cu", flags.format(tmp_path)) == number
    assert len(compilations) == 3 - is_cached


@pytest.mark.parametrize(
    "include, header",
    [("value.h", "value.h"), ("math.h", "math.h"), ("cstdint", "cuda/std/cstdint")],
    ids=["the user's own", "a stand-in", "one of NVIDIA's, included by another header"],
)
def test_a_new_header_that_shadows_another_is_noticed(tmp_path, include, header):
    source = f"#include <{include}>\n#ifndef VALUE\n#define VALUE 1\n#endif\n{SOURCE}"
    (tmp_path / "value.h").touch()
    flags = [f"-I{tmp_path}/first", f"-I{tmp_path}"]
    assert value(source, flags) == 1
    (tmp_path / "first" / header).parent.mkdir(parents=True)
    for number in (2, 3):
        rest = f"#include_next <{header}>" if "/" in header else ""
        (tmp_path / "first" / header).write_text(f"#define VALUE {number}\n{rest}")
        assert value(source, flags) == number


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
assert "cupy" not in sys.modules or sys.modules["labkit.devices.choice"].gpu_name()
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert all(not entry.suffix for entry in (cache / "nvrtc").iterdir())
