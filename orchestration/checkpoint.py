"""A checkpoint: one file, replaced atomically, that holds everything from which a run goes on, on any placement."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..agents.state import State
from ..analysis.folder import CHECKPOINT, FORMAT, read_arrays, write_arrays
from ..network.errors import InputError
from .timeline import Timeline


class Checkpoint(NamedTuple):
    round: int
    socket_messages: int
    timeline: Timeline
    recorded: dict[str, np.ndarray]
    state: State | None  # None before round 0

    def write(self, folder: Path) -> None:
        assert self.state
        header = {"format": FORMAT, "round": self.round, "socket_messages": self.socket_messages}
        parts = {
            "timeline": self.timeline._asdict(),
            "recorded": self.recorded,
            "state": self.state.arrays,
            "counts": self.state.counts,
        }
        arrays: dict[str, Any] = {f"{part}/{name}": value for part in parts for name, value in parts[part].items()}
        (folder / CHECKPOINT).parent.mkdir(exist_ok=True)
        write_arrays(folder / CHECKPOINT, {"header": json.dumps(header), **arrays}, durable=True)

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint | None":
        if not (path := folder / CHECKPOINT).exists():
            return None

        def part(prefix: str) -> dict[str, Any]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        try:
            arrays = read_arrays(path)
            header = json.loads(str(arrays["header"]))
            fields: dict[str, Any] = {
                name: array if array.ndim else int(array) for name, array in part("timeline/").items()
            }
            state = State(np.arange(len(arrays["state/theta"])), part("state/"), part("counts/"))
            return cls(header["round"], header["socket_messages"], Timeline(**fields), part("recorded/"), state)
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is damaged ({error}); remove it, and `resume` starts from round 0") from None

    def extended(self, timeline: Timeline) -> "Checkpoint":
        """For more rounds. Old points stay, and the tail starts anew."""
        assert self.state
        recorded = {name: array for name, array in self.recorded.items() if name != "running_means"}
        for name in recorded:
            rounds = self.timeline.iterate_rounds if name == "iterates" else self.timeline.recorded
            if name == "iterates" or name.startswith("metric."):
                recorded[name] = recorded[name][: (rounds <= self.round).sum()]
        arrays = {name: array for name, array in self.state.arrays.items() if name not in ("tail_mean", "tail_squares")}
        state = self.state._replace(arrays=arrays)
        return self._replace(timeline=timeline.after(self.timeline, self.round), recorded=recorded, state=state)
