"""Figures, as Matplotlib axes and as files."""

import sys
import threading
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from ...network.errors import InputError
from ..folder import make_folder
from ..results import Run
from ..stationary import ESTIMATES
from ..tables import Measured
from ..wording import shortened
from . import canvas, setting, stationary
from .catalogue import Entry, catalogue
from .coupling import coupling
from .progress import progress

FORMATS = ("pdf", "png", "svg")
_OF_ONE_RUN = {
    "bias": stationary.bias_and_noise,
    "iterates": stationary.iterates,
    "graph": setting.graph,
    "holdings": setting.holdings,
}
_OF_ANY = {"coupling": coupling, "agreement": stationary.agreement}


def plot(result: Measured, kind: str, ax: Axes | None = None, title: str | None = None, **options: Any) -> Axes:
    """`title` is by default the scenario's name."""
    if kind in _OF_ONE_RUN and isinstance(result, Run):
        draw: Any = _OF_ONE_RUN[kind]
    elif kind in ESTIMATES and not isinstance(result, Run):
        draw, options = stationary.scaling, options | {"quantity": kind}
    elif kind in _OF_ONE_RUN:
        raise InputError(f"`{kind}` is a figure of one run; choose it, as in .runs[0].plot({kind!r})")
    elif kind in _OF_ANY:
        draw = _OF_ANY[kind]
    else:
        try:
            draw, options = progress, options | {"metric": result.require_recorded(kind)}
        except InputError as error:
            others = _OF_ONE_RUN if isinstance(result, Run) else ESTIMATES
            raise InputError(f"{error}. The other figures are {', '.join(others)} and agreement") from None
    given, ax = ax, ax or _users_axes()
    draw(result, ax, **options)
    if given is None:
        canvas.make_room(ax)
    if text := shortened(result.name, 64) if title is None else title:
        ax.set_title(text, fontsize=10, **canvas.literal(text))
    return ax


def _users_axes() -> Axes:
    """A notebook or `plt.show()` shows only pyplot's figures. Elsewhere pyplot stays out, with its backend."""
    wanted = "matplotlib.pyplot" in sys.modules or "ipykernel" in sys.modules
    if not wanted or threading.current_thread() is not threading.main_thread():
        return canvas.new_axes()
    from matplotlib import pyplot

    return pyplot.subplots(figsize=canvas.SIZE, layout="constrained")[1]


def drawn(result: Measured, entry: Entry, title: str | None = "") -> Axes:
    canvas.make_room(ax := plot(result, entry.kind, canvas.new_axes(), title, **entry.options))
    return ax


def write_figures(result: Measured, folder: Path, format: str) -> list[Path]:
    if format not in FORMATS:
        raise InputError(f"the format of figures should be {', '.join(FORMATS)}; not {format!r}")
    make_folder(folder)
    entries = {folder / f"{entry.name.replace('/', '-')}.{format}": entry for entry in catalogue(result)}
    for path, entry in entries.items():
        path.write_bytes(canvas.render(drawn(result, entry), format))
    return list(entries)
