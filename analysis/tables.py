"""The tables that runs and sweeps share, as Polars frames and as CSV."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..network.errors import InputError
from . import curves, levels
from .folder import make_folder
from .stationary import Tail

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from polars import DataFrame

    from .results import Run

_TEXT = {"series", "metric", "law", "quantity", "against", "group"}
_WHOLE = {"replicate", "round", "first_round", "last_round", "cells", "unsettled"}


def frame(rows: list[dict[str, Any]], names: Sequence[str]) -> "DataFrame":
    """A column keeps its type when it is empty or all null."""
    import polars

    types = dict.fromkeys(_TEXT, polars.String) | dict.fromkeys(_WHOLE, polars.Int64) | {"settled": polars.Boolean}
    return polars.DataFrame(rows, schema={name: types.get(name, polars.Float64) for name in names})


class Measured:
    """One run or several. For several, each table has a column for each setting that tells them apart."""

    name: str
    runs: "list[Run]"

    def _joined(self, table_of: "Callable[[Run], DataFrame]") -> "DataFrame":
        raise NotImplementedError

    @property
    def headline(self) -> str:
        """The best measure of progress that was recorded."""
        known = ("error", "gradient_norm", "loss")
        return next((name for name in known if any(run.curve(name) for run in self.runs)), "consensus_error")

    @cached_property
    def stationary(self) -> "DataFrame":
        """Each series' bias, noise, variance and squared error over the tail, with 95% intervals."""
        names = ["series", *Tail().row()]
        return self._joined(lambda run: frame([{"series": key} | tail.row() for key, tail in run.tails.items()], names))

    @cached_property
    def against_theory(self) -> "DataFrame":
        names = ["series", "quantity", "predicted", "measured", "measured_se", "measured_low", "measured_high", "ratio"]
        return self._joined(lambda run: frame(levels.comparison_rows(run), names))

    @cached_property
    def rates(self) -> "DataFrame":
        names = ["series", "metric", "law", "rate", "rate_se", "first_round", "last_round"]
        return self._joined(lambda run: frame(curves.rate_rows(run), names))

    @cached_property
    def weighted_averages(self) -> "DataFrame":
        """The step-weighted averages of `gradient_norm`² and of `consensus_error` up to each recorded round."""
        names = ["series", "metric", "round", "value", "low", "high"]
        return self._joined(lambda run: frame(curves.average_rows(run), names))

    def cost(self, accuracy: float | Sequence[float] | None = None, metric: str | None = None) -> "DataFrame":
        """The round, gradient evaluations, messages and bytes at which `metric` falls to `accuracy` for good."""
        chosen = self.require_recorded(metric) if metric else self.headline
        if accuracy is None:
            accuracy = curves.decades(self.runs, chosen)
        accuracies = [accuracy] if isinstance(accuracy, int | float) else list(accuracy)
        names = ["series", "metric", "accuracy", "round", *curves.COSTS]
        return self._joined(lambda run: frame(curves.cost_rows(run, accuracies, chosen), names))

    def require_recorded(self, metric: str) -> str:
        if not any(run.curve(metric) for run in self.runs):
            known = ", ".join(dict.fromkeys(name for run in self.runs for name in run.recorded)) or "nothing yet"
            raise InputError(f"`{metric}` was not recorded in {self.name}, which has {known}")
        return metric

    def tables(self, accuracy: float | Sequence[float] | None = None) -> "dict[str, DataFrame]":
        names = "stationary", "against_theory", "rates", "weighted_averages", "metrics"
        return {name: getattr(self, name) for name in names} | {"cost": self.cost(accuracy)}

    def write_csv(self, folder: str | Path, accuracy: float | Sequence[float] | None = None) -> list[Path]:
        """Write each table into `folder`."""
        tables = {Path(folder, f"{name}.csv"): table for name, table in self.tables(accuracy).items()}
        make_folder(Path(folder))
        for path, table in tables.items():
            with path.open("wb") as file:
                table.write_csv(file)
        return list(tables)

    def plot(self, kind: str | None = None, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw a metric by its name, or another figure, on `ax` or on new axes. docs/analysis.md lists them."""
        from .figures import plot

        return plot(self, kind or self.headline, ax, **options)

    def write_figures(self, folder: str | Path, format: str = "pdf") -> list[Path]:
        """Write each of the report's figures into `folder`, as `pdf`, `png` or `svg`."""
        from .figures import write_figures

        return write_figures(self, Path(folder), format)
