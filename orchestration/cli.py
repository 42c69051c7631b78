"""The command line. Results go to standard output, and all else to standard error."""

import atexit
import functools
import gc
import io
import json
import re
import sys
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..network.errors import InputError, RunError

FAILED, BAD_INPUT, DIVERGED, INTERRUPTED = 1, 2, 3, 130

app = typer.Typer(
    help="Simulate decentralized stochastic optimisation on async agents over ZeroMQ.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _placing(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Placement, which never changes a result")


ScenarioName = Annotated[str, typer.Argument(metavar="SCENARIO", help="A TOML file, or a bundled scenario's name.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key.")]
NoReport = Annotated[bool, typer.Option("--no-report", help="Write no report and no plot.")]
Workers = Annotated[str | None, _placing("--workers", "N|auto", "Spread the agents over N processes.")]
GroupSize = Annotated[str | None, _placing("--group-size", "N|auto", "Agents for each coroutine and socket.")]
Listen = Annotated[str | None, _placing("--listen", "HOST[:PORT]", "Where workers on other hosts reach this one.")]
JoinFile = Annotated[
    Path | None, _placing("--join-file", "FILE", "Write this file, and wait for workers that have it.")
]
Dask = Annotated[str | None, _placing("--dask", "ADDRESS", "Start the workers on this Dask scheduler's cluster.")]
Hosts = Annotated[str | None, _placing("--hosts", "A,B,C", "Start the workers on these hosts, over ssh.")]


def _value(text: str | None, key: str = "value") -> Any:
    """A TOML value; or else a number or a truth value as Python writes them, or a bare word."""
    from ..network.names import NUMBER
    from .scenario_file import parsed

    if text is None:
        return None
    try:
        path = key.split(".") if key in ("sweep", "sweep.cases") else ["value"]
        return functools.reduce(dict.__getitem__, path, parsed(f"{'.'.join(path)} = {text}"))
    except tomllib.TOMLDecodeError as error:
        if (word := text.strip()).startswith(("{", "[")):
            raise InputError(f"--set: {text} is not a TOML value ({error}); put words in it in quotes") from None
        if re.fullmatch(r"[+-]?\d+(,\d+)+", word):
            raise InputError(f"{word} has a comma; write a decimal point, and no mark between thousands") from None
        return float(word) if NUMBER.fullmatch(word) else {"True": True, "False": False}.get(word, word)


def _overrides(settings: list[str] | None) -> dict[str, Any]:
    overrides = {}
    for setting in settings or []:
        key, equals, text = setting.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {setting}: write KEY=VALUE, as in --set algorithm.step=0.01")
        overrides.pop(key := key.strip().replace('"', ""), None)  # they apply in order, and the last wins
        overrides[key] = _value(text, key)
    return overrides


def _execute(job: Callable[..., Any], workers: Any, group_size: Any, hosts: str | None, **options: Any) -> None:
    from .api import DivergenceWarning
    from .summary import print_summary

    warnings.simplefilter("ignore", DivergenceWarning)  # the summary says it
    names = None if hosts is None else [host.strip() for host in hosts.split(",")]
    try:
        result = job(workers=_value(workers), group_size=_value(group_size), hosts=names, **options)
    except KeyboardInterrupt as interruption:
        print("Interrupted.", *getattr(interruption, "__notes__", []), file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    print_summary(result)
    raise typer.Exit(DIVERGED if result.status == "diverged" else 0)


@app.command()
def run(
    scenario: ScenarioName,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An empty folder; by default one under runs/.")
    ] = None,
    settings: Settings = None,
    no_report: NoReport = False,
    workers: Workers = None,
    group_size: GroupSize = None,
    listen: Listen = None,
    join_file: JoinFile = None,
    dask: Dask = None,
    hosts: Hosts = None,
) -> None:
    """Run a scenario."""
    from . import api

    _execute(
        api.run, workers, group_size, hosts, scenario=scenario, out=out, overrides=_overrides(settings),
        report=not no_report, listen=listen, join_file=join_file, dask=dask,
    )  # fmt: skip


@app.command()
def resume(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a sweep's folder.")],
    rounds: Annotated[str | None, typer.Option(metavar="N", help="Extend the run to N rounds in all.")] = None,
    no_report: NoReport = False,
    workers: Workers = None,
    group_size: GroupSize = None,
    listen: Listen = None,
    join_file: JoinFile = None,
    dask: Dask = None,
    hosts: Hosts = None,
) -> None:
    """Go on with a run from its checkpoint, or extend a finished one."""
    from . import api

    _execute(
        api.resume, workers, group_size, hosts, folder=folder, rounds=_value(rounds), report=not no_report,
        listen=listen, join_file=join_file, dask=dask,
    )  # fmt: skip


@app.command()
def check(
    scenario: ScenarioName,
    settings: Settings = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every value, as JSON.")] = False,
    accuracy: Annotated[float | None, typer.Option(help="Suggest a step and rounds for this error.")] = None,
) -> None:
    """Validate a scenario and predict its run, without running it."""
    from . import api
    from .prediction_table import print_predictions

    table = api.check(scenario, _overrides(settings), accuracy)
    if as_json:
        print(json.dumps(table, indent=1, ensure_ascii=False, allow_nan=False))
    else:
        print_predictions(table)


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="A run, a sweep, or several to compare.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default report.html in the folder, or comparison.html for several."),
    ] = None,
    figures: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write each figure as a file here.")] = None,
    format: Annotated[str, typer.Option(metavar="pdf|png|svg", help="The format of --figures.")] = "pdf",
    csv: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write each table as CSV here.")] = None,
    accuracy: Annotated[
        list[float] | None, typer.Option(metavar="ERROR", help="Give the cost of reaching this error; may be repeated.")
    ] = None,
) -> None:
    """Write a page that sets measurement beside prediction."""
    import matplotlib

    from ..analysis import load
    from ..analysis.report import write_report

    result, paths = load(*folders), []
    if figures:
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # many journals refuse Type 3 fonts
            paths += result.write_figures(figures, format)
    if csv:
        paths += result.write_csv(csv, accuracy)
    print(write_report(result, out, accuracy), *paths, sep="\n")


@app.command()
def scenarios(name: Annotated[str | None, typer.Argument(help="Print this one, to start from.")] = None) -> None:
    """List the bundled scenarios, or print one."""
    from .bundled import bundled, locate

    if name is not None:
        return print(locate(name).read_text(encoding="utf-8"), end="")
    width = max(map(len, bundled()))
    for stem, path in bundled().items():
        print(f"{stem:{width}}  {tomllib.loads(path.read_text(encoding='utf-8'))['name']}")


@app.command()
def worker(
    join_file: Annotated[Path, typer.Argument(help="A copy of the file that `run --join-file` wrote.")],
    address: Annotated[str | None, typer.Option(metavar="HOST", help="Where other workers reach this one.")] = None,
    ports: Annotated[str | None, typer.Option(metavar="A-B", help="Listen only on these ports.")] = None,
) -> None:
    """Join a run as a worker."""
    from .invitation import Invitation
    from .venue import port_range
    from .worker import serve

    try:
        invitation = Invitation.loads(join_file.read_bytes(), str(join_file))
    except OSError as error:
        raise InputError(f"cannot read {join_file}: {error.strerror}; copy the join file to this host") from None
    serve(invitation, address=address, ports=port_range(ports) if ports else None)


def main() -> None:
    for stream in sys.stdout, sys.stderr:  # Greek letters must not fail under an ASCII locale
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    gc.set_threshold(200_000)  # collecting among the imports, and again at exit, is a quarter of a short run
    atexit.register(gc.freeze)
    try:
        app()
    except (InputError, RunError, OSError) as error:
        print(f"gossiplab: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
    except MemoryError:
        print("gossiplab: out of memory; lower `replicates`, `agents` or the data's size", file=sys.stderr)
        sys.exit(FAILED)
