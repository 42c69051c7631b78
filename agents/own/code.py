"""The settings that name a user's code, and the way that code takes to a worker."""

import importlib
import inspect
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo

from ...network.errors import InputError, RunError
from ...network.settings import Settings, existing, nearest
from .capture import capture
from .definitions import UncapturedError
from .failures import preparing
from .sources import Sources, member_of

UNSAVED = "not saved: "  # how scenario.toml begins the name of an object that could not be written down
_MEND = 'put it in a file and name it as object = "model.py:Name", or run it in one process'


class Reference(str):
    """Python named as "file.py:Name" or "package.module:Name". Being text, it can stand in any table."""

    refusal: str | None = None  # why it cannot leave this process

    @cached_property
    def sources(self) -> Sources | None:
        file, _, member = self.rpartition(":")
        return Sources.read(Path(file), member) if file.endswith(".py") else None

    @cached_property
    def value(self) -> Any:
        return self.fresh()

    def fresh(self) -> Any:
        """The value as a worker would make it."""
        if self.sources:
            return self.sources.load()
        module, _, member = self.partition(":")
        with preparing(f"importing {module}"):
            return member_of(importlib.import_module(module), member, module)


class Given(Reference):
    """An object that was given in code. Its text is only a label."""

    @classmethod
    def of(cls, value: Any) -> "Given":
        value = behind(value)
        given = cls(str(getattr(value, "__name__", type(value).__name__)))
        given.value = value
        return given

    def __reduce__(self) -> Any:
        return Given.of, (self.value,)

    @cached_property
    def sources(self) -> Sources | None:
        try:
            return capture(self.value)
        except UncapturedError as error:
            self.refusal = str(error)
            return None

    @property
    def portable(self) -> bool:
        return self.sources is not None and self.refusal is None


def behind(value: Any) -> Any:
    return value.value if isinstance(value, Given) else value


def plain(value: Any) -> bool:
    """Whether TOML gives this value back as it is."""
    if type(value) is dict:
        return all(type(key) is str and plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(plain, value))
    return type(value) in (bool, float, str) or (type(value) is int and abs(value) < 2**63)


def _reference(value: Any, info: ValidationInfo) -> Reference:
    context = info.context or {}
    if not isinstance(value, str | Path):
        return Given.of(value)
    if isinstance(value, Given) or context.get("remote"):
        return value if isinstance(value, Given) else Reference(value)
    if (text := str(value)).startswith(UNSAVED):
        raise InputError(f"was given in code and {text}. Run the script again; next time, {_MEND}")
    file, colon, member = text.rpartition(":")
    if not colon or not all(part.isidentifier() for part in member.split(".")):
        raise InputError(f'should name a file and what it defines, as in "model.py:Problem", not {text!r}')
    return Reference(f"{existing(file, info)}:{member}" if file.endswith(".py") else text)


def _options(options: Any, info: ValidationInfo) -> Any:
    """An option that is no plain value stands as { object = … }."""
    if not isinstance(options, dict):
        return options
    return {
        name: {"object": _reference(value["object"], info)} if refers(value) else held(value)
        for name, value in options.items()
    }


def refers(option: Any) -> bool:
    return isinstance(option, dict) and list(option) == ["object"]


def held(option: Any) -> Any:
    option = option.item() if isinstance(option, np.generic) else option
    return option if plain(option) or refers(option) else {"object": Given.of(option)}


class Code(Settings):
    """A class or a function that makes the object from `options`, or the object itself."""

    object: Annotated[Any, BeforeValidator(_reference)]
    options: Annotated[dict[str, Any], BeforeValidator(_options)] = Field(default_factory=dict)

    @property
    def references(self) -> list[Reference]:
        return [self.object, *(option["object"] for option in self.options.values() if refers(option))]

    @property
    def label(self) -> str:
        return self.object.rpartition("/")[2]

    @cached_property
    def instance(self) -> Any:
        return self.make()

    def resolved(self, fresh: bool) -> tuple[Any, dict[str, Any]]:
        """The object and its options."""

        def value(reference: Reference) -> Any:
            return reference.fresh() if fresh else reference.value

        return value(self.object), {k: value(v["object"]) if refers(v) else v for k, v in self.options.items()}

    def make(self, fresh: bool = False) -> Any:
        return self.made_from(*self.resolved(fresh))

    def made_from(self, maker: Any, options: dict[str, Any]) -> Any:
        if not (inspect.isclass(maker) or inspect.isroutine(maker)):
            if options:
                raise InputError(f"{self.label} is already made, so it takes no `options`; give its class")
            return maker
        with preparing(f"making {self.label}"):
            signature = inspect.signature(maker)
            try:
                signature.bind(**options)
            except TypeError as error:
                unknown = [name for name in options if name not in signature.parameters]
                mend = f"`{unknown[0]}` is unknown; {nearest(unknown[0], signature.parameters)}" if unknown else error
                raise InputError(f"`options` does not suit {self.label}{signature}: {mend}") from None
            return maker(**options)

    def require_repeatable(self, same: Callable[[], bool]) -> None:
        """`same` makes the object as a worker or a resumed run would, and says whether it computes the same."""
        given = [reference for reference in self.references if isinstance(reference, Given)]
        if not all(reference.portable for reference in given):
            return
        try:
            if same():
                return
            cause = "made a second time, it computes something else, as when it draws random numbers without a seed"
        except (InputError, RunError) as error:
            cause = f"a copy of it fails with {str(error).splitlines()[-1]}"
        if not given:
            raise InputError(f"{self.label} could not be resumed or sent to workers: {cause}; give the draws a seed")
        for reference in given:
            reference.refusal = cause

    def obstacle(self) -> str | None:
        """Why workers cannot have this code."""
        for reference in self.references:
            if isinstance(reference, Given) and not reference.portable:
                return f"`{reference}` cannot be sent to workers: {reference.refusal}; {_MEND}"
        return None

    def parcel(self) -> Any:
        """What a share carries."""
        return self.obstacle() or [reference.sources for reference in self.references]

    def unpacked(self, parcel: Any) -> Self:
        """On a worker, take the code from a share. The orchestrator's own process has it already."""
        if not any("value" in vars(reference) for reference in self.references):
            if isinstance(parcel, str):
                raise InputError(parcel)
            for reference, sources in zip(self.references, parcel, strict=True):
                reference.sources = sources and Sources(*sources)
        return self
