"""A user's file with the siblings that it imports, as text that can be sent to a worker and run there."""

import ast
import builtins
import importlib.util
import sys
import tokenize
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...network.errors import InputError
from ...network.settings import nearest
from .failures import preparing

ARRAYS = "__arrays__"  # under this name model.py finds the arrays of model.npz, on any host
_LARGEST = 16 * 2**20
_PRIVATE = "gossiplab_own."

importing: ContextVar[str | None] = ContextVar("importing", default=None)


class Sources(NamedTuple):
    entry: str  # the module that holds `member`
    member: str
    modules: dict[str, Any]  # the path and the text of each, by its dotted name
    arrays: dict[str, Any]  # the type, the shape and the bytes of each, since the wire carries few types

    @classmethod
    def read(cls, path: Path, member: str) -> "Sources":
        modules, arrays = _modules(path), {}
        if archive := _archive(path, modules):
            with preparing(f"reading {archive}"), np.load(archive, allow_pickle=False) as content:
                arrays = packed(dict(content))
        return cls(path.stem, member, modules, arrays)

    def load(self) -> Any:
        """Run the text afresh, and return the member."""
        path = self.modules[self.entry][0]
        token = importing.set(path)
        try:
            with preparing(f"importing {path}"):
                value = _Importer(self).module(self.entry)
        finally:
            importing.reset(token)
        return member_of(value, self.member, path)

    def unpacked(self) -> dict[str, np.ndarray]:
        return {name: data.view(kind).reshape(shape).copy() for name, (kind, shape, data) in self.arrays.items()}


def packed(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: [array.dtype.str, array.shape, array.flatten().view(np.uint8)] for name, array in arrays.items()}


def member_of(value: Any, member: str, where: str) -> Any:
    for name in member.split("."):
        if not hasattr(value, name):
            known = [name for name, item in vars(value).items() if name[0] != "_" and not isinstance(item, ModuleType)]
            raise InputError(f"{where} defines no `{name}`; {nearest(name, known)}")
        value = getattr(value, name)
    return value


def files_of(path: Path) -> list[Path]:
    """Every file that `Sources.read` takes."""
    modules = _modules(path)
    return [Path(file) for file, _ in modules.values()] + list(filter(None, [_archive(path, modules)]))


def _archive(path: Path, modules: dict[str, Any]) -> Path | None:
    return path.with_suffix(".npz") if ARRAYS in modules[path.stem][1] else None


def _modules(path: Path) -> dict[str, Any]:
    modules: dict[str, Any] = {}
    waiting, size = {path.stem: path}, 0
    while waiting:
        name, file = waiting.popitem()
        with preparing(f"reading {file}"):
            if (size := size + file.stat().st_size) > _LARGEST:
                raise InputError(f"{path} and what it imports from its folder are over 16 MB; install the large part")
            with tokenize.open(file) as stream:
                modules[name] = [str(file), text := stream.read()]
            tree = compile(text, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        for wanted in _imported(tree, _package(name, str(file))):
            if wanted not in modules and (found := _sibling(path.parent, wanted)):
                waiting[wanted] = found
    return modules


def _package(name: str, file: str) -> str:
    return name if file.endswith("/__init__.py") else name.rpartition(".")[0]


def _absolute(name: str, package: str, level: int) -> str:
    """The user's folder is the outermost package, so `from . import sibling` works in it too."""
    parents = package.split(".")[: max(package.count(".") + 2 - level, 0)] if level else []
    return ".".join(filter(None, [*parents, name]))


def _imported(tree: Any, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = _absolute(node.module or "", package, node.level) if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                parts = f"{start}.{alias.name}".strip(".").split(".")
                yield from (".".join(parts[: length + 1]) for length in range(len(parts)))


def _sibling(folder: Path, name: str) -> Path | None:
    top, stem = name.partition(".")[0], folder.joinpath(*name.split("."))
    found = next((file for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")) if file.is_file()), None)
    if found and top != name and not (folder / top / "__init__.py").is_file():
        spec = importlib.util.find_spec(top)  # as in Python, an installed package wins over a plain folder
        return None if top == "gossiplab" or (spec and spec.origin) else found
    return found


class _Importer:
    """Siblings are found here and not through `sys.path`, so they hide no library and no other run's files."""

    def __init__(self, sources: Sources) -> None:
        self._sources, self._loaded = sources, {"": ModuleType(_PRIVATE)}

    def _holds(self, name: str) -> bool:
        return any(f"{known}.".startswith(f"{name}.") for known in self._sources.modules)

    def module(self, name: str) -> ModuleType:
        if name in self._loaded:
            return self._loaded[name]
        if not self._holds(name):
            raise ModuleNotFoundError(f"No module named {name!r}")
        above, _, last = ("", "", name) if name == self._sources.entry else name.rpartition(".")
        parent = self.module(above)
        if name not in self._loaded:
            module = self._loaded[name] = ModuleType(_PRIVATE + name)
            setattr(parent, last, module)
            if name in self._sources.modules:
                self._execute(name, module)
        return self._loaded[name]

    def _execute(self, name: str, module: ModuleType) -> None:
        file, text = self._sources.modules[name]

        def load(wanted: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            top = wanted.partition(".")[0]
            if not level and (not self._holds(top) or top == name):  # a user's torch.py may import torch
                return builtins.__import__(wanted, None, None, fromlist)
            found = self.module(absolute := _absolute(wanted, _package(name, file), level))
            for item in fromlist or ():
                if not hasattr(found, item) and self._holds(inner := f"{absolute}.{item}".strip(".")):
                    self.module(inner)
            return found if fromlist else self.module(top)

        vars(module).update(__file__=file, __source__=text, __builtins__=vars(builtins) | {"__import__": load})
        if name == self._sources.entry:
            vars(module)[ARRAYS] = self._sources.unpacked()
        sys.modules[module.__name__] = module  # dataclasses look for it there
        try:
            exec(compile(text, file, "exec", dont_inherit=True), vars(module))
        finally:
            sys.modules.pop(module.__name__, None)
