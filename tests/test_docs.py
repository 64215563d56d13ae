"""The manual's examples print what it says they do, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from labkit.runner.kernel import environment

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A text block directly under a Python block is what that prints.
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```$(?:\s*^```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)
LINK = re.compile(r"\]\(([^)#:\s]+)(?:#[^)]*)?\)")
VERSION = re.compile(r"\b\d+\.\d+\.\d+\S*")


def examples(page):
    return list(EXAMPLE.finditer(page.read_text(encoding="utf-8")))


def printed_by(page, folder):
    """Each example's output. They run in a process of their own, since one may register an op."""
    source = ""
    for example in examples(page):
        # Each stands at its own line, so that a traceback points into the page.
        source += "\n" * (example.string.count("\n", 0, example.start("code")) - source.count("\n"))
        source += example["code"] + "print(end='\\f')\n"
    script = folder / f"{page.stem}_md.py"
    script.write_text(source, encoding="utf-8")
    (folder / "empty").mkdir()
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder / "empty",
        env=environment("cpu") | {"MPLBACKEND": "Agg"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split("\f")[:-1]


def words(text):
    """Libraries' versions vary, and the widths of columns with them."""
    return VERSION.sub("VERSION", text).split()


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_print_what_the_page_shows(page, tmp_path):
    for example, printed in zip(examples(page), printed_by(page, tmp_path), strict=True):
        if example["output"] is not None:
            assert words(printed) == words(example["output"]), f"It printed:\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = FENCED.sub("", page.read_text(encoding="utf-8"))
    targets = LINK.findall(re.sub(r"`[^`\n]*`", "", prose))
    assert [target for target in targets if not (page.parent / target).exists()] == []
