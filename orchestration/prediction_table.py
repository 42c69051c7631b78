"""What `check` prints."""

from typing import Any


def print_predictions(table: dict[str, Any]) -> None:
    print(table)
