"""Where rows come from. Importing a module here makes its `kind` a choice in scenarios."""

from . import arrays, bundled, files, generated
from .dataset import Data, Dataset, Task

__all__ = ["Data", "Dataset", "Task", "arrays", "bundled", "files", "generated"]
