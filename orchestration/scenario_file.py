"""The text of a scenario file: reading it, writing it, and the line on which a key stands."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from ..network.errors import InputError

_LARGEST_FILE = 64 * 2**20


def read_scenario(path: Path) -> tuple[str, dict[str, Any]]:
    text = ""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError("it is over 64 MB; put large arrays in files of their own")
        text = path.read_text(encoding="utf-8-sig")
        return text, parsed(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML requires; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        mend = "write key = value, with text in straight quotes and a decimal point"
        if "\u00a0" in text:
            mend = "it has no-break spaces, as text copied from a page does; replace them with plain ones"
        raise InputError(f"{path} is not valid TOML: {error}; {mend}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def parsed(text: str) -> dict[str, Any]:
    """In a sweep's case, `a.b = 1` sets one key and `a = { b = 1 }` replaces a table. TOML reads both as the same."""
    table = tomllib.loads(text)
    if _has_tables_in_cases(table):
        import tomlkit  # which keeps how a table was written, and is too slow for every file
        from tomlkit.exceptions import TOMLKitError

        try:
            cases, written = table["sweep"]["cases"], tomlkit.parse(text).item("sweep")["cases"]  # pyright: ignore
        except TOMLKitError:
            raise InputError("a table stands apart from its case; put it straight after its [[sweep.cases]]") from None
        for number, case in enumerate(written):
            whole = set(_written_keys(case))
            cases[number] = dict(dotted(cases[number], lambda key, whole=whole: key not in whole))
    return table


def _has_tables_in_cases(table: dict[str, Any]) -> bool:
    cases = table["sweep"].get("cases") if isinstance(table.get("sweep"), dict) else None
    if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        return False
    return any(isinstance(value, dict) for case in cases for value in case.values())


def _written_keys(table: Any, prefix: str = "") -> Iterator[str]:
    for key, item in table.value.body:
        if key and item.is_table() and (key.is_dotted() or item.is_super_table()):
            yield from _written_keys(item, f"{prefix}{key.key}.")
        elif key:
            yield prefix + key.key


def dotted(table: dict[str, Any], opens: Callable[[str], bool], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values by their dotted keys, going into each table whose key `opens`."""
    for name, value in table.items():
        if isinstance(value, dict) and opens(prefix + name):
            yield from dotted(value, opens, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def text_of(table: dict[str, Any]) -> str:
    """What `parsed` reads as `table` again. A case's tables go in braces, since a header can stand for a dotted key."""
    if not _has_tables_in_cases(table):
        return tomli_w.dumps(table)
    import tomlkit

    def braced(value: Any) -> Any:
        if isinstance(value, dict):
            (written := tomlkit.inline_table()).update(value)
            return written
        return value

    sweep = dict(table["sweep"])
    cases = [{key: braced(value) for key, value in case.items()} for case in sweep.pop("cases")]
    return f"{tomli_w.dumps(table | {'sweep': sweep})}\n{tomlkit.dumps({'sweep': {'cases': cases}})}"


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
