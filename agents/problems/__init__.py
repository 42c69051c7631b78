"""What agents optimise. Importing a module here makes its `kind` a choice in scenarios."""

from . import autoregressive, losses, quadratic, td
from .problem import Objective, Problem

__all__ = ["Objective", "Problem", "autoregressive", "losses", "quadratic", "td"]
