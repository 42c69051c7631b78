"""Figures of the tail: bias beside noise, the iterates themselves, and scaling across runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ...network.errors import InputError
from ..estimates import Estimate
from ..levels import best, prediction
from ..results import Run
from ..slopes import AXES, families, fit, resolved
from ..stationary import why_no_tail
from ..tables import Measured
from ..wording import title
from . import canvas
from .canvas import INK, PALETTE, SERIES_COLOURS, SERIES_LINES, SERIES_NAMES, drawable
from .progress import chosen_series, colours

_MOST_DOTS = 2500
_MOST_AGENTS = 16
_RADIUS = {1: 1.959964, 2: 2.447747}  # in standard deviations, of the region that holds 95% of a Gaussian


def _whiskers(estimates: list[Estimate]) -> np.ndarray:
    ends = [
        (estimate.value, estimate.value) if estimate.spread is None else estimate.interval for estimate in estimates
    ]
    return abs(np.array(ends, float).T - [estimate.value for estimate in estimates])


def bias_and_noise(run: Run, ax: Axes) -> None:
    if not any(tail.variance for tail in run.tails.values()):
        raise InputError(f"{run.name} has no bias or noise to draw: {why_no_tail(run) or 'state.npz is missing'}")
    entries, foreseen = [], False
    for shift, quantity, colour in (-0.2, "bias", "#3d5a80"), (0.2, "noise", "#98c1d9"):
        if all(estimates := [getattr(tail, quantity) for tail in run.tails.values()]):
            places, values = np.arange(len(estimates)) + shift, [estimate.value for estimate in estimates]
            ax.bar(places, values, 0.38, yerr=_whiskers(estimates), color=colour, error_kw={"linewidth": 0.9})
            predicted = np.array([prediction(run, series, quantity) for series in run.series], float)
            ax.plot(places, predicted, "D", color="#D55E00", markersize=5, markeredgecolor="white", clip_on=False)
            foreseen |= np.isfinite(predicted).any()
            entries.append((Patch(color=colour), quantity))
    ax.set(xlim=(-0.7, len(run.series) - 0.3), ylim=(0, None))
    canvas.finish(ax, "series", "distance")
    ax.set_xticks(range(len(run.series)), [SERIES_NAMES[name] for name in run.series])
    ax.grid(False, axis="x")
    canvas.legend(ax, entries + [(canvas.key(marker="D", linestyle="", color="#D55E00"), "predicted")] * int(foreseen))


def iterates(
    run: Run, ax: Axes, series: str | Sequence[str] | None = None, coordinates: Sequence[int] = (0, 1)
) -> None:
    arrays = run.arrays(["iterates", "iterate_rounds", "final"])
    if "final" not in arrays:
        raise InputError(f"{run.name} has saved no iterates yet")
    points = arrays["final"][None]
    late = arrays.get("iterate_rounds", np.zeros(0)) > run.manifest["tail_start"]
    if late.any() and late.sum() * arrays["iterates"].shape[2] > run.replicates:
        points = arrays["iterates"][late]
    agents, dimension = points.shape[3:]
    axes = list(coordinates) if dimension > 1 else [0]
    if dimension > 1 and (len(set(axes)) != 2 or not set(axes) <= set(range(dimension))):
        raise InputError(f"`coordinates` should be two different numbers from 0 to {dimension - 1}, not {coordinates}")
    who = np.unique(np.linspace(0, agents - 1, _MOST_AGENTS).astype(int))
    names = [name for name in run.series if "/" not in name] if series is None else chosen_series(run, series)

    def place(theta: np.ndarray) -> np.ndarray:
        """The chosen agents' x and y. With one coordinate, x is the agent."""
        chosen = drawable(theta[..., who[:, None], axes])
        return np.moveaxis(chosen, -1, 0) if dimension > 1 else np.stack(np.broadcast_arrays(who, chosen[..., 0]))

    marks: dict[str, Any] = {}
    for name in names:
        colour, predicted = SERIES_COLOURS[name], run.predicted(name)
        dots = place(points[:, run.series.index(name)]).reshape(2, -1, len(who))
        x, y = dots[:, :: -(-dots[0].size // _MOST_DOTS)].reshape(2, -1)
        crowded = len(x) > 300
        ax.plot(x, y, ".", color=colour, ms=3 if crowded else 6, alpha=0.3 if crowded else 0.7, mew=0, rasterized=True)
        marks[SERIES_NAMES[name]] = canvas.key(marker="o", linestyle="", color=colour, markersize=4)
        if predicted.get("fixed_point") is not None:
            fixed = place(np.array(predicted["fixed_point"]))
            (marks["Θ_det"],) = ax.plot(*fixed, "+", color=INK, markersize=5, markeredgewidth=0.8, zorder=4)
        if (covariance := best(predicted, "covariance")) is not None and predicted.get("mean") is not None:
            variances, directions = np.linalg.eigh(np.array(covariance)[np.ix_(axes, axes)])
            if variances.max() > 0:
                radii = _RADIUS[len(axes)] * directions * np.sqrt(np.maximum(variances, 0))
                turn = np.linspace(0, 2 * np.pi, 80)
                outline = np.stack([np.cos(turn), np.sin(turn)])
                outline = radii @ outline if dimension > 1 else outline * [[0.12], [radii[0, 0]]]
                outlines = outline[..., None] + place(np.array(predicted["mean"]))[:, None]
                marks["predicted 95%"] = ax.plot(*outlines, color=INK, linewidth=0.5, alpha=0.7, zorder=3)[0]
    if run.optimum is not None and dimension > 1:
        (marks["θ*"],) = ax.plot(*run.optimum[axes], "*", color="#F0E442", mec=INK, mew=0.7, markersize=11, zorder=5)
    elif run.optimum is not None:
        marks["θ*"] = ax.axhline(run.optimum[0], color=INK, linestyle="--", linewidth=0.9)
    labels = [f"θ[{axis}]" for axis in axes]
    canvas.finish(ax, *labels if dimension > 1 else ("agent", "θ"), whole="x" * (dimension == 1))
    canvas.legend(
        ax,
        [(mark, text) for text, mark in sorted(marks.items(), key=lambda item: item[0] not in SERIES_NAMES.values())],
    )


def scaling(
    result: Measured, ax: Axes, quantity: str, against: str = "step", series: str | Sequence[str] | None = None
) -> None:
    if against not in AXES:
        raise InputError(f"`against` should be {' or '.join(AXES)} for the {quantity} of several runs, not {against!r}")
    groups, names = families(result.runs, against), chosen_series(result, series)
    if not groups:
        raise InputError(f"no two runs of {result.name} differ in `{AXES[against]}` alone")
    entries, foreseen, few = [], False, len(groups) * len(names) <= len(PALETTE)
    for (group, runs), group_colour in zip(groups, colours(len(groups)), strict=True):
        for name in (name for name in names if name in runs[0].series):
            colour, marker = group_colour if len(groups) > 1 else SERIES_COLOURS[name], "os^v"[names.index(name)]
            points = {run: estimate for run in runs if (estimate := resolved(run, name, quantity))}
            if not points:
                continue
            x, y = [getattr(run, against) for run in points], [estimate.value for estimate in points.values()]
            style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.1}
            style["linestyle"] = SERIES_LINES[name] if len(groups) > 1 else "-"
            ax.plot(x, y, **style)
            if few:
                ax.errorbar(
                    x,
                    y,
                    np.minimum(_whiskers([*points.values()]), np.outer([0.9, np.inf], y)),
                    fmt="none",
                    color=colour,
                    linewidth=0.9,
                )
                predicted = drawable(np.array([prediction(run, name, quantity) for run in points], float), True)
                ax.plot(x, predicted, "D", color=colour, markerfacecolor="none", markersize=8, markeredgewidth=0.7)
                foreseen |= np.isfinite(predicted).any()
                fitted = fit(runs, against, name, quantity)
                text = ", ".join(filter(None, [group, SERIES_NAMES[name] if names[1:] or not group else ""]))
                entries.append((canvas.key(**style), text + (f": slope {fitted['slope']:.2f}" if fitted else "")))
    if not ax.lines:
        return canvas.say(ax, f"No run's {title(quantity)} stands clear of zero.")
    ax.set(xscale="log", yscale="log")
    canvas.finish(ax, "step γ" if against == "step" else "agents m", title(quantity))
    if foreseen:
        entries.append((canvas.key(marker="D", linestyle="", markerfacecolor="none"), "predicted"))
    if not few:
        ends = [(canvas.key(color=colours(len(groups))[end]), groups[end][0]) for end in (0, -1)]
        entries = ends + [(canvas.key(linestyle=SERIES_LINES[name]), SERIES_NAMES[name]) for name in names]
    canvas.legend(ax, entries)


def agreement_points(result: Measured, quantity: str) -> list[tuple[float, float, bool]]:
    return [
        (predicted, estimate.value, run.tails[series].settled is not False)
        for run in result.runs
        for series in run.series
        if (estimate := resolved(run, series, quantity))
        and (predicted := prediction(run, series, quantity) or 0) > 1e-6 * estimate.value
    ]


def agreement(result: Measured, ax: Axes) -> None:
    entries = []
    for quantity, colour in ("bias", PALETTE[0]), ("noise", PALETTE[1]):
        if points := agreement_points(result, quantity):
            predicted, measured, settled = np.array(points).T
            faces = [colour if flag else "none" for flag in settled]
            ax.scatter(predicted, measured, s=20, edgecolors=colour, facecolors=faces, linewidths=0.8, zorder=3)
            entries.append((canvas.key(marker="o", linestyle="", color=colour, markersize=4), quantity))
    if not entries:
        raise InputError(f"{result.name} has no measurement for which there is a prediction")
    ax.set(xscale="log", yscale="log")
    ends = min(ax.get_xlim() + ax.get_ylim()), max(ax.get_xlim() + ax.get_ylim())
    (diagonal,) = ax.plot(ends, ends, color=INK, linewidth=0.7)
    canvas.finish(ax, "predicted", "measured")
    hollow = canvas.key(marker="o", linestyle="", markerfacecolor="none", markersize=4)
    canvas.legend(ax, [*entries, (hollow, "not settled"), (diagonal, "equal")])
