import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["scenarios", "network", "agents", "analysis", "orchestration"]


def imports(path):
    """The first name of each module that a file imports, with relative imports resolved."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else ()
            yield from ([*parents, *(node.module or alias.name).split(".")][0] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_each_part_imports_only_from_those_below_it_and_never_pickle(layer):
    forbidden = {*LAYERS[LAYERS.index(layer) + 1 :], "gossiplab", "pickle", "cloudpickle", "dill", "marshal", "shelve"}
    paths = list((ROOT / layer).rglob("*.py"))
    assert paths and {(path.name, name) for path in paths for name in imports(path) if name in forbidden} == set()
