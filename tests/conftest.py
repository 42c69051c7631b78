import itertools

import pytest

from gossiplab.orchestration import run


@pytest.fixture
def go(tmp_path):
    """Run a scenario in a fresh folder, with no report."""
    numbers = itertools.count()

    def go(scenario, overrides=None, **options):
        return run(scenario, tmp_path / f"run{next(numbers)}", overrides, **{"report": False, **options})

    return go
