"""What agents optimise. Importing a module here makes its `kind` a choice in scenarios."""

from . import autoregressive, losses, python, quadratic, td, torch_module
from .problem import Objective, Problem

__all__ = ["Objective", "Problem", "autoregressive", "losses", "python", "quadratic", "td", "torch_module"]
