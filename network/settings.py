"""The vocabulary of scenario files: tables of settings, and choices that a `kind` selects."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from .errors import InputError


def nearest(word: str, known: Iterable[str]) -> str:
    """The mend for a name that is not among `known`."""
    known = list(known)
    lowered = {name.lower(): name for name in known}
    if close := get_close_matches(word.lower(), lowered, n=1):
        return f"did you mean `{lowered[close[0]]}`?"
    return "choose from " + ", ".join(known) if known else "remove it"


def whole(value: Any) -> Any:
    """People write `rounds = 1e5`, which TOML reads as a float."""
    return int(value) if isinstance(value, np.integer) or (isinstance(value, float) and value.is_integer()) else value


def existing(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path):
        raise InputError("should be a path in quotes")
    context = info.context or {}
    if context.get("remote"):  # a worker is sent the file's content, and never opens it
        return Path(value)
    path = (Path(context.get("folder", ".")) / Path(value).expanduser()).resolve()
    if not path.is_file():
        raise InputError(f"there is no file {path}; paths are relative to the scenario file")
    return path


def _numbers(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError("has rows of different lengths; make them equal") from None
    if array.dtype.kind not in "iufb":
        raise InputError("should hold numbers only")
    if not np.isfinite(array).all():
        raise InputError("holds NaN or infinity; replace it with a number")
    return array


Whole = Annotated[int, BeforeValidator(whole), Field(ge=0, le=10**15)]
Count = Annotated[int, BeforeValidator(whole), Field(ge=1, le=10**15)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
InputFile = Annotated[Path, BeforeValidator(existing)]
Numbers = Annotated[np.ndarray, BeforeValidator(_numbers)]


class Settings(BaseModel):
    """A table of a scenario. Nothing is coerced, and an unknown key is an error."""

    model_config = ConfigDict(
        strict=True, frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    @classmethod
    def expand(cls, value: Any) -> Any:
        """Turn a short form, such as a bare number, into the table that it stands for."""
        return value

    @classmethod
    def _select(cls, table: dict[str, Any]) -> tuple[type["Settings"], dict[str, Any]]:
        return cls, table

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, value: Any, handler: Any, info: ValidationInfo) -> Any:
        value = value if isinstance(value, cls) else cls.expand(value)
        if isinstance(value, cls):
            return value
        if not isinstance(value, dict):
            raise InputError(f"should be a table, not {value!r:.60}")
        chosen, table = cls._select(value)
        if chosen is not cls:
            return chosen.model_validate(table, context=info.context)
        for key in table:
            if key not in cls.model_fields:
                homes = (
                    name
                    for name, field in cls.model_fields.items()
                    if key in getattr(field.annotation, "model_fields", ())
                )
                mend = next((f"did you mean `{home}.{key}`?" for home in homes), nearest(str(key), cls.model_fields))
                if "." in str(key):
                    mend = "in a file, write a dotted key without quotes; in Python, as nested dicts or an override"
                raise InputError(f"unknown key; {mend}", str(key))
        return handler(table)

    def table(self, defaults: bool = True, without: Collection[str] = ()) -> Any:
        """The settings as plain values, which validate to these settings again."""
        names = [name for name in type(self).model_fields if defaults or name in self.model_fields_set]
        values = {name: getattr(self, name) for name in names if name not in without}
        return {name: _plain(value, defaults) for name, value in values.items() if value is not None}


def _plain(value: Any, defaults: bool) -> Any:
    if isinstance(value, Settings):
        return value.table(defaults)
    if isinstance(value, list | tuple):
        return [_plain(item, defaults) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


class Choice(Settings):
    """A direct subclass is a family, such as graphs. Its subclasses that set `kind` are what a user can choose."""

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type["Choice"]]]
    default_kind: ClassVar[str | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if Choice in cls.__bases__:
            cls.kinds = {}
        if "kind" in vars(cls):
            cls.kinds[cls.kind] = cls

    @classmethod
    def expand(cls, value: Any) -> Any:
        """A word is a kind. Where a family has the kind `python`, a user's object needs no table and no kind."""
        own: Any = None if hasattr(cls, "kind") else getattr(cls, "kinds", {}).get("python")
        if own and not isinstance(value, str | dict | list | int | float | Settings | None):
            value = {"object": value}
        if own and isinstance(value, dict) and "object" in value and "kind" not in value:
            return own.completed(value)
        return {"kind": value} if isinstance(value, str) else value

    @classmethod
    def _select(cls, table: dict[str, Any]) -> tuple[type[Settings], dict[str, Any]]:
        kind = table.get("kind", getattr(cls, "kind", cls.default_kind))
        if kind is None:
            raise InputError(f"needs a `kind`; choose from {', '.join(cls.kinds)}")
        if not isinstance(kind, str) or kind not in cls.kinds:
            raise InputError(f"unknown kind {kind!r}; {nearest(str(kind), cls.kinds)}")
        return cls.kinds[kind], {key: value for key, value in table.items() if key != "kind"}

    def table(self, defaults: bool = True, without: Collection[str] = ()) -> Any:
        return {"kind": self.kind, **super().table(defaults, without)}
