"""A progress bar, for a terminal or a notebook and never for a log."""

import sys
from typing import Any

from tqdm import tqdm

_DELAY = 1  # seconds


def bar(total: int, name: str, unit: str, shown: bool = True) -> tqdm:
    """It appears once the work has taken a second, and is wiped when it is closed."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    in_notebook = hasattr(shell, "kernel")
    return tqdm(
        total=total,
        desc=name,
        unit=f" {unit}",
        unit_scale=total > 10_000,
        delay=_DELAY,
        leave=False,
        file=_CellOutput() if in_notebook else sys.stderr,
        disable=not (shown and (in_notebook or sys.stderr.isatty())),
    )


class _CellOutput:
    """One line of text that is updated in place. A widget would outlive its kernel as an error."""

    encoding = "utf-8"
    _handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        line = {"text/plain": text.strip()}
        if self._handle:
            self._handle.update(line, raw=True)
        elif text.strip():
            self._handle = display(line, raw=True, display_id=True)

    def flush(self) -> None:
        """Nothing is held back."""
