"""CHOCO-SGD: H = Θ − γG, Q = compress(H − X̂), X̂ += Q, S += WQ, Θ⁺ = H + η(S − X̂)."""

from typing import Annotated, Any

from pydantic import Field

from ...network.lanes import Lanes
from ...network.links import Share
from ...network.stages import Stage
from ...network.topology import Topology
from ..compressors import Compressor, Uncompressed
from .algorithm import Algorithm, Values, Workspace


class Choco(Algorithm):
    kind = "choco"
    state = ("theta", "public", "average")  # Θ, X̂ and S
    needs = "symmetric"
    assumes_fixed_weights = True

    consensus_step: Annotated[float, Field(gt=0, le=1)] = 1.0
    compressor: Compressor = Field(default_factory=Uncompressed)

    def send(self, state: Values, direction: Any, step: Any) -> tuple[Values, Values]:
        theta, public, average = state
        theta = theta - step * direction
        return (theta, public, average), (theta - public,)

    def receive(self, state: Values, mixed: Values, direction: Any, step: Any) -> Values:
        theta, public, average = state
        average = average + mixed[0]
        return theta + self.consensus_step * (average - public), public, average

    def stages(self, lanes: Lanes, work: Workspace, share: Share) -> tuple[list[Stage], list[Stage]]:
        send, receive = super().stages(lanes, work, share)
        return [*send, self.compressor.stage(lanes, work.channels[0].messages, total=work.state[1])], receive

    def suspect(self, topology: Topology) -> str | None:
        if isinstance(self.compressor, Uncompressed):
            return None
        return (
            "Under compression, too large a `consensus_step` diverges at any step. Lower it first, as with "
            f"--set algorithm.consensus_step={self.consensus_step / 10:.2g}, and then the step."
        )

    def message_bytes(self, dimension: int) -> int:
        return -(-self.compressor.bits(dimension) // 8)

    def require_suitable(self, topology: Topology, dimension: int) -> None:
        super().require_suitable(topology, dimension)
        self.compressor.bits(dimension)
