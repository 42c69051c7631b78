"""Why a prediction is left out: its assumptions fail, or it costs too much at this size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

Value = TypeVar("Value")

# Costs are counted from sizes, in units of about a nanosecond: an entry of a pass over an array costs 1 to 3.
PRODUCT = 0.07  # one multiplication and addition inside a dense matrix product
CALL = 5e3  # one call into NumPy
_LEAST, _SHARE, _THOROUGH = 2e7, 0.03, 1e10


class Withheld(Exception):
    """The message is the reason that the user reads."""


@dataclass(frozen=True)
class Budget:
    allowance: float  # for each prediction apart, so that one being skipped never depends on another
    thorough: bool

    @classmethod
    def of(cls, work: float, thorough: bool) -> "Budget":
        allowance = max(_LEAST, _SHARE * work)
        return cls(max(allowance, _THOROUGH) if thorough else allowance, thorough)

    def require(self, cost: float, what: str, numbers: float = 0) -> None:
        """`numbers` is the size of the largest array that the work needs."""
        if cost > self.allowance or numbers > 5e7:
            later = not self.thorough and cost <= _THOROUGH and numbers <= 5e7
            raise Withheld(
                f"{what} would hold up the run at this size; `gossiplab check` spends longer"
                if later
                else f"{what} would cost too much at this size"
            )


class remembered(Generic[Value]):
    """A cached property that also remembers having been withheld."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._name = compute, f"_remembered_{compute.__qualname__}"

    def __get__(self, owner: Any, _: Any = None) -> Value:
        if self._name not in vars(owner):
            try:
                vars(owner)[self._name] = self._compute(owner)
            except Withheld as reason:
                vars(owner)[self._name] = reason
            except (np.linalg.LinAlgError, ArithmeticError):  # the run itself may still be a fair experiment
                vars(owner)[self._name] = Withheld("its equations are singular, or overflow float64")
        if isinstance(value := vars(owner)[self._name], Withheld):
            raise value
        return value


def finite(values: Value) -> Value:
    if not np.isfinite(np.asarray(values, float)).all():
        raise Withheld("it overflows float64; rescale the data or the step")
    return values


def optional(compute: Callable[[], Value]) -> Value | None:
    try:
        return compute()
    except Withheld:
        return None
