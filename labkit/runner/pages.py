"""Results as HTML: an index, and a page a notebook. They hold no scripts and load nothing."""

import base64
import copy
import mimetypes
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import jinja2
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from labkit import __version__
from labkit.runner import outputs, static
from labkit.runner.inputs import Input, without_banners
from labkit.runner.result import Result, skips, tally

_TEMPLATES = Path(__file__).with_name("templates")


class Pages:
    def __init__(self, out: Path, sources: Sequence[Input]) -> None:
        self._out = out
        self._page_of = {os.path.realpath(each.path): f"{each.name}.html" for each in sources}
        # Its embed_images option parses each inline tag alone, and so empties <sup> and <a>.
        self._exporter = HTMLExporter(template_name="basic")
        self._exporter.log.disabled = True  # it warns of each plot without alternative text
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, trim_blocks=True
        )
        self._templates.globals.update(
            version=__version__,
            light_code=HtmlFormatter(style="default").get_token_style_defs(".highlight"),
            dark_code=HtmlFormatter(style="github-dark").get_token_style_defs(".highlight"),
        )

    def write_index(self, results: Sequence[Result]) -> None:
        page = self._templates.get_template("index.html").render(
            results=results, tally=tally(results), skips=skips(results)
        )
        outputs.write_text(self._out / outputs.INDEX, page)

    def write_notebook(self, source: Input, result: Result) -> None:
        try:
            body, trouble = self._cells(source), None
        except Exception as error:  # one odd output must not cost the other notebooks their report
            body, trouble = "", error
        page = self._templates.get_template("notebook.html").render(
            result=result, body=body, trouble=trouble
        )
        outputs.write_text(self._out / f"{source.name}.html", page)

    def _cells(self, source: Input) -> str:
        notebook = without_banners(copy.deepcopy(source.notebook))
        static.make_static(notebook)
        for cell in notebook.cells:
            # nbconvert turns each tag into a class.
            cell.metadata.tags.append(f"labkit-{cell.metadata.papermill.status}")
        folder = source.path.parent
        body, _ = self._exporter.from_notebook_node(notebook, {"metadata": {"path": str(folder)}})

        soup = BeautifulSoup(body, "html.parser")
        for element in soup.select("script, link, meta, base"):
            element.decompose()
        if failed := soup.select_one(".celltag_labkit-failed"):
            failed["id"] = "failed-cell"
        self._relink(soup, folder)
        _embed_images(soup, folder)
        return str(soup)

    def _relink(self, soup: BeautifulSoup, folder: Path) -> None:
        """Point links at a notebook's page, else at the file. One to nothing becomes plain text."""
        for link in soup.select("a[href]"):
            if not (target := _local_file(str(link["href"]), folder)):
                continue
            if not os.path.exists(target):
                link.unwrap()
                continue
            path = self._page_of.get(target) or os.path.relpath(target, self._out.resolve())
            _, separator, fragment = str(link["href"]).partition("#")
            link["href"] = quote(os.fsencode(path)) + separator + fragment


def _embed_images(soup: BeautifulSoup, folder: Path) -> None:
    for image in soup.select("img[src]"):
        file = _local_file(str(image["src"]), folder)
        mime = mimetypes.guess_type(file)[0] or ""
        if mime.startswith("image/") and os.path.isfile(file):
            content = base64.b64encode(Path(file).read_bytes()).decode()
            image["src"] = f"data:{mime};base64,{content}"


def _local_file(url: str, folder: Path) -> str:
    """The path that a URL names, or "" if it is remote or within the page."""
    parts = urlsplit(url)
    is_local = parts.path and not parts.scheme and not parts.netloc
    return os.path.realpath(folder / unquote(parts.path)) if is_local else ""
