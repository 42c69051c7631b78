"""The scenarios that ship with the package."""

from pathlib import Path

from .. import scenarios
from ..network.errors import InputError


def bundled() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(scenarios.__file__).parent.glob("*.toml"))}


def locate(source: str | Path) -> Path:
    """A file, or else a bundled scenario's name."""
    if Path(source).is_file():
        return Path(source)
    if str(source) in (names := bundled()):
        return names[str(source)]
    from ..network.settings import nearest

    if Path(source).is_dir():
        raise InputError(f"{source} is a folder; give a scenario file, or use `gossiplab resume` to go on with a run")
    nearby = [path.name for path in Path().glob("*.toml")]
    raise InputError(f"there is no file or bundled scenario `{source}`; {nearest(str(source), [*names, *nearby])}")
