"""A user's algorithm gets all that a built-in one has."""

import numpy as np
import pytest
from support import assert_same_bits

from gossiplab.orchestration import InputError, RunError, check, conformance, resume


class Plain:
    step = 0.05

    def send(self, state, direction, step):
        return state, (state[0] - step * direction,)


class Momentum:
    state = ("theta", "position")  # the name of a stream's state, too

    def send(self, state, direction, step):
        theta, velocity = state
        velocity *= 0.5
        velocity += direction
        return (theta, velocity), (theta - step * velocity,)


class Tracking:
    state, channels = ("theta", "correction"), ("theta", "tracker")

    def send(self, state, direction, step):
        theta, correction = state
        return state, (theta - step * (correction + direction), correction + direction)

    def receive(self, state, mixed, direction, step):
        return mixed[0], mixed[1] - direction


class PushSum:
    state = ("theta", "numerator", "mass")
    channels = {"numerator": "d", "mass": 1}  # noqa: RUF012
    needs = "column"

    def start(self, theta):
        return theta, theta, 1.0

    def send(self, state, direction, step):
        return state, (state[1] - step * direction, state[2])

    def receive(self, state, mixed, direction, step):
        return mixed[0] / mixed[1], *mixed


class Private:
    def send(self, state, direction, step, batch):
        return state, (state[0] - step * (direction + batch.normal(direction.shape[1])),)


def ring(algorithm, **network):
    step = {"kind": "inverse_sqrt", "scale": 0.1, "offset": 10}
    return {
        "agents": 6,
        "rounds": 30,
        "replicates": 2,
        "network": {"graph": "ring"} | network,
        "problem": {"kind": "least_squares", "data": {"kind": "gaussian", "dimension": 3}, "stream": "sticky"},
        "algorithm": {"step": step, "start": {"kind": "gaussian"}, "richardson_romberg": True} | algorithm,
        "record": {"points": 2, "tail": 0.0},
    }


HOSTILE = {"schedule": {"kind": "dropout", "probability": 0.3}, "every": 2}
HOSTILE["faults"] = {"loss": 0.1, "delay": 1, "offline": 0.1}


@pytest.mark.parametrize("network", [{}, pytest.param(HOSTILE, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("own", "built_in"),
    [
        (Momentum, {"kind": "dsgd", "momentum": 0.5}),
        (PushSum, {"kind": "push_sum"}),
        pytest.param(Tracking, {"kind": "gradient_tracking"}, marks=pytest.mark.slow),
    ],
)
def test_it_follows_the_built_in_one_on_any_placement_and_after_a_resume(go, own, built_in, network):
    table = ring({"object": own}, **network)
    result, expected = go(table), go(ring(built_in, **network))
    np.testing.assert_allclose(result.state["final"], expected.state["final"], rtol=0, atol=1e-12)
    assert result.metrics["bytes"].equals(expected.metrics["bytes"])
    assert_same_bits(result, go(table, group_size=1))
    extended = resume(go(table, {"rounds": 11}).folder, 30, report=False, workers=2 if network else 1)
    np.testing.assert_array_equal(extended.state["final"], result.state["final"])


def test_an_object_alone_brings_its_step(go):
    own, built_in = (go(ring({}) | {"algorithm": algorithm}) for algorithm in (Plain(), {"step": 0.05}))
    np.testing.assert_allclose(own.state["final"], built_in.state["final"], rtol=0, atol=1e-12)
    with pytest.raises(InputError, match=r"algorithm\.step: is missing"):
        check(ring({}) | {"algorithm": Tracking()})


def test_one_that_draws_noise_conforms():
    findings = conformance(algorithm=Private, workers=False)
    assert findings
    assert [finding.detail for finding in findings[-2:]] == ["the same bits"] * 2


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"state": ("x",)}, '"theta" first'),
        ({"state": "theta"}, '"theta" first'),
        ({"channels": {"theta": 2}}, "a width"),
        ({"channels": ("a", "b")}, "needs `receive`"),
        ({"channels": {"theta": 1}}, "its coordinates differ"),
        ({"send": None}, "needs `send"),
        ({"send": lambda self, state, direction, step: direction}, "the state and the message"),
        ({"send": lambda self, state, direction, step: (state, direction)}, r"the tuple \(theta,\)"),
        ({"send": lambda self, state, direction, step: (state, (direction[0],))}, "has the shape"),
        ({"send": lambda self, state, direction, step: (state, (direction / direction.sum(),))}, "other rows"),
        ({"start": lambda self, theta: theta}, "result of `start`"),
    ],
)
def test_a_faulty_algorithm_is_refused_before_the_run(members, message):
    with pytest.raises(InputError, match=message):
        check(ring({"object": type("Mine", (Plain,), members)}))


def test_an_error_names_the_agent_and_round(go):
    class Fragile(Plain):
        def receive(self, state, mixed, direction, step, batch):
            return mixed if batch.round < 4 or 2 not in batch.agents else mixed[5]

    with pytest.raises(RunError, match=r"(?s)`receive` failed for agent 2 in round 4.*mixed\[5\].*IndexError"):
        go(ring({"object": Fragile}))
