"""From a scenario to a run's folder: plans, workers, checkpoints and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..network.errors import InputError, RunError
    from .api import check, resume, run, run_async
    from .conformity import conformance
    from .scenario import Scenario

__all__ = ["InputError", "RunError", "Scenario", "check", "conformance", "resume", "run", "run_async"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `--help` and a worker start without what they do not need."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".conformity" if name == "conformance" else ".api", __name__), name)
