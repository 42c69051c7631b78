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
from .progress import chosen_series, colours, predicted_as

_MOST_DOTS = 2500
_MOST_AGENTS = 16
_BOUND: dict[str, Any] = {"marker": "v", "linestyle": "", "markersize": 5, "markerfacecolor": "none"}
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
    if foreseen:
        entries.append((canvas.key(marker="D", linestyle="", color="#D55E00"), predicted_as("predicted", run)))
    canvas.legend(ax, entries)


def _late_iterates(run: Run) -> np.ndarray:
    """Of the shape (round, series, replicate, agent, coordinate): those kept in the tail, or else the last."""
    arrays = run.arrays(["iterates", "iterate_rounds", "final"])
    if "final" not in arrays:
        raise InputError(f"{run.name} has saved no iterates yet")
    late = arrays.get("iterate_rounds", np.zeros(0)) > run.manifest["tail_start"]
    if late.any() and late.sum() * arrays["iterates"].shape[2] > run.replicates:
        return arrays["iterates"][late]
    return arrays["final"][None]


def has_ellipse(run: Run, series: str) -> bool:
    predicted = run.predicted(series)
    return predicted.get("mean") is not None and bool(np.any(best(predicted, "covariance")))


def _ellipse(run: Run, series: str, axes: list[int]) -> np.ndarray:
    """Around the origin. With one coordinate it is a box around an interval."""
    variances, directions = np.linalg.eigh(np.array(best(run.predicted(series), "covariance"))[np.ix_(axes, axes)])
    radii, turn = _RADIUS[len(axes)] * directions * np.sqrt(np.maximum(variances, 0)), np.linspace(0, 2 * np.pi, 80)
    if len(axes) == 1:
        return np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) * [[max(0.15, run.agents / 80)], [radii[0, 0]]]
    return radii @ np.stack([np.cos(turn), np.sin(turn)])


def iterates(
    run: Run,
    ax: Axes,
    series: str | Sequence[str] | None = None,
    coordinates: Sequence[int] | None = None,
    centred: bool = False,
) -> None:
    """`centred` takes each agent's predicted mean off, which shows the noise however large the bias is."""
    points = _late_iterates(run)
    agents, dimension = points.shape[3:]
    who, plane = np.unique(np.linspace(0, agents - 1, _MOST_AGENTS).astype(int)), dimension > 1
    if coordinates is None or not plane:
        spreads = np.nan_to_num(np.ptp(drawable(points[:, 0][:, :, who]), axis=(0, 1, 2)))
        coordinates = sorted(np.argsort(-spreads, kind="stable")[:2].tolist())
    elif len(coordinates) != 2 or len(set(coordinates) & set(range(dimension))) != 2:
        raise InputError(f"`coordinates` should be two different numbers from 0 to {dimension - 1}, not {coordinates}")
    axes = list(coordinates)
    names = [name for name in run.series if "/" not in name] if series is None else chosen_series(run, series)
    if centred and any(run.predicted(name).get("mean") is None for name in names):
        raise InputError(f"theory gives no mean for {run.name} to centre the iterates on")

    def place(theta: Any, origin: Any = None) -> np.ndarray:
        """The chosen agents' x and y. With one coordinate, x is the agent."""
        chosen = drawable(np.asarray(theta)[..., who[:, None], axes])
        if origin is not None:
            chosen -= np.asarray(origin)[who[:, None], axes]
        return np.moveaxis(chosen, -1, 0) if plane else np.stack(np.broadcast_arrays(who, chosen[..., 0]))

    entries, marks = [], {}
    for name in names:
        colour, predicted = SERIES_COLOURS[name], run.predicted(name)
        origin = predicted["mean"] if centred else None
        dots = place(points[:, run.series.index(name)], origin).reshape(2, -1, len(who))
        x, y = dots[:, :: -(-dots[0].size // _MOST_DOTS)].reshape(2, -1)
        crowded = len(x) > 300
        ax.plot(x, y, ".", color=colour, ms=4 if crowded else 7, alpha=0.3 if crowded else 0.7, mew=0, rasterized=True)
        entries.append((canvas.key(marker="o", linestyle="", color=colour, markersize=4), SERIES_NAMES[name]))
        if not centred and (fixed := run.fixed_point(name)) is not None:
            (marks["Θ_det"],) = ax.plot(*place(fixed), "+", color=INK, ms=4, mew=0.6, zorder=4)
        if has_ellipse(run, name):
            centres = place(predicted["mean"], origin)[:, None, : 1 if centred and plane else None]
            outlines = _ellipse(run, name, axes)[..., None] + centres
            ax.plot(*outlines, color=colour, linewidth=1.4 if centred else 0.6, zorder=3)
            marks[predicted_as("predicted 95%", run)] = canvas.key(linewidth=0.8)
    if run.optimum is not None and not centred:
        if plane:
            (marks["θ*"],) = ax.plot(*run.optimum[axes], "*", color="#F0E442", mec=INK, mew=0.7, ms=11, zorder=5)
        else:
            marks["θ*"] = ax.axhline(run.optimum[0], color=INK, linestyle="--", linewidth=0.9)
    if not plane:
        ax.set_xlim(-0.6 - agents / 50, agents - 0.4 + agents / 50)
    labels = [f"θ[{axis}]" + " − predicted mean" * centred for axis in axes]
    canvas.finish(ax, labels[0] if plane else "agent", labels[-1], whole="" if plane else "x")
    canvas.legend(ax, entries + [(mark, text) for text, mark in marks.items()])


def scaling(
    result: Measured, ax: Axes, quantity: str, against: str = "step", series: str | Sequence[str] | None = None
) -> None:
    if against not in AXES:
        raise InputError(f"`against` should be {' or '.join(AXES)} for the {quantity} of several runs, not {against!r}")
    groups, names = families(result.runs, against), chosen_series(result, series)
    if not groups:
        raise InputError(f"no two runs of {result.name} differ in `{AXES[against]}` alone")
    entries, few = [], len(groups) * len(names) <= len(PALETTE)
    foreseen = moving = bounded = False
    for (group, runs), group_colour in zip(groups, colours(len(groups)), strict=True):
        for name in (name for name in names if name in runs[0].series):
            colour, marker = group_colour if len(groups) > 1 else SERIES_COLOURS[name], "os^P"[names.index(name)]
            text = ", ".join(filter(None, [group, SERIES_NAMES[name] if names[1:] or not group else ""]))
            points = {run: estimate for run in runs if (estimate := resolved(run, name, quantity))}
            if bounds := _upper_bounds(runs, against, name, quantity):
                ax.plot(*zip(*bounds, strict=True), color=colour, **_BOUND)
                bounded = True
            if not points:
                if bounds and few:
                    entries.append((canvas.key(color=colour, **_BOUND), text))
                continue
            x, y = np.array([(getattr(run, against), estimate.value) for run, estimate in points.items()]).T
            style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.1}
            style["linestyle"] = SERIES_LINES[name] if len(groups) > 1 else "-"
            steady = np.array([run.tails[name].settled is not False for run in points])
            ax.plot(x[steady], y[steady], **style)
            ax.plot(x[~steady], y[~steady], "x", color=colour, markersize=4)
            moving |= not steady.all()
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
                entries.append((canvas.key(**style), text + (f": slope {fitted['slope']:.2f}" if fitted else "")))
    if not ax.lines:
        return canvas.say(ax, f"No run's {title(quantity)} stands clear of zero.")
    ax.set(xscale="log", yscale="log")
    canvas.finish(ax, "step γ" if against == "step" else "agents m", title(quantity))
    if len(places := sorted({getattr(run, against) for _, runs in groups for run in runs})) <= 7:
        ax.set_xticks(places, [canvas.tick(float(f"{place:.3g}") if against == "step" else place) for place in places])
    if foreseen:
        text = "predicted" if "bias" in quantity else predicted_as("predicted", result)
        entries.append((canvas.key(marker="D", linestyle="", markerfacecolor="none"), text))
    if not few:
        ends = [(canvas.key(color=colours(len(groups))[end]), groups[end][0]) for end in (0, -1)]
        entries = ends + [(canvas.key(linestyle=SERIES_LINES[name]), SERIES_NAMES[name]) for name in names]
    entries += [(canvas.key(marker="x", linestyle="", markersize=4), "not settled")] * moving
    canvas.legend(ax, entries + [(canvas.key(**_BOUND), "95% upper bound")] * bounded)


def _upper_bounds(runs: list[Run], against: str, series: str, quantity: str) -> list[tuple[float, float]]:
    """Of the measurements that cannot be told from 0. Leaving them out would keep only those that came out large."""
    estimates = [(getattr(run, against), getattr(run.tails[series], quantity)) for run in runs]
    return [
        (x, top) for x, estimate in estimates if estimate and not estimate.resolved and (top := estimate.interval[1])
    ]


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
    canvas.finish(ax, predicted_as("predicted", result), "measured")
    hollow = canvas.key(marker="o", linestyle="", markerfacecolor="none", markersize=4)
    canvas.legend(ax, [*entries, (hollow, "not settled"), (diagonal, "equal")])
