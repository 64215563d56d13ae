"""Misuse exits 2 with its cause, before any notebook runs or any file changes."""

import json
import math

import pytest

from labkit.devices.choice import gpu_name
from labkit.runner.inputs import gather
from labkit.runner.parameters import parse_value
from tests.runner.support import labkit, write_notebook


@pytest.fixture
def refuses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_notebook(tmp_path / "a.ipynb", "1", parameters="size = 1")

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def refuses(*args, saying, env=None):
        before = files()
        command = labkit("run", *args, env=env)
        assert command.exit_code == 2
        assert saying in command.stderr
        assert files() == before

    return refuses


@pytest.mark.parametrize(
    "args, saying",
    [
        ("missing.ipynb", "missing.ipynb does not exist"),
        ("-p sise 2", "Unknown parameter 'sise'. The notebooks take: size."),
        ("--out .", "would overwrite a.ipynb"),
        ("--out a.ipynb", "Cannot write results to a.ipynb"),
        ("--timeout 0", "positive number"),
        ("--timeout nan", "positive number"),
        ("--jobs 0", "at least 1"),
        ("--device tpu", "tpu"),
    ],
)
def test_bad_arguments(refuses, args, saying):
    refuses("a.ipynb", *args.split(), saying=saying)


@pytest.mark.skipif(gpu_name() is not None, reason="this machine has a GPU")
def test_asking_for_a_gpu_that_is_not_there(refuses):
    refuses("a.ipynb", "--device", "gpu", saying="gpu")
    refuses("a.ipynb", env={"LABKIT_DEVICE": "gpu"}, saying="gpu")


def test_an_output_that_is_an_input_by_another_name(refuses, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "inner", target_is_directory=True)
    write_notebook(tmp_path / "inner" / "b.ipynb", "1")
    refuses("inner/b.ipynb", "--out", "link", saying="would overwrite")


def test_an_output_that_is_someones_own_notebook(refuses, tmp_path):
    write_notebook(tmp_path / "mine" / "a.ipynb", "2")
    refuses("a.ipynb", "--out", "mine", saying="not from an earlier run")


def test_a_folder_without_notebooks(refuses, tmp_path):
    (tmp_path / "empty").mkdir()
    refuses("empty", saying="holds no notebooks")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"cells": [',
        b"[]",
        b"{}",
        b"\xff\xfe\x00",
        b'{"nbformat": 99}',
        b'{"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [{"cell_type": "code"}]}',
    ],
)
def test_a_malformed_notebook(refuses, tmp_path, content):
    (tmp_path / "bad.ipynb").write_bytes(content)
    refuses("a.ipynb", "bad.ipynb", saying="bad.ipynb is not a valid notebook")


def test_a_notebook_in_another_language(refuses, tmp_path):
    notebook = json.loads((tmp_path / "a.ipynb").read_text())
    notebook["metadata"]["kernelspec"] = {"name": "ir", "display_name": "R", "language": "R"}
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook))
    refuses("a.ipynb", saying="written in R")


@pytest.mark.parametrize("minor", [2, 5])
def test_a_notebook_without_cell_ids_is_accepted(tmp_path, minor):
    cell = {"cell_type": "code", "source": ["1"], "metadata": {}}
    notebook = {"nbformat": 4, "nbformat_minor": minor, "metadata": {}, "cells": [cell]}
    (tmp_path / "index.ipynb").write_text(json.dumps(notebook))
    [source] = gather([tmp_path])
    assert source.notebook.cells[0].source == "1"
    assert source.name == "index-2"  # index.html is the report's


@pytest.mark.parametrize(
    "text, want",
    [
        ("3", 3),
        ("1e-3", 0.001),
        ("nan", math.nan),
        ("-inf", -math.inf),
        ("-0.0", -0.0),
        ("0x1p-149", 2.0**-149),
        ("0xff", 255),
        ("True", True),
        ("false", False),
        ("None", None),
        ("(1, 'a')", [1, "a"]),
        ("'007'", "007"),
        ("add", "add"),
        ("float16", "float16"),
        ("", ""),
        ('a "b" \\ {c}', 'a "b" \\ {c}'),
    ],
)
def test_parameter_values(text, want):
    assert repr(parse_value(text)) == repr(want)
