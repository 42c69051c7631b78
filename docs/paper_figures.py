"""Run the papers' scenarios, draw the figures of papers.md, and print its numbers.

    python docs/paper_figures.py [FOLDER]

The runs go under FOLDER (runs/papers by default), and those that are there already are reused.
"""

import io
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from gossiplab.analysis import load
from gossiplab.analysis.figures import canvas
from gossiplab.orchestration import check, run

RUNS = Path(sys.argv[1] if sys.argv[1:] else "runs/papers")
HERE = Path(__file__).parent
LEVELS = ("bias", 1), ("graph_variance", 0.5)
GRAPHS = ["complete", "clusters", "ring"]


def result(name, source=None, overrides=None):
    return load(RUNS / name) if (RUNS / name).exists() else run(source or name, RUNS / name, overrides, report=False)


def panels(rows, columns, width, height, **options):
    return Figure((width, height), layout="constrained").subplots(rows, columns, squeeze=False, **options)


def save(axes, name):
    """In 128 colours, which makes the file a third of the size."""
    picture = Image.open(io.BytesIO(canvas.render(axes[0, 0], "png", dpi=90))).convert("RGB")
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(HERE / "figures" / f"{name}.png", optimize=True)


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def figure1():
    sweep, shape = result("figure1"), (2, 3, 4)  # the data, the graph, the agents
    runs, tables = (np.array(cells, object).reshape(shape) for cells in (sweep.runs, check("figure1")["cells"]))
    curves, scaling = panels(2, 3, 10, 6, sharex=True, sharey="row"), panels(1, 2, 10, 4)
    for row, data in enumerate(["heterogeneous", "homogeneous"]):
        for column, graph in enumerate(GRAPHS):
            ax, cells, colour = curves[row, column], runs[row, column], canvas.PALETTE[column]
            for cell, shade in zip(cells, canvas.PALETTE, strict=False):
                rounds, (values,) = cell.curve("fixed_point_error")
                mean, spread = values.mean(axis=0), values.std(axis=0, ddof=1)
                ax.semilogy(rounds, mean, color=shade, linewidth=1.1, label=f"m = {cell.agents}")
                ax.fill_between(rounds, mean - spread, mean + spread, color=shade, alpha=0.2, linewidth=0)
            ax.set(title=f"{graph}, {data}", xlim=(0, 40_000), ylim=(1e-4, 1))
            canvas.finish(ax, "round" * row, "distance to Θ_det" * (column == 0))
            agents, measured = [cell.agents for cell in cells], [cell.tails["step"].variance.value for cell in cells]
            predicted = np.array([table["linearised_variance"] for table in tables[row, column]])
            first_order = np.array([np.trace(table["covariance"]) for table in tables[row, column]])
            scaling[0, row].loglog(agents, measured, "o", color=colour, label=f"{graph}, measured")
            scaling[0, row].loglog(agents, predicted, color=colour, linewidth=1, label=f"{graph}, with the graph")
            print(data, graph, f"slope {slope(agents, measured):.3f}; measured over the first order,", end=" ")
            print(
                np.round(measured / first_order, 2),
                "and over the one with the graph",
                np.round(measured / predicted, 2),
            )
        scaling[0, row].loglog(agents, first_order, "k:", label="first order")
        scaling[0, row].set_title(data)
        canvas.finish(scaling[0, row], "agents m", "stationary variance")
    curves[0, 0].legend(frameon=False)
    scaling[0, 0].legend(frameon=False, fontsize=8)
    save(curves, "figure1")
    save(scaling, "speed_up")


def figure2():
    axes = panels(1, 2, 10, 4.2)
    for ax, name, title in zip(axes[0], ["figure2_left", "figure2_right"], ["exact", "sampled"], strict=True):
        cell = result(name)
        cell.plot("error", ax, title=f"{title} gradients")
        for series, tail in cell.tails.items():
            print(
                name, series, f"bias {tail.bias.value:.2e} ± {tail.bias.spread or 0:.0e}, noise {tail.noise.value:.2e}"
            )
            print("  predicted", *(f"{cell.predicted(series)[key] ** power:.2e}" for key, power in LEVELS))
    save(axes, "figure2")
    tables = [check("figure2_left", {"seed": seed})["series"] for seed in range(100)]
    plain, extrapolated = (np.array([table[name]["bias"] for table in tables]) for name in ("step", "extrapolated"))
    for name, values in ("bias", plain), ("gain", plain / extrapolated):
        print(f"{name} over 100 seeds, at 0, 5, 50, 95 and 100%:", np.percentile(values, [0, 5, 50, 95, 100]).round(4))
    print("seeds with a gain under 20:", (plain < 20 * extrapolated).sum())


def bias_against_step():
    sweep, axes = result("bias_against_step"), panels(1, 1, 6, 4.2)
    sweep.plot("bias", axes[0, 0], title="")
    for series in "step", "extrapolated":
        biases = [cell.tails[series].bias.value for cell in sweep.runs]
        print(series, f"slope {slope([cell.step for cell in sweep.runs], biases):.3f}")
    save(axes, "bias_against_step")


def noise_bias():
    settings = {"problem.stream": "iid", "network.graph": "complete", "rounds": 2_500_000, "replicates": 64}
    settings |= {"algorithm": {"kind": "dsgd", "step": 0.05}, "record": {"points": 2, "tail": 0.95}}
    cell = result("noise_bias", HERE.parent / "tests/reference/logistic.toml", settings)
    shifts = (cell.tail_mean["step"] - cell.theory["fixed_point"]).mean(axis=1)
    print(
        "noise bias", shifts.mean(axis=0), "±", shifts.std(axis=0, ddof=1) / 8, "predicted", cell.theory["noise_bias"]
    )


def contraction():
    sweep, axes = result("contraction"), panels(1, 1, 6, 3.8)
    rounds, distances = sweep.plot("coupling", axes[0, 0], title="").lines[0].get_data()
    factor = sweep.runs[0].theory["contraction"]
    print(f"contraction {(distances[-1] / distances[0]) ** (1 / rounds[-1]):.5f}, against the bound {factor:.5f}")
    save(axes, "contraction")


def nonconvex_rate():
    sweep, axes, horizons = result("nonconvex_rate"), panels(1, 2, 10, 3.8), np.geomspace(1e3, 1e6, 7)
    metrics = {"weighted_squared_gradient_norm": "‖h̄‖² at τ", "weighted_consensus_error": "consensus error at τ"}
    for ax, (metric, label) in zip(axes[0], metrics.items(), strict=True):
        for cell, settings, colour in zip(sweep.runs, sweep.settings, canvas.PALETTE, strict=False):
            rounds, (values,) = cell.curve(metric)
            mean, name = values.mean(axis=0), settings["network.schedule"]
            levels = np.interp(horizons, rounds, mean)
            ax.loglog(
                rounds[1:],
                mean[1:],
                "-" if name == "static" else "--",
                color=colour,
                label=f"{name}: slope {slope(horizons, levels):.2f}",
            )
            print(metric, name, f"slope {slope(horizons, levels):.3f}")
        law = np.log(horizons) / np.sqrt(horizons)
        ax.loglog(horizons, 1.6 * levels[0] * law / law[0], "k:", label=f"log T/√T: slope {slope(horizons, law):.2f}")
        canvas.finish(ax, "rounds T", label)
        ax.legend(frameon=False)
    save(axes, "nonconvex_rate")


if __name__ == "__main__":
    for draw in figure1, figure2, bias_against_step, noise_bias, contraction, nonconvex_rate:
        draw()
