"""The failures that a user is told about in a sentence, without a traceback."""


class InputError(ValueError):
    """Bad input. The message gives the cause and the mend; `key` is the dotted setting at fault."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class RunError(RuntimeError):
    """A run that had good input could not go on."""
