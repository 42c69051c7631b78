"""The summary, the figures and the page."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from support import gossiplab

from gossiplab.analysis import load
from gossiplab.analysis.report import write_report
from gossiplab.orchestration import InputError, run
from gossiplab.orchestration.summary import print_summary

NAME = r"<script>alert(1)</script> $\frac$"
RING = {
    "name": NAME,
    "agents": 4,
    "rounds": 1000,
    "replicates": 8,
    "network": {"graph": "ring"},
    "problem": {"kind": "quadratic", "noise": 1.0},
    "algorithm": {"step": 0.1, "richardson_romberg": True},
}
pytestmark = pytest.mark.filterwarnings("error", "ignore::gossiplab.orchestration.api.DivergenceWarning")


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    return run(RING, tmp_path_factory.mktemp("report") / "ring [1]")


def summary(result, capsys):
    capsys.readouterr()
    print_summary(result)
    return capsys.readouterr().out


def test_a_run_leaves_a_plot_and_a_page_that_needs_nothing_else(ring):
    assert (ring.folder / "convergence.png").read_bytes().startswith(b"\x89PNG")
    page = (ring.folder / "report.html").read_text()
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    figures = {"error", "consensus error", "iterates", "graph", "error against gradients", "error against bytes"}
    assert figures <= set(re.findall(r'alt="([^"]*)"', page))
    assert "Predicted against measured" in page
    assert "<script>alert" not in page
    first = base64.b64decode(re.search(r'base64,([^"]*)"', page)[1]).decode()
    assert r"&lt;script&gt;alert(1)&lt;/script&gt; $\frac$" in first


def test_a_browser_shows_the_name_as_text_and_runs_none_of_it(ring, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium on PATH")
    probe = """<script>window.alert = () => { window.alerted = true; };
        addEventListener("load", () => { document.body.dataset.seen = encodeURIComponent(JSON.stringify({
            heading: document.querySelector("h1").innerText, title: document.title, alerted: !!window.alerted,
            widths: Array.from(document.images, image => image.naturalWidth),
            overflow: document.documentElement.scrollWidth > innerWidth })); });</script>"""
    page = tmp_path / "page.html"
    page.write_text((ring.folder / "report.html").read_text().replace("</head>", probe + "</head>"))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(unquote(re.search(r'data-seen="([^"]*)"', dom)[1]))
    assert seen["heading"] == seen["title"] == NAME
    assert not seen["alerted"]
    assert not seen["overflow"]
    assert len(seen["widths"]) >= 8
    assert all(seen["widths"])


def test_a_plot_shows_the_replicates_mean_and_the_name(ring):
    ax = ring.plot("error", against="bytes")
    means = (
        ring.metrics.filter(series="extrapolated").group_by("round", maintain_order=True).agg(pl.mean("error", "bytes"))
    )
    (line,) = (line for line in ax.lines if line.get_label() == "extrapolated")
    np.testing.assert_allclose(line.get_xydata(), means.select("bytes", "error").to_numpy())
    assert ax.get_title() == NAME
    own = Figure().add_subplot()
    assert ring.plot("graph", own, title="") is own


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_letter_that_the_default_font_lacks_is_drawn(ring, tmp_path):
    """Matplotlib ships STIX, which has this letter, and warns of one that it cannot draw."""
    ring.plot("error", title="graph 𝔊").figure.savefig(tmp_path / "plot.png")


def test_a_legend_says_when_the_noise_is_known_to_first_order_only(go, ring):
    large = go(RING, {"agents": 400, "rounds": 100, "replicates": 2})
    for kind in "error", "bias", "iterates":
        assert any("first order" in text for text in legend(large.plot(kind)))
        assert not any("first order" in text for text in legend(ring.plot(kind)))


def test_a_bias_that_cannot_be_told_from_zero_is_drawn_as_its_upper_bound(go):
    sweep = go(RING, {"problem.spread": 0.0, "sweep": {"algorithm.step": [0.05, 0.1]}})
    ax = sweep.plot("bias", series="step")
    (bounds,) = (line for line in ax.lines if line.get_marker() == "v")
    np.testing.assert_array_equal(bounds.get_ydata(), sweep.stationary.filter(series="step")["bias_high"])
    assert "95% upper bound" in legend(ax)


def test_the_predicted_ellipse_holds_most_iterates(ring):
    dots, outline = ring.plot("iterates", series="step", centred=True).lines
    assert outline.get_path().contains_points(dots.get_xydata()).mean() == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("eror", {}, "has error, .*other figures are bias"),
        ("error", {"against": "time"}, "should be round"),
        ("error", {"series": "half"}, "no series half"),
        ("iterates", {"coordinates": (0, 2)}, "from 0 to 1"),
        ("holdings", {}, "no rows"),
    ],
)
def test_a_figure_that_cannot_be_drawn_says_why(ring, kind, options, message):
    with pytest.raises(InputError, match=message):
        ring.plot(kind, **options)


def test_reports_from_threads_leave_matplotlib_as_it_was(ring, tmp_path):
    before = dict(dict.items(matplotlib.rcParams))
    with ThreadPoolExecutor(2) as pool:
        pages = list(pool.map(lambda name: write_report([ring.folder], tmp_path / name), ["a.html", "b.html"]))
    assert all(page.read_text().count("<img") >= 8 for page in pages)
    assert dict(dict.items(matplotlib.rcParams)) == before


def test_the_command_writes_figures_and_tables(ring, tmp_path):
    done = gossiplab(
        "report", ring.folder, "--out", "new/page.html", "--figures", "paper", "--csv", "tables", "--accuracy", 0.3,
        cwd=tmp_path, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )  # fmt: skip
    assert (done.returncode, done.stderr) == (0, "")
    assert all((tmp_path / line).stat().st_size for line in done.stdout.splitlines())
    figure = (tmp_path / "paper/error.pdf").read_bytes()
    assert figure.startswith(b"%PDF")
    assert b"/Type3" not in figure
    assert pl.read_csv(tmp_path / "tables/stationary.csv")["bias"].equals(ring.stationary["bias"])
    assert pl.read_csv(tmp_path / "tables/cost.csv")["accuracy"].to_list() == [0.3] * 3


def test_a_report_never_replaces_a_file_of_the_run(ring):
    with pytest.raises(InputError, match=r"ends in \.html"):
        write_report([ring.folder], ring.folder / "manifest.json")


def test_the_summary_sets_bias_and_noise_apart(ring, capsys):
    text = summary(ring, capsys)
    means = ring.tail_mean["step"]
    bias = np.linalg.norm(means.mean(axis=0) - ring.theory["optimum"], axis=1).mean()
    noise = np.sqrt((ring.tail_variance["step"].mean(axis=0) + means.var(axis=0, ddof=1)).sum(axis=1).mean())
    shown = re.search(r"(?m)^step +(\S+) ± (\S+) +(\S+) .* yes$", text)
    assert [float(shown[1]), float(shown[3])] == pytest.approx([bias, noise], rel=0.01)
    assert 0 < float(shown[2]) < noise / 10
    assert all(part in text for part in (NAME, "on 1 worker", str(ring.folder / "report.html")))


def test_the_summary_starts_without_the_heavy_libraries(ring):
    script = (
        "import sys; from gossiplab.analysis import load; from gossiplab.orchestration.summary import print_summary;"
        "print_summary(load(sys.argv[1])); assert not {'matplotlib', 'scipy.stats', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", script, ring.folder], check=True, capture_output=True, timeout=120)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"algorithm.step": 3.0}, r"Diverged by round \d+\. Try --set algorithm\.step=0\.\d"),
        ({"algorithm.step": 0.002}, r"(?s)Not settled.*resume \S+run0 --rounds \d{4,5}`.*needs twice the rounds"),
        ({"problem.spread": 0.0}, r"(?m)^step +< 0\.0"),
        ({"record.tail": 0}, "last error(?s:.*)`record.tail` is 0"),
        ({"network.faults.loss": 0.2}, "Broken assumption: .*one-way loss"),
        ({"algorithm.kind": "push_sum", "network.faults.delay": 30}, "Diverged.*Shorten the delay"),
        (
            {"algorithm.kind": "choco", "algorithm.compressor": {"kind": "random_k", "k": 1}, "problem.dimension": 10},
            "Diverged.*consensus_step=0.1",
        ),
    ],
)
def test_the_summary_says_what_went_wrong(go, capsys, changes, words):
    assert re.search(words, summary(go(RING, changes), capsys))


def test_a_sweep_has_one_table_and_one_page(go, capsys):
    cases = [{"name": f"_{NAME}"}, {"name": "wild", "algorithm.step": 3.0}, {"name": "small", "algorithm.step": 0.05}]
    sweep = go(RING | {"sweep": {"cases": cases}}, report=True)
    text = summary(sweep, capsys)
    assert "3 cells, of which 1 diverged" in text
    assert re.search(r"(?m)^wild +step .*diverged at \d+$", text)
    page = (sweep.folder / "report.html").read_text()
    assert 'alt="bias against step"' in page
    assert "[wild] Diverged" in page
    assert "<script>alert" not in page
    assert sweep.plot("error").get_legend().get_texts()[0].get_text() == f"_{NAME}"


@pytest.mark.parametrize("missing", ["state.npz", "metrics.parquet state.npz theory.json setup.npz events.jsonl"])
def test_a_folder_loads_before_its_files_are_written(ring, tmp_path, capsys, missing):
    folder = shutil.copytree(ring.folder, tmp_path / "copy", ignore=shutil.ignore_patterns(*missing.split(), "*.html"))
    manifest = {key: value for key, value in ring.manifest.items() if key != "state_round"}
    (folder / "manifest.json").write_text(json.dumps(manifest | {"status": "running", "round": 0}))
    unfinished = load(folder)
    assert unfinished.tail_mean == {}
    assert unfinished.stationary["bias"].to_list() == [None] * 3
    assert unfinished.metrics.is_empty() == ("metrics" in missing)
    assert len(unfinished.write_csv(tmp_path / "tables")) == 6
    assert "nothing later has been saved" in summary(unfinished, capsys)
    assert "Running: 4 agents, round 0 of 1,000" in write_report([folder]).read_text()


@pytest.mark.parametrize("name", ["state.npz", "metrics.parquet", "theory.json"])
def test_a_file_cut_short_is_named(ring, tmp_path, name):
    folder = shutil.copytree(ring.folder, tmp_path / "copy")
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        load(folder).tables()


DIGITS = {"kind": "digits", "standardise": True, "held_out": 0.2, "partition": {"kind": "dirichlet", "alpha": 0.3}}
DECAYING = {"kind": "dsa", "step": {"kind": "inverse_sqrt", "scale": 0.5}}
KINDS = {
    "td": ({"problem": {"kind": "td"}, "algorithm.kind": "dsa"}, "value error"),
    "non-convex": ({"problem": {"kind": "sigmoid"}, "algorithm": DECAYING}, "weighted squared gradient norm"),
    "labels": ({"problem": {"kind": "softmax", "data": DIGITS}, "rounds": 100}, "Who holds what"),
    "overflow": ({"algorithm.step": 1e300}, "Diverged by round"),
    "alone": ({"agents": 1, "replicates": 1, "problem.dimension": 1}, "1 agent and 0 edges"),
    "directed": ({"network.graph": {"kind": "ring", "directed": True}, "algorithm.kind": "push_sum"}, "directed edges"),
    "changing": ({"network.schedule": "matchings"}, "<code>matchings</code>"),
    "one round": ({"rounds": 1, "record.iterates": False}, "too few recorded rounds"),
    "at rest": ({"problem": {"kind": "quadratic", "spread": 0.0}}, "Finished"),
    "complete": ({"agents": 300, "network.graph": "complete", "rounds": 50}, "44,850 edges"),
    "large": ({"agents": 100_000, "replicates": 1, "rounds": 40}, "100,000 edges"),
    "many cells": ({"rounds": 200, "sweep": {"agents": [3, 4, 5, 6, 7], "seed": [*range(8)]}}, "4 of the 40 runs"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_run_has_its_summary_page_and_files(go, capsys, tmp_path, kind):
    changes, words = KINDS[kind]
    result = go(RING, changes, report=True)
    assert words in (result.folder / "report.html").read_text()
    assert not re.search(r"\b(nan|None)\b", summary(result, capsys))
    assert all(path.stat().st_size for path in result.write_csv(tmp_path) + result.write_figures(tmp_path, "png"))


@pytest.mark.slow
def test_runs_and_sweeps_of_different_problems_are_compared_on_one_page(go, ring, tmp_path):
    sweep = go(RING | {"sweep": {"seed": [1, 2]}})
    other = go(RING, KINDS["non-convex"][0] | {"agents": 6})
    page = write_report([ring.folder, sweep.folder, other.folder], tmp_path / "all.html").read_text()
    assert "4 runs: 4 finished" in page
    assert "run0: seed=2" in page


def test_runs_between_which_a_file_changed_differ_in_it_and_have_no_slope(go, tmp_path):
    def on_data(seed, step):
        np.savetxt(path := tmp_path / "d.csv", np.random.default_rng(seed).normal(size=(40, 2)), delimiter=",")
        problem = {"kind": "least_squares", "data": {"kind": "file", "path": str(path), "header": False, "target": 1}}
        return go(RING, {"problem": problem, "algorithm.step": step}).folder

    first, same, other = on_data(0, 0.02), on_data(0, 0.04), on_data(1, 0.04)
    assert load(first, same).slopes.height and not load(first, other).slopes.height
    assert f"content of {tmp_path / 'd.csv'}" in load(first, other).settings[0]


@pytest.mark.slow
def test_a_sweep_that_was_stopped_before_its_first_cell_loads(go):
    sweep = go(RING | {"sweep": {"seed": [1, 2]}})
    for cell in sweep.runs:
        shutil.rmtree(cell.folder)
    assert load(sweep.folder).metrics.is_empty()
    assert "2 cells: 2 not started" in write_report([sweep.folder]).read_text()


def test_two_runs_from_different_starts_are_drawn_approaching_each_other(go):
    """On A = I the distance between two runs on the same noise shrinks by exactly 1 − γ in each round."""
    problem = {"kind": "quadratic", "condition": 1, "noise": 1.0}
    scenario = {"agents": 3, "rounds": 20, "network": {"graph": "ring"}, "problem": problem, "algorithm": {"step": 0.1}}
    rounds, distances = go(scenario | {"sweep": {"algorithm.start": [0, 1]}}).plot("coupling").lines[0].get_data()
    assert distances == pytest.approx(6 * 0.9 ** (2 * rounds))
