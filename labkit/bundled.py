"""Where the lessons, their kernels and the GPU recordings are, in a checkout or a wheel."""

import os
from pathlib import Path

from labkit.errors import ArgumentError

# A kernels/ folder that holds this file is the lessons' own, and not some other project's.
KERNELS_MARKER = ".labkit-kernels"

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent


def notebooks_dir() -> Path:
    return ROOT / "notebooks"


def recordings_dir() -> Path:
    """The folder of GPU recordings. It does not exist until a GPU has made some."""
    return ROOT / "recordings" if ROOT.name == "_bundled" else ROOT / "tests" / "hardware"


def lab_dir() -> Path:
    """The folder that holds notebooks/ and kernels/: the user's copy, else the bundled one.

    A copy is found from any working directory inside it. Its notebooks also set LABKIT_COPY,
    because plain papermill leaves the working directory wherever it was started.
    """
    places = [Path.cwd(), *Path.cwd().parents]
    if copy := os.environ.get("LABKIT_COPY"):
        places.append(Path(copy))
    for place in places:
        if os.path.isfile(place / "kernels" / KERNELS_MARKER):
            return place
    return ROOT


def kernels_dir() -> Path:
    """The lessons' kernels: those in LABKIT_KERNELS, else those of `lab_dir`."""
    chosen = os.environ.get("LABKIT_KERNELS")
    if not chosen:
        return lab_dir() / "kernels"
    if not Path(chosen).is_dir():
        raise ArgumentError(
            f"LABKIT_KERNELS is {chosen!r}, which is not a folder. "
            "Point it at a copy of the lessons' kernels, or unset it."
        )
    return Path(chosen).resolve()
