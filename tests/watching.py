"""A small noisy scenario, and ways to watch a run from outside."""

import json
import time

import psutil

NOISY = {
    "seed": 3,
    "agents": 9,
    "rounds": 400,
    "replicates": 2,
    "network": {"graph": "ring"},
    "problem": {"kind": "logistic", "l2": 0.1, "data": {"kind": "gaussian", "dimension": 2, "rows": 20}},
    "algorithm": {"kind": "dsgd", "step": 0.05, "richardson_romberg": True},
    "record": {"points": 40, "random_stop": True},
}


def until(condition, what, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(pause)
    return value


def events(folder, *names):
    try:
        lines = (folder / "events.jsonl").read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return []
    return [event for event in map(json.loads, lines) if not names or event["event"] in names]


def status(folder):
    return json.loads((folder / "manifest.json").read_text())["status"]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
