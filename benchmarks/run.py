"""Print every ratio beside its target.

    python benchmarks/run.py [SECTION]... [--peers DIR --python PYTHON3.13]

The machine should be otherwise idle. Each ratio's two sides are timed within seconds of each other.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import baselines
import by_hand
import peers
import product
import whole_runs
from baselines import WORKLOADS, Workload

AGAINST_JAX = {"single": 2, "paper": 3, "many": 5, "mid": 3, "wide": 2, "swarm": 2.5}
AGAINST_SOCKETS = {"single": 4, "paper": 100, "wide": 2}
UNTUNED = {
    "small": Workload(agents=30, dimension=7, rows=50, replicates=3, chains=1, rounds=400),
    "large": Workload(agents=2000, dimension=33, rows=50, replicates=3, chains=1, rounds=10),
}


def show(name, ratio, least=None, most=None, detail=""):
    target = f"≥ {least:g}" if least else f"≤ {most:g}" if most else ""
    verdict = "" if not target else "ok" if (least or 0) <= ratio <= (most or ratio) else "MISSED"
    print(f"{name:44}{ratio:10,.2f}  {target:7}{verdict:8}{detail}", flush=True)


def short(rate):
    return f"{rate / 1e6:.3g} M" if rate >= 1e6 else f"{rate / 1e3:.3g} k"


def baseline(kind, name):
    """In a process of its own, so that its threads and memory do not outlive it.

    JAX's speed differs up to threefold between processes, partly by how glibc hands out its buffers; its best counts.
    """
    keeping = os.environ | dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(2**31))
    command = [sys.executable, Path(baselines.__file__), kind, name]
    environments = [None, keeping] * 2 if kind == "jax" else [None]
    return max(float(subprocess.check_output(command, env=environment)) for environment in environments)


def longer(name, factor=5):
    return WORKLOADS[name]._replace(rounds=factor * WORKLOADS[name].rounds)


def packed():
    for name, target in AGAINST_JAX.items():
        numpy, jax, ours = baseline("numpy", name), baseline("jax", name), product.rate(longer(name))
        show(f"{name} ÷ JAX", ours / jax, target, detail=f"{short(ours)}, JAX {short(jax)}, NumPy {short(numpy)}")


def on_sockets(name):
    return product.rate(WORKLOADS[name]._replace(rounds=24_000 // WORKLOADS[name].agents), group_size=1)


def sockets():
    for name, target in AGAINST_SOCKETS.items():
        theirs, ours = baseline("sockets", name), on_sockets(name)
        show(
            f"{name}, a socket each ÷ sockets", ours / theirs, target, detail=f"{short(ours)}, sockets {short(theirs)}"
        )


def scans():
    import scans

    for name, ours, theirs in scans.ratios():
        show(f"{name} ÷ JAX", ours / theirs, 2, detail=f"{short(ours)}, JAX {short(theirs)}")


def algorithms():
    names = list(by_hand.FEATURES)
    for workload in "paper", "mid":
        w = longer(workload, 2)
        for name in ["dsa", *names[names.index("momentum") :]]:
            ratio = product.rate(w, repeats=2) / product.rate(w, by_hand.sized(by_hand.FEATURES[name][1], w), repeats=2)
            show(f"{workload}: time of {name} ÷ dsgd", ratio, most=5 if "choco" in name else 3)


def features():
    for size, w in UNTUNED.items():
        ratios = {}
        for name, (plain, settings) in by_hand.FEATURES.items():
            theirs = plain(w).rate()
            rounds = max(w.rounds, int(0.4 * theirs / (w.agents * w.replicates)) * (10 if size == "small" else 2))
            ratios[name] = product.rate(w._replace(rounds=rounds), by_hand.sized(settings, w), repeats=2) / theirs
        for name in sorted(ratios, key=ratios.get):
            show(f"{size}: {name} ÷ NumPy", ratios[name], 1)


def placement():
    for name in "single", "paper", "mid", "wide", "swarm":
        w = WORKLOADS[name]
        few = w._replace(rounds=min(w.rounds, 2000))
        others = product.rate(few, workers=2, repeats=2), product.rate(few, group_size=w.agents // 2, repeats=2)
        show(f"{name}: auto ÷ the best other placement", product.rate(longer(name, 2), repeats=2) / max(others), 0.8)


def extensions():
    import loading
    import own_problem
    import two_workers

    show("a user's NumPy problem ÷ NumPy", own_problem.ratio(), 0.8)
    show("time to load a CSV ÷ the library call", loading.ratio(), most=2)
    ours, bare = two_workers.round_seconds()
    detail = f"{1e6 * ours:.0f} µs, bare {1e6 * bare:.0f} µs; {short(two_workers.throughput())}B/s each way"
    show("time of a round on two workers ÷ bare", ours / bare, most=1.5, detail=detail)


def commands():
    show("time to start ÷ the imports", whole_runs.start_up(), most=2)
    show("time of 200 small cells ÷ bare NumPy", whole_runs.sweep())
    for name in AGAINST_JAX:
        show(f"{name}: time with recording ÷ without", whole_runs.recording(name), most=1.3)


def growth():
    for name, ratio in whole_runs.growth():
        show(f"time of ten times the {name}", ratio, most=15)
    seconds, memory = whole_runs.million()
    show("a million agents: memory ÷ data, W, state", memory, most=4, detail=f"{seconds:.0f} s for 100 rounds")


def published(folder, python):
    for peer, names in {
        "tvopt": ["single", "paper"],
        "decent-bench": ["single", "wide"],
        "disropt": ["single", "wide"],
    }.items():
        for name in names:
            theirs = peers.measure(folder, peer, name, python)
            ours = on_sockets(name) if peer == "disropt" else product.rate(longer(name))
            show(f"{name}{', a socket each' * (peer == 'disropt')} ÷ {peer}", ours / theirs, 2, detail=short(theirs))


SECTIONS = [packed, sockets, scans, algorithms, features, placement, extensions, commands, growth]

if __name__ == "__main__":
    names = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=", ".join([*names, "peers"]) + "; by default all"
    )
    parser.add_argument("--peers", metavar="DIR", help="also time published peers, which are installed under DIR")
    parser.add_argument("--python", default=sys.executable, help="the interpreter for the peers: 3.13 or later")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - {*names, "peers"}:
        parser.error(f"no section {unknown.pop()}")
    for name in arguments.sections or names:
        if name in names:
            names[name]()
    if arguments.peers:
        published(arguments.peers, arguments.python)
