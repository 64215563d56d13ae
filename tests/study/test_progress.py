import io
import sys

import pytest

from labkit.study import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "stream, shown, drawn",
    [(Terminal, True, True), (Terminal, False, False), (io.StringIO, True, False)],
)
def test_a_bar_is_drawn_only_in_a_terminal(monkeypatch, stream, shown, drawn):
    monkeypatch.setattr(progress, "_DELAY", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    with progress.bar(2, "mine", "cases", shown) as bar:
        bar.update()
    assert ("mine" in sys.stderr.getvalue()) == drawn
