"""Update rules. Importing a module here makes its `kind` a choice in scenarios."""

from . import choco, dsa, dsgd, exact_diffusion, extra, gradient_tracking, push_sum, python
from .algorithm import Algorithm, Workspace

__all__ = [
    "Algorithm",
    "Workspace",
    "choco",
    "dsa",
    "dsgd",
    "exact_diffusion",
    "extra",
    "gradient_tracking",
    "push_sum",
    "python",
]
