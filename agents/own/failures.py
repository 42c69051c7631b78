"""Telling users about an error in their code, with their own frames and none of ours."""

import linecache
import re
import site
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType

from ...network.errors import InputError

ORIGIN = "# From {file}, line {line}"  # stands above each definition that was copied out of a script or a notebook
_ORIGIN = re.compile(ORIGIN.format(file="(.*)", line=r"(\d+)") + "$")
_OURS = tuple(
    f"{Path(__file__).parents[2] / part}/" for part in ("network", "agents", "analysis", "orchestration")
)  # fmt: skip


@cache
def installed(file: str) -> bool:
    """Whether a file is a library's, which a worker has too, and not the user's."""
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return file.startswith(("<frozen", *_OURS, *(f"{root}/" for root in roots))) or "/site-packages/" in file


def _summary(frame: FrameType, number: int) -> traceback.FrameSummary:
    file, text = frame.f_code.co_filename, frame.f_globals.get("__source__")
    lines = text.split("\n") if text and file == frame.f_globals["__file__"] else linecache.getlines(file)
    line = lines[number - 1] if 0 < number <= len(lines) else ""
    for above in reversed(range(min(number - 1, len(lines)))):
        if origin := _ORIGIN.match(lines[above]):
            file, number = origin[1], int(origin[2]) + number - above - 2
            break
    return traceback.FrameSummary(file, number, frame.f_code.co_name, line=line)


def own_traceback(error: BaseException) -> str:
    frames = [
        step for step in traceback.walk_tb(error.__traceback__) if not step[0].f_code.co_filename.startswith(_OURS)
    ]
    own = [step for step in frames if not installed(step[0].f_code.co_filename)] or frames[-1:]
    lines = traceback.StackSummary.from_list([_summary(*step) for step in own]).format()
    head = ["Traceback (most recent call last):\n"] if lines else []
    cause = [own_traceback(error.__cause__), "\n\nwhich caused\n\n"] if error.__cause__ else []
    return "".join([*cause, *head, *lines, *traceback.format_exception_only(error)]).rstrip()


@contextmanager
def preparing(what: str) -> Iterator[None]:
    """An error before any agent has stepped is bad input."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{what} failed:\n{own_traceback(error)}") from None
