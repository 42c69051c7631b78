"""Where rows come from. Importing a module here makes its `kind` a choice in scenarios."""

from . import files, generated
from .dataset import Data, Dataset, Task

__all__ = ["Data", "Dataset", "Task", "files", "generated"]
