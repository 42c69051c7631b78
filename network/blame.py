"""Tying a refusal to the setting that led to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import InputError


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Give `key` to any refusal that names no setting of its own."""
    try:
        yield
    except InputError as error:
        error.key = error.key or key
        raise
