"""Step sizes. Round t uses γ_{t+1} = scale / (t + 1 + offset)^power."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from ..network.randomness import fold, keys, uniform
from ..network.settings import Choice, NonNegative, Positive
from ..network.stages import Pointer, Stage, piece


class Step(Choice):
    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"kind": "constant", "value": value} if isinstance(value, int | float) else super().expand(value)

    @property
    def law(self) -> tuple[float, float, float]:
        """The scale, the offset and the power."""
        raise NotImplementedError

    @property
    def constant(self) -> bool:
        return self.law[2] == 0

    def at(self, rounds: Any) -> Any:
        scale, offset, power = self.law
        return scale / (rounds + 1.0 + offset) ** power

    def stages(self, steps: np.ndarray) -> list[Stage]:
        """Keep each chain's step in `steps`."""
        steps[:] = self.at(0) / 2.0 ** np.arange(len(steps))
        return [] if self.constant else [Stage(_decay, law=self.law, chains=len(steps), steps=steps).undivided()]

    def stopping_times(self, seed: int, replicates: int, rounds: int) -> np.ndarray:
        """τ in 0 … rounds with P(τ = t) ∝ γ_{t+1}. In a longer run, τ is either the same or beyond `rounds`."""
        tau = np.zeros(replicates, np.int64)
        lottery = Stage(
            _draw_tau, law=self.law, keys=keys(seed, "tau", range(replicates)), thresholds=np.zeros(replicates), tau=tau
        )
        lottery(rounds, 0, replicates)
        return tau


@piece
def _step(law: Any, round: int) -> float:
    scale, offset, power = law
    if power == 0.5:
        return scale / math.sqrt(round + 1.0 + offset)
    return scale / (round + 1.0 + offset) ** power if power else scale


def _decay(round: int, _first: int, _last: int, law: Any, chains: int, steps: Pointer) -> None:
    step = _step(law, round)
    for chain in range(chains):
        steps[chain] = step
        step *= 0.5


def _draw_tau(rounds: int, first: int, last: int, law: Any, keys: Pointer, thresholds: Pointer, tau: Pointer) -> None:
    """Weighted reservoir sampling with jumps: a choice made at the sum S lasts until the sum passes S / U."""
    total = nearest = 0.0
    for round in range(rounds + 1):
        total += _step(law, round)
        if total > nearest:
            nearest = math.inf
            for replicate in range(first, last):
                if total > thresholds[replicate]:
                    tau[replicate] = round
                    thresholds[replicate] = total / (1 - uniform(fold(keys[replicate], round)))
                nearest = min(nearest, thresholds[replicate])


class Constant(Step):
    kind = "constant"
    value: Positive

    @property
    def law(self) -> tuple[float, float, float]:
        return self.value, 0.0, 0.0

    def table(self, defaults: bool = True, without: Collection[str] = ()) -> Any:
        return self.value


class InverseSqrt(Step):
    kind = "inverse_sqrt"
    scale: Positive
    offset: NonNegative = 0.0

    @property
    def law(self) -> tuple[float, float, float]:
        return self.scale, self.offset, 0.5


class Power(Step):
    kind = "power"
    scale: Positive
    offset: NonNegative = 0.0
    power: NonNegative

    @property
    def law(self) -> tuple[float, float, float]:
        return self.scale, self.offset, self.power
