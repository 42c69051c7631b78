"""The text of a scenario file, and the line on which a key stands."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..network.errors import InputError

_LARGEST_FILE = 64 * 2**20


def read_scenario(path: Path) -> tuple[str, dict[str, Any]]:
    text = ""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is over 64 MB; put large arrays in files of their own")
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML requires; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        mend = "write key = value, with text in straight quotes and a decimal point"
        if "\u00a0" in text:
            mend = "it has no-break spaces, as text copied from a page does; replace them with plain ones"
        raise InputError(f"{path} is not valid TOML: {error}; {mend}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def line_of(key: str, text: str, swept: Mapping[str, Any]) -> int | None:
    """The line that sets the longest beginning of `key`."""
    in_sweep = key.startswith("sweep") or any(f"{key}.".startswith(f"{name}.") for name in swept)
    wanted, section, best = f"{key.removeprefix('sweep.')}.", "", (0, None)
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[+\s*([A-Za-z_][\w.]*)\s*\]", line):
            section = name = f"{header[1]}."
        elif setting := re.match(r"""\s*([\w."'-]+)\s*=""", line):
            name = section + re.sub("[\"']", "", setting[1]) + "."
        else:
            continue
        if section.startswith("sweep.") == in_sweep:
            name = name.removeprefix("sweep.").removeprefix("cases.")
            if wanted.startswith(name) and len(name) > best[0]:
                best = len(name), number
    return best[1]
