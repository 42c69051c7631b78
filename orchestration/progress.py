"""Progress on standard error: a bar with the time left on a terminal, and nothing but notices when piped."""

import sys
from typing import Any


class Progress:
    def __init__(self, shown: bool) -> None:
        self._bar: Any = None
        self._shown = shown and sys.stderr.isatty()

    def begin(self, label: str, round: int, rounds: int) -> None:
        if not self._shown:
            return
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TextColumn("round {task.completed:,.0f} of {task.total:,.0f}"),
                progress.TimeRemainingColumn(),
                progress.TextColumn("left"),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task(label, total=rounds)
            self._bar.start()
        self._bar.reset(self._task, total=rounds, completed=round, description=label)

    def reach(self, round: int) -> None:
        if self._bar:
            self._bar.update(self._task, completed=round)

    def tell(self, notice: str) -> None:
        print(notice, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
