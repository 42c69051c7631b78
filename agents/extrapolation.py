"""Richardson-Romberg extrapolation: chains at γ, γ/2 and γ/4, combined so that their leading biases cancel."""

from typing import Any, Literal

import numpy as np

from ..network.settings import Settings

COEFFICIENTS = {1: (), 2: (-1.0, 2.0), 3: (1 / 3, -2.0, 8 / 3)}


class Extrapolation(Settings):
    levels: Literal[1, 2, 3] = 2
    samples: Literal["shared", "independent"] = "shared"

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"levels": 1 + value} if isinstance(value, bool) else value

    @property
    def independent(self) -> bool:
        return self.samples == "independent"

    @property
    def series(self) -> list[str]:
        return ["step", "step/2", "step/4"][: self.levels] + ["extrapolated"] * (self.levels > 1)

    def extend(self, chains: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Turn state of the shape (agent, replicate, chain, coordinate) into (series, replicate, agent, coordinate)."""
        agents, replicates, _, dimension = chains.shape
        series = np.empty((len(self.series), replicates, agents, dimension)) if out is None else out
        series[: self.levels] = chains.transpose(2, 1, 0, 3)
        if coefficients := COEFFICIENTS[self.levels]:
            with np.errstate(all="ignore"):  # a diverged run is still written
                np.multiply(coefficients[0], series[0], out=series[-1])
                for level in range(1, self.levels):
                    series[-1] += coefficients[level] * series[level]
        return series
