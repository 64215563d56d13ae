"""Find and read the notebooks to run. Whatever is wrong with them is refused before any runs."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.reader import reads
from papermill.execute import ERROR_MARKER_TAG

from labkit import bundled
from labkit.errors import ArgumentError


@dataclass(frozen=True)
class Input:
    path: Path
    name: str  # of its outputs; unique within a run
    notebook: NotebookNode

    @property
    def is_lesson(self) -> bool:
        in_the_lab = self.path.resolve().parent == (bundled.lab_dir() / "notebooks").resolve()
        return in_the_lab and (bundled.notebooks_dir() / self.path.name).exists()

    @property
    def is_slow(self) -> bool:
        return any("slow" in cell.metadata.tags for cell in self.notebook.cells)

    @property
    def title(self) -> str:
        """The first heading, if there is one."""
        for cell in self.notebook.cells:
            if cell.cell_type == "markdown" and cell.source.startswith("# "):
                return cell.source.splitlines()[0].removeprefix("# ").replace("`", "")
        return ""


def gather(requests: Sequence[str | Path]) -> list[Input]:
    """Read the files, folders and lessons that are named, or every lesson if none is."""
    lessons = bundled.lab_dir() / "notebooks"
    paths: dict[Path, Path] = {}
    for request in requests or [lessons]:
        for path in _expand(Path(request), lessons):
            paths.setdefault(path.resolve(), path.absolute())

    inputs = []
    taken = {"index"}  # the report's own page
    for path in paths.values():
        name, repeat = path.stem, 1
        while name.casefold() in taken:
            repeat += 1
            name = f"{path.stem}-{repeat}"
        taken.add(name.casefold())
        inputs.append(Input(path, name, _ready_to_run(path)))
    return inputs


def _expand(request: Path, lessons: Path) -> list[Path]:
    if os.path.isdir(request):
        if found := sorted(request.glob("[!.]*.ipynb")):
            return found
        raise ArgumentError(f"{request} holds no notebooks. Name a folder with .ipynb files.")
    if os.path.exists(request):
        return [request]
    for lesson in lessons.glob("*.ipynb"):
        if str(request) in (lesson.stem, lesson.stem.partition("_")[0]):
            return [lesson]
    raise ArgumentError(
        f"{request} does not exist. Name a notebook, a folder of them, or a lesson by its number."
    )


def read(path: Path) -> NotebookNode:
    """A notebook of any format version, as a valid current one without its outputs."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about the cell ids that get repaired
            notebook = nbformat.convert(reads(path.read_text(encoding="utf-8-sig")), 4)
            notebook = nbformat.v4.upgrade(notebook)
            for cell in notebook.cells:
                if cell.cell_type == "code":
                    cell.update(outputs=[], execution_count=None)
            _, notebook = nbformat.validator.normalize(notebook, relax_add_props=True)
            nbformat.validate(notebook, relax_add_props=True)
    except OSError as error:
        raise ArgumentError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # nbformat raises whatever the malformed JSON leads it to
        cause = str(error).partition("\n")[0][:200]
        raise ArgumentError(
            f"{path} is not a valid notebook ({cause}). Check that it opens in JupyterLab."
        ) from None
    return notebook


def without_banners(notebook: NotebookNode) -> NotebookNode:
    """Drop the notices of a failed run. papermill's own way would drop code so tagged too."""
    notebook.cells = [
        cell
        for cell in notebook.cells
        if cell.cell_type == "code" or ERROR_MARKER_TAG not in cell.metadata.get("tags", [])
    ]
    return notebook


def _ready_to_run(path: Path) -> NotebookNode:
    notebook = without_banners(read(path))
    language = str(notebook.metadata.get("kernelspec", {}).get("language", "python"))
    if not language.lower().startswith("python"):
        raise ArgumentError(f"{path} is written in {language}. labkit runs Python notebooks only.")
    notebook.metadata.papermill = {"parameters": {}}
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        cell.metadata.setdefault("tags", [])
    return notebook
