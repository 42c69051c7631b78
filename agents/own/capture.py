"""Writing an object that was given in code as a Python file and arrays, without the script that made it.

The file holds the definitions that the object uses, and the present values of its attributes and of the outer names
that they read. Libraries are imported, and of their objects only plain containers and PyTorch modules are taken.
"""

import ast
import copyreg
import enum
import importlib.util
import itertools
import math
import sys
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .definitions import Definition, UncapturedError, definition_of, functions_in, own
from .failures import installed
from .sources import ARRAYS, Sources, packed

_PLAIN = ("collections.", "functools.partial", "pathlib.", "types.SimpleNamespace", "argparse.Namespace",
          "fractions.", "builtins.range", "builtins.slice", "numpy.dtypes.", "scipy.sparse.", "torch.nn.",
          "torch.Size")  # fmt: skip
_MOST_BYTES, _MOST_ITEMS = 2**30, 10**6
_HEAD = '''"""An object that was given in code, written down by gossiplab. Any arrays are in the .npz beside it."""

from __future__ import annotations
'''


def capture(value: Any) -> Sources:
    writer = _Writer()
    try:
        member = writer.expression(value)
    except (RecursionError, SyntaxError, ValueError, TypeError) as error:
        raise UncapturedError(f"it is not plain state ({error})") from None
    text = "\n".join([_HEAD, *writer.lines, f"__object__ = {member}\n"])
    return Sources("given", "__object__", {"given": ["<given in code>", text]}, packed(writer.arrays))


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._known: dict[int, tuple[str, Any]] = {}  # holding each value keeps its id its own
        self._bound: dict[str, Any] = {}
        self._numbers, self._items, self._bytes = itertools.count(), 0, 0

    def _name(self, value: Any, expression: str) -> str:
        name = f"_value{next(self._numbers)}"
        self._known[id(value)] = name, value
        self.lines.append(f"{name} = {expression}")
        return name

    def expression(self, value: Any) -> str:
        """Source for `value`, after whatever lines it needs."""
        if (items := self._items + 1) > _MOST_ITEMS:
            raise UncapturedError("it holds over a million Python values, which belong in NumPy arrays")
        self._items, kind, torch = items, type(value), sys.modules.get("torch")
        if value is None or kind in (bool, int, str, bytes) or (kind is float and math.isfinite(value)):
            return repr(value)
        if kind in (float, complex):
            return f"{kind.__name__}({str(value)!r})"
        if id(value) in self._known:
            return self._known[id(value)][0]
        if kind in (list, tuple, set, frozenset):
            parts = [self.expression(item) for item in value]
            text = "[" + ", ".join(sorted(parts) if kind in (set, frozenset) else parts) + "]"
            text = text if kind is list else f"{kind.__name__}({text})"
            return self._name(value, text) if value and kind is list else text
        if kind is dict:
            return "{" + ", ".join(f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items()) + "}"
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return self._name(value, self._array(np.asarray(value)) + "[()]" * isinstance(value, np.generic))
        if torch and isinstance(value, torch.Tensor):
            text = f"{self.expression(torch)}.tensor({self._array(value.numpy(force=True))})"
            if isinstance(value, torch.nn.Parameter):
                text = f"{self.expression(torch.nn.Parameter)}({text}, {value.requires_grad})"
            return self._name(value, text)
        if torch and isinstance(value, torch.dtype | torch.device):
            made = f"device({str(value)!r})" if isinstance(value, torch.device) else str(value).removeprefix("torch.")
            return f"{self.expression(torch)}.{made}"
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, enum.Enum):
            return f"{self.expression(kind)}[{value.name!r}]"
        if isinstance(value, MethodType):
            return f"{self.expression(value.__self__)}.{value.__name__}"
        if own(value) if isinstance(value, type) else functions_in(value):
            return self._define(value)
        return self._imported(value) or self._instance(value)

    def _array(self, array: np.ndarray) -> str:
        self._bytes += array.nbytes
        if array.dtype.kind not in "biufcUS":
            raise UncapturedError(f"it holds an array of the type {array.dtype}")
        if self._bytes > _MOST_BYTES:
            raise UncapturedError("its arrays are over 1 GB, and so belong in `data`")
        self.arrays[name := f"array{len(self.arrays)}"] = array
        return f"{ARRAYS}[{name!r}]" + ".copy('F')" * (array.flags.f_contiguous and not array.flags.c_contiguous)

    def _module(self, module: ModuleType) -> str:
        if own(module):  # `_bind` fills in what is used of it
            return self._name(module, f"__import__('types').ModuleType({module.__name__!r})")
        return self._name(module, f"__import__('importlib').import_module({module.__name__!r})")

    def _imported(self, value: Any) -> str | None:
        """A library's class or function, by its name."""
        if not callable(value):
            return None
        homes = [getattr(value, "__module__", None), *(["numpy", "scipy.special"] * isinstance(value, np.ufunc))]
        for module in filter(None, map(sys.modules.get, filter(None, homes))):
            name = getattr(value, "__name__", "")
            if not own(module) and getattr(module, name, None) is value:
                return f"{self.expression(module)}.{name}"
        if isinstance(value, FunctionType | BuiltinFunctionType | type):
            raise UncapturedError(f"the source of `{value.__qualname__}` cannot be found")
        return None

    def _instance(self, value: Any) -> str:
        kind = type(value)
        if not own(kind) and not f"{kind.__module__}.{kind.__name__}".startswith(_PLAIN):
            raise UncapturedError(f"it holds a {kind.__module__}.{kind.__name__}, which is not plain state")
        recipe: Any = (*value.__reduce_ex__(4), None, None, None)
        maker, arguments, state, items, pairs = recipe[:5]
        new = maker is vars(copyreg)["__newobj__"]
        maker = f"{self.expression(kind)}.__new__" if new else self.expression(maker)
        arguments = ", ".join(map(self.expression, arguments))
        if id(value) in self._known:  # its class refers to it
            return self._known[id(value)][0]
        name = self._name(value, f"{maker}({arguments})")
        if state is not None and hasattr(kind, "__setstate__"):
            self.lines.append(f"{name}.__setstate__({self.expression(state)})")
        elif state is not None:
            for part in state if isinstance(state, tuple) else [state]:
                for key, item in (part or {}).items():
                    self.lines.append(f"object.__setattr__({name}, {key!r}, {self.expression(item)})")
        for item in items or ():
            self.lines.append(f"{name}.append({self.expression(item)})")
        for key, item in pairs or ():
            self.lines.append(f"{name}[{self.expression(key)}] = {self.expression(item)}")
        return name

    def _define(self, value: Any) -> str:
        definition = definition_of(value)
        _require_no_own_import(definition)
        name, text = getattr(definition.node, "name", None), definition.text
        if name is None:
            name = f"_value{next(self._numbers)}"
            text = text.replace("\n", f"\n{name} = ", 1)
        self._known[id(value)] = name, value
        self._claim(name, value)
        early, late = definition.names()
        self._bind(early, definition)
        self.lines.append(f"\n{text}\n")
        self._bind(late, definition)
        self._refresh(name, value, definition)
        return name

    def _refresh(self, name: str, value: Any, definition: Definition) -> None:
        """Defaults and a class's attributes take their present values, which running the text again may not give."""
        members = {"": value}
        if isinstance(value, type):
            members = {} if issubclass(value, enum.Enum) else {f".{key}": item for key, item in vars(value).items()}
        for key, item in members.items():
            if item is not None and any(function in definition.functions for function in functions_in(item)):
                for part in ("__defaults__", "__kwdefaults__") if isinstance(item, FunctionType) else ():
                    if getattr(item, part):
                        self.lines.append(f"{name}{key}.{part} = {self.expression(getattr(item, part))}")
            elif functions_in(item) or not (
                key.startswith(("._abc_", ".__", "._field")) or hasattr(item, "__get__") or isinstance(item, type)
            ):
                self.lines.append(f"{name}{key} = {self.expression(item)}")

    def _claim(self, name: str, value: Any) -> bool:
        """Whether the name is new. All the definitions share one namespace."""
        if name in self._bound and self._bound[name] is not value:
            raise UncapturedError(f"it uses two different things that are both called `{name}`")
        new, self._bound[name] = name not in self._bound, value
        return new

    def _bind(self, names: list[str], definition: Definition) -> None:
        for name in names:
            value = definition.scope[name]
            library = isinstance(value, ModuleType) and not own(value)
            if library and self._claim(name, value):
                self.lines.append(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
            elif name not in self._bound or self._bound[name] is not value:
                text = self.expression(value)
                if self._claim(name, value):
                    self.lines.append(f"{name} = {text}")
            if isinstance(value, ModuleType):
                self._fill(value, {node.attr for node in ast.walk(definition.node) if isinstance(node, ast.Attribute)})

    def _fill(self, module: ModuleType, attributes: set[str]) -> None:
        """Give a module the attributes that are read: any of the user's, and of a library its submodules."""
        for key in sorted(attributes & vars(module).keys()):
            item = vars(module)[key]
            if own(module):
                self.lines.append(f"{self.expression(module)}.{key} = {self.expression(item)}")
            if isinstance(item, ModuleType) and (own(module) or item.__name__ == f"{module.__name__}.{key}"):
                self.expression(item)
                self._fill(item, attributes - {key})


def _require_no_own_import(definition: Definition) -> None:
    for node in ast.walk(definition.node):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in [node.module or ""] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]:
                spec = None if getattr(node, "level", 0) else importlib.util.find_spec(name.partition(".")[0])
                if spec is None or (spec.has_location and not installed(spec.origin or "")):
                    raise UncapturedError(f"it imports `{name}` inside a function, and not at the top of its file")
