"""A metric against rounds, or against what they cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from ...network.errors import InputError
from ..curves import AVERAGED, COSTS
from ..levels import level, only_first_order
from ..results import Run
from ..sweeps import Several
from ..tables import Measured
from ..wording import title
from . import canvas
from .canvas import PALETTE, SERIES_COLOURS, SERIES_LINES, SERIES_NAMES, drawable

_MOST_POINTS = 2000
_LINEAR = ("test_accuracy", *COSTS)


def chosen_series(result: Measured, series: str | Sequence[str] | None) -> list[str]:
    """By default all of one run's, and of several runs' those that a user would choose between."""
    known = list(dict.fromkeys(name for run in result.runs for name in run.series))
    if series is None:
        return known if isinstance(result, Run) else [name for name in known if "/" not in name]
    names = [series] if isinstance(series, str) else list(series)
    if unknown := set(names) - set(known):
        raise InputError(f"{result.name} has no series {', '.join(sorted(unknown))}; it has {', '.join(known)}")
    return names


def colours(count: int) -> list[Any]:
    return PALETTE[:count] if count <= len(PALETTE) else list(colormaps["viridis"](np.linspace(0, 0.92, count)))


def predicted_as(text: str, result: Measured) -> str:
    """The legend of a prediction that includes the noise."""
    rough = [only_first_order(run, series) for run in result.runs for series in run.series]
    return f"{text} ({'' if all(rough) else 'some '}noise to first order)" if any(rough) else text


def progress(
    result: Measured,
    ax: Axes,
    metric: str,
    against: str = "round",
    series: str | Sequence[str] | None = None,
    log_x: bool | None = None,
    theory: bool = True,
) -> None:
    if against not in ("round", *COSTS):
        raise InputError(f"`against` should be round, {', '.join(COSTS)}; not {against!r}")
    names, several = chosen_series(result, series), isinstance(result, Several)
    shown = [(number, run, curve) for number, run in enumerate(result.runs) if (curve := run.curve(metric))]
    if any(run.status != "diverged" for _, run, _ in shown):  # an explosion would flatten all the other curves
        ceiling = max(np.nanmax(drawable(c.values), initial=0) for _, run, c in shown if run.status != "diverged") * 100
    else:
        ceiling = np.inf
    if log_x is None:
        lengths = [run.manifest["rounds"] for _, run, _ in shown]
        decaying = not all(run.step for _, run, _ in shown)
        log_x = metric in AVERAGED or decaying or (several and (against != "round" or max(lengths) > 4 * min(lengths)))
    bands = [curve.band() for _, _, curve in shown]
    lowest = min(np.nanmin(drawable(means), initial=np.inf) for means, _ in bands)
    log_y = metric not in _LINEAR and lowest >= 0 and any((drawable(means, True) > 0).any() for means, _ in bands)

    palette, few = colours(len(result.runs)), len(result.runs) <= len(PALETTE)
    levels, top = set(), 0.0
    for (number, run, curve), (means, widths) in zip(shown, bands, strict=True):
        spent = np.broadcast_to(curve.rounds, means.shape) if against == "round" else run.spent(against, curve.rounds)
        assert spent is not None
        points = np.unique(np.linspace(0, len(curve.rounds) - 1, _MOST_POINTS).astype(int))
        for index, name in enumerate(run.series):
            if name not in names:
                continue
            colour = palette[number] if several else SERIES_COLOURS[name]
            x, y = drawable(spent[index, points], bool(log_x)), drawable(means[index, points], log_y)
            style: dict[str, Any] = {"linestyle": SERIES_LINES[name] if several and len(names) > 1 else "-"}
            style["label"] = f"{result.labels[number]}, {name}" if isinstance(result, Several) else name
            ax.plot(
                x,
                y,
                color=colour,
                linewidth=(1.0 if several else 1.3) if few else 0.6,
                marker="o" * (len(x) < 12),
                ms=3,
                **style,
            )
            top = max(top, np.nanmax(y, initial=0))
            if widths is not None and few:
                low = y - widths[index, points]
                low, high = np.maximum(low, y / 10) if log_y else low, drawable(y + widths[index, points])
                ax.fill_between(x, low, high, color=colour, alpha=0.12 if several else 0.18, linewidth=0)
            if theory and few and run.status != "diverged":
                bias = run.predicted(name).get("bias") if metric == "error" and not several else None
                whole, least = level(run, name, metric), np.nanmin(y, initial=np.inf)
                levels |= _levels(ax, colour, whole, bias, least, several, predicted_as("predicted level", result))

    if log_x and any(np.isfinite(line.get_xdata()).any() for line in ax.lines):
        ax.set_xscale("log")
    if log_y:
        ax.set_yscale("log")
    if metric == "test_accuracy":
        ax.set_ylim(max(ax.get_ylim()[0], 0), 1)
    elif 0 < ceiling < top:
        ax.set_ylim(lowest / 2 if log_y and lowest > 0 else None, ceiling)
    canvas.finish(ax, title(against), title(metric), whole="x")
    canvas.legend(
        ax, _entries(result, names, palette) + [(canvas.key(**dict(style)), text) for text, style in sorted(levels)]
    )


def _levels(
    ax: Axes, colour: Any, whole: float | None, bias: float | None, lowest: float, several: bool, name: str
) -> set[Any]:
    """A level far under the curve, such as zero to rounding, would only squeeze the picture."""
    drawn = set()
    distinct = bias if bias and not (whole and bias > 0.9 * whole) else None
    lines = (name, whole, ":" if several else "--", 1000), ("predicted bias", distinct, ":", 10)
    for text, value, line, depth in lines:
        if value and value > lowest / depth:
            ax.axhline(value, color=colour, linewidth=0.9, linestyle=line)
            drawn.add((text, (("linestyle", line), ("linewidth", 0.9))))
    return drawn


def _entries(result: Measured, names: list[str], palette: list[Any]) -> list[tuple[Any, str]]:
    if not isinstance(result, Several):
        return [
            (canvas.key(color=SERIES_COLOURS[name]), SERIES_NAMES[name]) for name in names if result.runs[0].series[1:]
        ]
    count = len(palette)
    named = range(count) if count <= len(PALETTE) else np.linspace(0, count - 1, 4).astype(int)
    entries = [(canvas.key(color=palette[number]), result.labels[number]) for number in named]
    return entries + [(canvas.key(linestyle=SERIES_LINES[name]), SERIES_NAMES[name]) for name in names if names[1:]]
