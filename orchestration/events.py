"""Structured events. Workers send theirs to the orchestrator, which writes everyone's to one file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import structlog

Event = dict[str, Any]


def logger(source: str, sink: Callable[[Event], None]) -> Any:
    """A structlog logger of its own, which leaves the user's structlog configuration alone."""

    def deliver(_logger: Any, _method: str, event: Any) -> Any:
        sink(event)
        raise structlog.DropEvent

    processors = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), deliver]
    return structlog.BoundLogger(structlog.ReturnLogger(), processors, {"source": source})


class EventFile:
    def __init__(self, path: Path) -> None:
        self._file = path.open("a+b", buffering=0)
        self._file.seek(0)
        self._size = self._file.truncate(self._file.read().rfind(b"\n") + 1)  # a killed run may have left half a line

    def write(self, event: Event) -> None:
        line = json.dumps({"event": event["event"], **event}, allow_nan=False).encode() + b"\n"
        written = 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except BaseException:  # as on a full disk: the next event must not follow half of this one
            self._file.truncate(self._size)
            raise
        self._size += written

    def close(self) -> None:
        self._file.close()
