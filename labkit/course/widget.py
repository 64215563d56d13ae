"""A picture to explore: sliders in a live notebook, and the picture alone for readers."""

from collections.abc import Callable, Sequence
from inspect import signature
from io import BytesIO
from typing import Any

import ipywidgets
from IPython import get_ipython
from IPython.display import Image, display


def explore(draw: Callable[..., Any], **choices: Sequence[Any]) -> None:
    """Show what `draw` plots, with a slider over the choices for each of its keywords.

    A slider starts at the keyword's default in `draw`, else at its first choice. The picture is an
    ordinary output, so it is still there when the notebook is read without a kernel.
    """
    defaults = signature(draw).bind_partial()
    defaults.apply_defaults()
    values = {name: defaults.arguments.get(name, options[0]) for name, options in choices.items()}
    sliders = {}
    if _someone_is_there():
        sliders = {name: _slider(name, options, values[name]) for name, options in choices.items()}
        display(ipywidgets.VBox(list(sliders.values())))
    picture = display(_picture(draw, values), display_id=True)

    def redraw(_change: object) -> None:
        picture.update(_picture(draw, {name: slider.value for name, slider in sliders.items()}))

    for slider in sliders.values():
        slider.observe(redraw, "value")


def _someone_is_there() -> bool:
    """Frontends let a cell ask for input. papermill and nbconvert do not."""
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel is not None and kernel.get_parent()["content"].get("allow_stdin", False)


def _slider(name: str, options: Sequence[Any], value: Any) -> ipywidgets.SelectionSlider:
    # A notebook's parameter can be set to a value that is not among the choices.
    options = list(options) if value in options else [value, *options]
    return ipywidgets.SelectionSlider(
        options=[(str(option), option) for option in options],
        value=value,
        description=name.replace("_", " "),
        continuous_update=False,
        style={"description_width": "initial"},
        layout={"width": "32em"},
    )


def _picture(draw: Callable[..., Any], values: dict[str, Any]) -> Image:
    import matplotlib.pyplot as plt

    draw(**values)
    figure, png = plt.gcf(), BytesIO()
    figure.savefig(png, format="png", dpi="figure")
    plt.close(figure)
    return Image(png.getvalue())
