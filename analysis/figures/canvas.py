"""The look that all figures share. It is set on each artist, since rcParams and the backend are the user's."""

import io
import math
import threading
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from ..wording import shortened

SIZE = 5.5, 3.9  # inches: the text width of a one-column paper
INK, FAINT = "#22262b", "#d9dde2"
PALETTE = [  # Okabe and Ito's colours come first, which colour-blind readers can tell apart
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255", "#999933", "#332288",
    "#44AA99", "#AA4499",
]  # fmt: skip
SERIES_COLOURS = {"step": "#0072B2", "step/2": "#009E73", "step/4": "#CC79A7", "extrapolated": "#D55E00"}
SERIES_NAMES = {"step": "γ", "step/2": "γ/2", "step/4": "γ/4", "extrapolated": "extrapolated"}
SERIES_LINES = {"step": "-", "step/2": ":", "step/4": "-.", "extrapolated": "--"}
LARGEST = 1e40  # a diverged run's values beyond this would overflow an axis

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_rendering = threading.Lock()  # Matplotlib's font caches are shared between threads


def new_axes() -> Axes:
    return Figure(figsize=SIZE, layout="constrained", facecolor="white").add_subplot()


def render(ax: Axes, format: str, dpi: int = 300) -> bytes:
    figure: Any = ax.figure
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
    with _rendering, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer := io.BytesIO(), format=format, dpi=dpi, metadata=undated)
    return buffer.getvalue()


def literal(text: str) -> dict[str, Any]:
    """The options under which a user's text is never taken for TeX, and its letters have a font if one is installed."""
    fonts = sorted({font for letter in text if ord(letter) > 0x3FF and (font := _font_with(letter))})
    return {"parse_math": False, "usetex": False} | ({"family": [*rcParams["font.family"], *fonts]} if fonts else {})


@cache
def _font_with(letter: str) -> str | None:
    fonts = [font for font in font_manager.fontManager.ttflist if not font.name.startswith("Last Resort")]
    with _rendering:
        for font in sorted(fonts, key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.name)):
            if font.style == "normal" and font_manager.get_font(font.fname).get_char_index(ord(letter)):
                return font.name
    return None


def drawable(values: np.ndarray, positive: bool = False) -> np.ndarray:
    return np.where((abs(values) < LARGEST) & (values > (1 / LARGEST if positive else -np.inf)), values, np.nan)


def tick(value: float, _: Any = None, powers: bool = False) -> str:
    if value in (0, 1, 10) or (1e-3 <= abs(value) < 1e5 and not powers):
        return f"{value:,.8g}".replace("-", "−")
    digits, power = f"{value:.6e}".split("e")
    digits = digits.rstrip("0").rstrip(".").replace("-", "−")
    return f"{digits}×10".removeprefix("1×") + str(int(power)).translate(_SUPERSCRIPTS)


def finish(ax: Axes, x: str, y: str, whole: str = "") -> None:
    """Label the axes and choose their ticks, once the data is drawn. `whole` names the axes that count things."""
    ax.set_xlabel(x, fontsize=10, **literal(x))
    ax.set_ylabel(y, fontsize=10, **literal(y))
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    ax.set_axisbelow(True)
    ax.grid(color=FAINT, linewidth=0.5)
    for name, axis, (low, high) in ("x", ax.xaxis, ax.get_xlim()), ("y", ax.yaxis, ax.get_ylim()):
        decades = 0.0
        if axis.get_scale() == "log":
            decades = abs(math.log10(high / low))
            steps = (1.0,) if decades > 2.2 else (1.0, 2.0, 5.0)
            axis.set_major_locator(LogLocator(subs=steps, numticks=9) if decades > 0.9 else MaxNLocator(5))
            axis.set_minor_locator(NullLocator())
            axis.set_minor_formatter(NullFormatter())
        else:
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=name in whole, min_n_ticks=1))
        if axis.get_scale() == "log" or abs(high - low) > 1e-4 * max(abs(low), abs(high)):
            axis.set_major_formatter(FuncFormatter(partial(tick, powers=decades > 2.2)))


def key(**style: Any) -> Line2D:
    return Line2D([], [], **{"color": INK, "linewidth": 1.2} | style)


def _columns(names: list[str]) -> int:
    """As many as fit the figure's width, where a line's sample is as wide as seven letters."""
    widths = np.array([len(name) + 7 for name in names])
    counts = range(1, min(len(names), 6) + 1)
    return max((n for n in counts if sum(part.max() for part in np.array_split(widths, n)) <= 77), default=1)


def make_room(ax: Axes) -> None:
    """Lengthen a figure of our own by its legend, so that the axes keep their size."""
    if box := ax.get_legend():
        names = [text.get_text() for text in box.get_texts()]
        figure: Any = ax.figure
        figure.set_figheight(SIZE[1] + 0.18 * ((len(names) - 1) // _columns(names)))


def legend(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """Under the axes, where it hides no data."""
    if not entries:
        return
    names = [shortened(name, 60) for _, name in entries]
    columns = _columns(names)
    box = ax.legend(
        [handle for handle, _ in entries], names, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4.2,
        ncols=columns, frameon=False, fontsize=8.5, columnspacing=1.3,
    )  # fmt: skip
    for text in box.get_texts():
        text.set(**literal(text.get_text()))


def say(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", fontsize=10, color=INK, **literal(text))
    ax.set_axis_off()
