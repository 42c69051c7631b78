"""Run folders: reading them, measuring convergence from them, and what theory predicts."""

from .results import Run, Sweep, load

__all__ = ["Run", "Sweep", "load"]
