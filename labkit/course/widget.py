"""A picture to explore: sliders in a live notebook, and the picture alone for readers."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from inspect import signature
from io import BytesIO
from typing import Any

import ipywidgets
from IPython import get_ipython
from IPython.display import display

# Once a widget's kernel is gone, JupyterLab shows "model not found", whatever else the output
# holds. So a hidden copy of the picture goes in the row above, and takes a dead widget's place.
_ROW = ".jp-OutputArea-child"
_STAND_IN = f"""<style>
{_ROW}:has(.labkit-still) + {_ROW}:not(:has(.labkit-live)) {{ display: none }}
{_ROW}:not(:has(+ {_ROW} .labkit-live)) .labkit-still {{ display: block !important }}
</style><img class="labkit-still" style="display:none" src="data:image/png;base64,%s">"""


def explore(draw: Callable[..., Any], **choices: Sequence[Any]) -> None:
    """Show what `draw` plots, with a slider over the choices for each of its keywords.

    A slider starts at the keyword's default in `draw`, else at its first choice. Without a kernel,
    a reader sees the picture alone.
    """
    defaults = signature(draw).bind_partial()
    defaults.apply_defaults()
    values = {name: defaults.arguments.get(name, options[0]) for name, options in choices.items()}
    png = _picture(draw, values)
    shown = {"image/png": b64encode(png).decode(), "text/plain": "<a plot>"}
    if _someone_is_there():
        sliders = {name: _slider(name, options, values[name]) for name, options in choices.items()}
        # Part of the widget, since a reloaded page forgets which plain output to update.
        picture = ipywidgets.Image(value=png, layout={"align_self": "flex-start"})

        def redraw(_change: object) -> None:
            picture.value = _picture(draw, {name: slider.value for name, slider in sliders.items()})

        for slider in sliders.values():
            slider.observe(redraw, "value")
        widget = ipywidgets.VBox([*sliders.values(), picture]).add_class("labkit-live")
        display({"text/html": _STAND_IN % shown["image/png"]}, raw=True)
        shown = widget._repr_mimebundle_() | shown
    display(shown, raw=True)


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


def _picture(draw: Callable[..., Any], values: dict[str, Any]) -> bytes:
    import matplotlib.pyplot as plt

    draw(**values)
    figure, png = plt.gcf(), BytesIO()
    figure.savefig(png, format="png", dpi="figure")
    plt.close(figure)
    return png.getvalue()
