"""Every setting of a run."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from ..agents.algorithms import Algorithm
from ..agents.problems import Problem
from ..network.errors import InputError
from ..network.settings import Count, Positive, Probability, Settings, Whole
from ..network.topology import Network


class Record(Settings):
    points: Annotated[Count, Field(ge=2, le=10**6)] = 200
    tail: Probability = 0.5
    random_stop: bool = False
    iterates: bool | Literal["auto"] = "auto"
    scans: Whole | Literal["auto"] = "auto"
    checkpoint_seconds: Positive = 30.0


class Placement(Settings):
    workers: Annotated[Count, Field(le=4096)] | Literal["auto"] = "auto"
    group_size: Count | Literal["auto"] = "auto"
    retries: Whole = 3
    patience: Positive = 15.0


class Scenario(Settings):
    name: str | None = None
    seed: Annotated[int, Field(ge=0, le=2**63 - 1)] = 0
    agents: Annotated[Count, Field(le=10**8)] | None = None
    rounds: Count
    replicates: Annotated[Count, Field(le=10**7)] = 1
    network: Network = Field(default_factory=Network)
    problem: Problem
    algorithm: Algorithm
    record: Record = Field(default_factory=Record)
    placement: Placement = Field(default_factory=Placement)
    sweep: dict[str, Any] | None = None

    def __init__(self, /, **settings: Any) -> None:
        """The keys of a scenario file. A table may be a dict, and a graph a NetworkX graph."""
        try:
            super().__init__(**settings)
        except ValidationError as error:
            cause = explain(error)
            raise InputError(f"{cause.key}: {cause}" if cause.key else str(cause)) from None

    # Pydantic would otherwise send every validation through the method above, and lose the context.
    __init__.__pydantic_base_init__ = True  # pyright: ignore[reportFunctionMemberAccess]


def explain(error: ValidationError) -> InputError:
    """The first of Pydantic's complaints, in the words of a scenario file."""
    first, *rest = error.errors(include_url=False)
    path = [part for part in first["loc"] if isinstance(part, int) or (part.isidentifier() and part not in _BRANCHES)]
    key = ".".join(map(str, path)).removesuffix(".value").removesuffix(".values")
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        inner = cause.key or ""
        return InputError(str(cause), inner if "." in inner else ".".join(filter(None, [key, inner])))
    if first["type"] == "missing":
        return InputError("is missing; add it", key)
    branches = [other for other in rest if other["loc"][:-1] == first["loc"][:-1] and len(path) < len(first["loc"])]
    wanted = " or ".join(item["msg"].removeprefix("Input should be ") for item in [first, *branches])
    wanted = wanted.replace("a valid integer", "a whole number").replace("a valid boolean", "true or false")
    wanted = wanted.replace("a valid ", "a ").replace("dictionary", "table")
    return InputError(f"should be {wanted}, not {first['input']!r:.60}", key)


_BRANCHES = {"bool", "int", "float", "str"}  # how Pydantic names the members of a union
