"""Figures of what a run was given: its graph, and who holds what data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch

from ...network.errors import InputError
from ..results import Run
from ..wording import shortened
from . import canvas
from .canvas import INK, PALETTE
from .progress import colours

_MOST_NODES, _MOST_EDGES, _MOST_NAMED = 150, 3000, 32
_PIXELS = 120  # the side of a large graph's adjacency picture
_MOST_BARS = 200


def graph(run: Run, ax: Axes) -> None:
    if not (setup := run.setup):
        raise InputError(f"{run.name} has saved no graph yet")
    agents, directed = int(setup["agents"]), bool(setup["directed"])
    if "edges" not in setup:
        return canvas.say(ax, f"The complete graph on {agents:,} agents")
    edges = setup["edges"].reshape(-1, 2)
    if agents > _MOST_NODES or len(edges) > _MOST_EDGES:
        return _adjacency(ax, agents, edges if directed else np.concatenate([edges, edges[:, ::-1]]))
    places = _layout(agents, edges)
    start, end = places[edges[:, 0]], places[edges[:, 1]]
    alpha = float(np.clip(150 / max(len(edges), 1), 0.12, 0.8))
    ax.add_collection(LineCollection(list(np.stack([start, end], 1)), colors="#66707a", linewidths=0.8, alpha=alpha))
    if directed:
        heading = (end - start) / np.maximum(np.linalg.norm(end - start, axis=1, keepdims=True), 1e-9)
        ax.quiver(
            *(0.35 * start + 0.65 * end).T, *heading.T, color="#66707a", alpha=alpha, angles="xy", pivot="mid",
            units="inches", scale=11, width=0.012, headwidth=6, headlength=8, headaxislength=7,
        )  # fmt: skip
    numbered = agents <= _MOST_NAMED and "names" not in setup
    ax.scatter(*places.T, s=170 if numbered else 40, color=PALETTE[0], edgecolors="white", linewidths=0.8, zorder=3)
    for agent, place in enumerate(places if agents <= _MOST_NAMED else ()):
        text = str(agent) if numbered else shortened(str(setup["names"][agent]), 16)
        ax.annotate(
            text, tuple(place), (0, -0.5 if numbered else 8), textcoords="offset points", ha="center", va="center",
            fontsize=7, color="white" if numbered else INK, zorder=4, **canvas.literal(text),
        )  # fmt: skip
    ax.margins(0.08)
    ax.set_aspect("equal", "datalim")
    ax.set_axis_off()


def _layout(agents: int, edges: np.ndarray) -> np.ndarray:
    import networkx

    drawn = networkx.empty_graph(agents)
    drawn.add_edges_from(edges.tolist())
    # Where every agent has as many neighbours as each other and hears the next, a circle shows the pattern.
    circulant = len({degree for _, degree in drawn.degree}) == 1 and all(map(drawn.has_edge, drawn, range(1, agents)))
    places: Any = networkx.circular_layout(drawn) if circulant else networkx.kamada_kawai_layout(drawn)
    return np.array([places[agent] for agent in range(agents)])


def _adjacency(ax: Axes, agents: int, links: np.ndarray) -> None:
    side = min(agents, _PIXELS)
    rows, columns = (links.astype(np.int64) * side // agents).T
    counts = np.log1p(np.bincount(rows * side + columns, minlength=side * side).reshape(side, side))
    ax.imshow(
        np.ma.masked_equal(counts, 0), cmap="Blues", vmin=-counts.max() / 2, vmax=counts.max(),
        extent=(0, agents, agents, 0), origin="upper", interpolation="none",
    )  # fmt: skip
    canvas.finish(ax, "to agent", "from agent", whole="xy")
    ax.grid(False)


def holdings(run: Run, ax: Axes) -> None:
    if "rows" not in (setup := run.setup):
        raise InputError(f"the problem of {run.name} has no rows of data")
    counts = setup["label_counts"] if "label_counts" in setup else setup["rows"][:, None]
    names = [str(name) for name in setup["labels"]] if "label_counts" in setup else []
    if names:
        held = np.flatnonzero(counts.any(axis=0))
        names, counts = [names[index] for index in held], counts[:, held]
    agents = len(counts)
    bounds = np.linspace(0, agents, min(agents, _MOST_BARS) + 1).astype(int)
    heights = np.add.reduceat(counts, bounds[:-1]) / np.diff(bounds)[:, None]
    tops, palette = heights.cumsum(axis=1), colours(heights.shape[1])
    for top, height, colour in zip(tops.T, heights.T, palette, strict=True):
        ax.stairs(top, bounds - 0.5, baseline=top - height, fill=True, color=colour, linewidth=0)
    if agents <= 60:
        ax.vlines(bounds - 0.5, 0, tops.max(), color="white", linewidth=1.5)
    ax.set(xlim=(-0.5, agents - 0.5), ylim=(0, tops.max() * 1.03))
    canvas.finish(ax, "agent", "rows" if agents <= _MOST_BARS else "rows, mean over nearby agents", whole="x")
    ax.grid(False)
    if 1 < len(names) <= 20:
        canvas.legend(
            ax, [(Patch(color=colour), shortened(name, 20)) for colour, name in zip(palette, names, strict=True)]
        )
