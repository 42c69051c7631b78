"""Every example in the README, the manual and examples/ runs. `pages.py` says how a page is followed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pages
import pytest

from gossiplab.orchestration import conformance

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted((ROOT / "examples").glob("*.md"))]
SCENARIOS = sorted((ROOT / "examples").glob("*.toml"))
SCRIPTS = [
    file for file in sorted((ROOT / "examples").glob("*.py")) if not file.with_suffix(".toml").exists()
]  # the others are the code of a scenario


def named(path):
    return str(path.relative_to(ROOT))


def python(folder, *arguments):
    environment = os.environ | {"MPLBACKEND": "agg"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=550
    )
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if pages.blocks(page)], ids=named)
def test_a_page_can_be_followed(tmp_path, page):
    python(tmp_path, pages.__file__, page)


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=named)
def test_an_example_script_runs(tmp_path, script):
    python(tmp_path, script)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS, ids=named)
def test_an_example_scenario_conforms_and_lowers_its_loss(go, scenario):
    findings = conformance(scenario, workers=False)
    assert findings, findings
    losses = go(scenario, {"rounds": 200}, report=True).metrics.filter(series="step", replicate=0)["loss"]
    assert np.isfinite(losses[-1])
    assert losses[-1] < losses[0]


def test_a_failing_block_fails_its_page(tmp_path):
    (page := tmp_path / "page.md").write_text("```python\nx = 1\n```\n\n- Then:\n  ```python\n  x / (x - 1)\n  ```\n")
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        python(tmp_path, pages.__file__, page)


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_a_pages_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
