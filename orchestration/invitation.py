"""What a worker needs to join a run. It holds a secret key, so it is passed privately and never logged."""

import hashlib
import json
import re
import struct
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from zmq.utils import z85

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
    ports: str | None = None  # A-B, for workers that are given none of their own

    def __repr__(self) -> str:
        return f"Invitation({self.address})"

    def dumps(self) -> str:
        return json.dumps(self._asdict()) + "\n"

    @classmethod
    def loads(cls, text: str | bytes, origin: str) -> "Invitation":
        try:
            invitation = cls(**json.loads(text))
            valid = re.fullmatch(r"tcp://[\w.:%\[\]-]+:\d+", invitation.address) and invitation.patience > 0
            if valid and all(len(z85.decode(key)) == 32 for key in invitation[1:4]):
                return invitation
        except (ValueError, TypeError, AttributeError, KeyError, struct.error):
            pass
        raise InputError(f"{origin} is not a join file; copy the one that `gossiplab run --join-file` wrote")


@cache
def release() -> str:
    """The version, with a hash of the code that workers run: two checkouts of one version may still differ."""
    digest = hashlib.sha256()
    for package in network, agents:
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return f"{version('gossiplab')}+{digest.hexdigest()[:10]}"
