"""The source text of a class or a function that lives in a script, a notebook or a user's module."""

import __future__

import ast
import dis
import inspect
import linecache
import sys
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .failures import ORIGIN, installed


class UncapturedError(Exception):
    """Why something cannot be written down as text and arrays."""


class Definition(NamedTuple):
    text: str
    node: Any
    functions: list[FunctionType]  # those that the text defines
    scope: dict[str, Any]  # what the names in the text stand for

    def names(self) -> tuple[list[str], list[str]]:
        """The outer names that defining it reads, and those that calling it reads."""
        code = compile(self.text, "", "exec", __future__.annotations.compiler_flag, dont_inherit=True)
        steps = [step for inner in _nested(code) for step in dis.get_instructions(inner)]
        early, late = ({step.argval for step in steps if step.opname == name} for name in ("LOAD_NAME", "LOAD_GLOBAL"))
        early -= {step.argval for step in steps if step.opname == "STORE_NAME"} - _read_first(steps)
        return sorted(early & self.scope.keys() - {"__name__"}), sorted(late & self.scope.keys() - {"__name__"})


def _read_first(steps: list[dis.Instruction]) -> set[str]:
    first = {step.argval: step.opname for step in reversed(steps) if step.opname in ("LOAD_NAME", "STORE_NAME")}
    return {name for name, action in first.items() if action == "LOAD_NAME"}


def own(value: Any) -> bool:
    """Whether a module, class or function is the user's, and so may be missing on a worker."""
    if isinstance(value, FunctionType):
        return not installed(value.__code__.co_filename)
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", [])), None)
    return bool(file) and module.__name__ != "gossiplab" and not installed(file)


def functions_in(value: Any) -> list[FunctionType]:
    """The user's functions behind a method, a property or a decorated function."""
    if isinstance(value, property):
        return [function for part in (value.fget, value.fset) for function in functions_in(part)]
    value = value.func if isinstance(value, cached_property) else value
    value = value.__func__ if isinstance(value, classmethod) else value
    inner = inspect.unwrap(value) if callable(value) else None
    written = isinstance(inner, FunctionType) and own(inner) and inner.__code__.co_filename != "<string>"
    return [inner] if written else []  # pyright: ignore[reportReturnType]


def definition_of(value: Any) -> Definition:
    if isinstance(value, type):
        return _class(value)
    (function,) = functions_in(value)
    code = function.__code__
    text = _text(code.co_filename, function.__globals__)
    kind = ast.Lambda if code.co_name == "<lambda>" else ast.FunctionDef
    nodes = [node for node in ast.walk(_tree(text)) if isinstance(node, kind) and _first(node) == code.co_firstlineno]
    if len(nodes) > 1:
        raise UncapturedError(f"line {code.co_firstlineno} of {code.co_filename} holds several lambdas")
    if not nodes:
        raise _no_source(function)
    scope = _scope([function], function.__globals__)
    decorated = bool(getattr(nodes[0], "decorator_list", None))
    if decorated != (value is not function) or (decorated and scope.get(code.co_name, value) is not value):
        raise UncapturedError(f"`{code.co_name}` is wrapped by a call, as in f = wrap(g), and not by a decorator")
    return _definition(code.co_filename, text, nodes[0], [function], scope)


def _class(cls: type) -> Definition:
    functions = [function for item in vars(cls).values() for function in functions_in(item)]
    functions = [function for function in functions if function.__qualname__.startswith(f"{cls.__qualname__}.")]
    scope = functions[0].__globals__ if functions else vars(sys.modules.get(cls.__module__, ModuleType("")))
    if functions:
        files = [functions[0].__code__.co_filename]
    else:  # a notebook's cells are known to `linecache` alone, and the latest counts
        files = [scope["__file__"]] if "__file__" in scope else [f for f in linecache.cache if not installed(f)][::-1]
    for file in files:
        text = _text(file, scope)
        nodes = [
            node for node in ast.walk(_tree(text)) if isinstance(node, ast.ClassDef) and node.name == cls.__name__
        ]  # fmt: skip
        if functions:
            line = functions[0].__code__.co_firstlineno
            nodes = [node for node in nodes if _first(node) <= line <= (node.end_lineno or 0)]
        if len(nodes) == 1:
            bases = {base.__name__: base for base in cls.__bases__}
            return _definition(file, text, nodes[0], functions, bases | _scope(functions, scope))
    raise _no_source(cls)


def _no_source(value: Any) -> UncapturedError:
    return UncapturedError(f"Python has kept no source text of `{value.__name__}`, or its file has been edited since")


def _definition(file: str, text: str, node: Any, functions: list[FunctionType], scope: dict[str, Any]) -> Definition:
    compiled = list(_nested(compile(text, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)))
    for function in functions:
        code = function.__code__
        if not any(other.co_name == code.co_name and _gist(other) == _gist(code) for other in compiled):
            raise UncapturedError(f"{file} has been edited since `{function.__qualname__}` was defined")
    if isinstance(node, ast.Lambda):
        body = f"({ast.get_source_segment(text, node)})"
    else:
        lines = text.split("\n")[_first(node) - 1 : node.end_lineno]
        body = "\n".join(line.removeprefix(lines[0][: node.col_offset]) for line in lines)
    return Definition(f"{ORIGIN.format(file=file, line=_first(node))}\n{body}", node, functions, scope)


def _gist(code: CodeType) -> list[str]:
    """What a function computes, without the details that depend on the text around it."""
    kinds = ("BINARY", "COMPARE", "UNARY", "LOAD_CONST", "LOAD_SMALL", "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")
    steps = [step for inner in _nested(code) for step in dis.get_instructions(inner) if step.opname.startswith(kinds)]
    return [*code.co_names, *(repr(step.argval) for step in steps if not isinstance(step.argval, CodeType | frozenset))]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _scope(functions: list[FunctionType], outer: dict[str, Any]) -> dict[str, Any]:
    scope = dict(outer)
    for function in functions:
        scope |= inspect.getclosurevars(function).nonlocals
    return scope


def _text(file: str, scope: dict[str, Any]) -> str:
    if "__source__" in scope:
        return scope["__source__"]
    linecache.checkcache(file)
    return "".join(linecache.getlines(file, scope))


@lru_cache(16)
def _tree(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.Module([], [])


def _first(node: Any) -> int:
    return min(item.lineno for item in [node, *getattr(node, "decorator_list", [])])
