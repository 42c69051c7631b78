"""The short table at the end of a run."""

from ..analysis import Run, Sweep


def print_summary(result: Run | Sweep) -> None:
    print(result.status, result.folder)
