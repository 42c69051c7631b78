"""What a worker needs to join a run. It holds a secret key, so it is passed privately and never logged."""

import hashlib
import json
import os
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from .. import agents, network
from ..network.errors import InputError

ORCHESTRATOR = b"orchestrator"
CONTROL_LIMIT = 2**37  # bytes in one order or reply, which may carry a worker's data


class Invitation(NamedTuple):
    address: str
    orchestrator_key: str
    public_key: str
    secret_key: str
    patience: float

    def dumps(self) -> str:
        return json.dumps(self._asdict()) + "\n"

    @classmethod
    def loads(cls, text: str | bytes, origin: str) -> "Invitation":
        try:
            invitation = cls(**json.loads(text))
            valid = invitation.address.startswith("tcp://") and invitation.patience > 0
            if valid and all(isinstance(key, str) and len(key) == 40 for key in invitation[1:4]):
                return invitation
        except (ValueError, TypeError, AttributeError):
            pass
        raise InputError(f"{origin} is not a join file; copy the one that `gossiplab run --join-file` wrote")

    def write(self, path: Path) -> None:
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise InputError(f"cannot create the join file {path}: {error.strerror}; give a new path") from None
        with os.fdopen(descriptor, "w") as file:
            file.write(self.dumps())


@cache
def release() -> str:
    """The version, with a hash of the code that workers run: two checkouts of one version may still differ."""
    digest = hashlib.sha256()
    for package in network, agents:
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return f"{version('gossiplab')}+{digest.hexdigest()[:10]}"
