"""Run folders: reading them, measuring convergence from them, and what theory predicts."""

from .results import Run
from .sweeps import Comparison, Sweep, load

__all__ = ["Comparison", "Run", "Sweep", "load"]
