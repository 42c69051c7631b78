"""Each feature as the plain, vectorised NumPy that a user would write for it, beside its settings in a scenario.

A feature changes one part of DSGD on a ring: its `pick`, `direction`, `mix` or `step`. Θ is (agent, lane, coordinate).
"""

import networkx
import numpy as np
from baselines import L2, STEP, rate
from scipy import sparse


class Plain:
    def __init__(self, w):
        self.w, self.random, self.x = w, np.random.default_rng(1), w.data()
        self.m, self.lanes, self.d = self.shape = w.agents, w.replicates, w.dimension
        self.weights, self.agents = w.weights(), np.arange(w.agents)[:, None]
        self.memory, self.constants, self.round = {}, set(), 0

    def rate(self):
        def run():
            theta = np.zeros(self.shape)
            self.memory = {name: self.memory[name] for name in self.constants}
            for round in range(self.w.rounds):
                self.round = round
                theta = self.step(theta)

        return rate(self.w, run)

    def recall(self, name, make):
        if name not in self.memory:
            self.memory[name] = make()
            self.constants.add(name)
        return self.memory[name]

    def pick(self):
        return self.random.integers(self.w.rows, size=self.shape[:2])

    def slope(self, margins):
        return 1 / (1 + np.exp(-margins))

    def direction(self, theta):
        rows = self.x[self.agents, self.pick()]
        return self.slope(np.einsum("krd,krd->kr", theta, rows))[..., None] * rows + L2 * theta

    def mix(self, values):
        return (self.weights @ values.reshape(self.m, -1)).reshape(values.shape)

    def step(self, theta):
        return self.mix(theta - STEP * self.direction(theta))


FEATURES = {}


def feature(name, part, **overrides):
    def register(function):
        settings = {key.replace("__", "."): value for key, value in overrides.items()}
        FEATURES[name] = type(name, (Plain,), {part: function}), settings
        return function

    return register


def _over_rows(self, rows, theta):
    slopes = self.slope(rows @ theta[..., None])
    return (slopes.mT @ rows)[..., 0, :] / rows.shape[-2] + L2 * theta


def _flows(self, values, on):
    flow = on[..., None] * (np.roll(values, -1, 0) - values) / 3
    return values + flow - np.roll(flow, 1, 0)


def _chance(self, probability):
    return self.random.random(self.shape[:2]) < probability


def _kept(self, name, value):
    """Keep `value`, and return the last one."""
    last, self.memory[name] = self.memory.get(name, value), value
    return last


feature("dsgd", "step")(Plain.step)
feature("least squares", "slope", problem__kind="least_squares")(lambda self, margins: margins - 1)
feature("sigmoid", "slope", problem__kind="sigmoid")(lambda self, z: (s := Plain.slope(self, z)) * (1 - s))
feature("full gradient", "direction", problem__stream="full")(
    lambda self, theta: self.slope(theta @ self.x.mT) @ self.x / self.w.rows + L2 * theta
)
feature("batch 32", "direction", problem__stream={"kind": "iid", "batch": 32})(
    lambda self, theta: _over_rows(
        self, self.x[self.agents[..., None], self.random.integers(self.w.rows, size=(self.m, self.lanes, 32))], theta
    )
)
feature("complete graph", "mix", network__graph="complete")(lambda self, x: np.broadcast_to(x.mean(axis=0), x.shape))
feature("dropout", "mix", network__schedule={"kind": "dropout", "probability": 0.3})(
    lambda self, values: _flows(self, values, _chance(self, 0.7))
)
feature("matchings", "mix", network__schedule="matchings")(
    lambda self, values: (values + values[((np.arange(self.m) + self.round % 2 ^ 1) - self.round % 2) % self.m]) / 2
)
feature("one peer", "mix", network={"schedule": "one_peer_exponential"})(
    lambda self, values: (values + np.roll(values, 2 ** (self.round % 5), 0)) / 2
)
feature("local steps", "mix", network__every=10)(lambda self, x: Plain.mix(self, x) if self.round % 10 == 9 else x)
feature("delay", "mix", network__faults={"delay": 2})(
    lambda self, x: Plain.mix(self, old := _kept(self, "older", _kept(self, "old", x))) + (x - old) / 3
)
feature("offline", "mix", network__faults={"offline": 0.1})(
    lambda self, values: _flows(self, values, (on := _chance(self, 0.9)) & np.roll(on, -1, 0))
)
feature("slow", "direction", network__faults={"slow": 0.1})(
    lambda self, theta: Plain.direction(self, theta) * _chance(self, 0.9)[..., None]
)
feature("dsa", "step", algorithm__kind="dsa")(lambda self, theta: self.mix(theta) - STEP * self.direction(theta))


@feature("softmax", "step", problem__kind="softmax")
def _(self, theta):
    models, rows = (
        self.recall("models", lambda: np.zeros((*self.shape[:2], 3, self.d))),
        self.x[self.agents, self.pick()],
    )
    chances = np.exp(np.einsum("krcd,krd->krc", models, rows))
    chances = chances / chances.sum(axis=2, keepdims=True) - [1, 0, 0]
    self.memory["models"] = self.mix(models - STEP * (chances[..., None] * rows[:, :, None] + L2 * models))


@feature("quadratic", "direction", problem={"kind": "quadratic", "noise": 1.0, "dimension": None})
def _(self, theta):
    hessians = self.recall("hessians", lambda: np.tile(np.eye(self.d), (self.m, 1, 1)))
    return (theta - 1) @ hessians + self.random.standard_normal(self.shape)


@feature("autoregressive", "direction", problem={"kind": "autoregressive", "dimension": None})
def _(self, theta):
    x = self.memory["x"] = 0.9 * self.memory.get("x", 0) + 0.19**0.5 * self.random.standard_normal(self.shape)
    return (np.einsum("krd,krd->kr", theta - 1, x) + self.random.standard_normal(self.shape[:2]))[..., None] * x


@feature(
    "TD(0)",
    "direction",
    problem={"kind": "td", "trajectory": "independent", "mdp": {"kind": "garnet", "states": 200, "dimension": None}},
)
def _(self, theta):
    successors = self.recall("successors", lambda: self.random.integers(self.w.rows, size=(self.w.rows, 3)))
    state = self.recall("state", self.pick)
    following = self.memory["state"] = successors[state, self.random.integers(3, size=state.shape)]
    here = self.x[0, state]
    return (
        -(self.x[self.agents, state, 0] + np.einsum("krd,krd->kr", theta, 0.9 * self.x[0, following] - here))[..., None]
        * here
    )


@feature("shuffled", "pick", problem__stream="shuffled")
def _(self):
    if self.round % self.w.rows == 0:
        self.memory["order"] = self.random.permuted(np.tile(np.arange(self.w.rows), (*self.shape[:2], 1)), axis=2)
    return self.memory["order"][..., self.round % self.w.rows]


@feature("sticky", "pick", problem__stream="sticky")
def _(self):
    self.memory["row"] = np.where(_chance(self, 0.1), Plain.pick(self), self.memory.get("row", 0))
    return self.memory["row"]


@feature("walk", "pick", problem__stream="walk")
def _(self):
    self.memory["row"] = (self.memory.get("row", 0) + self.random.integers(-1, 2, self.shape[:2])) % self.w.rows
    return self.memory["row"]


@feature("star", "mix", network__graph="star")
def _(self, values):
    weights = self.recall(
        "star", lambda: sparse.eye_array(self.m) - networkx.laplacian_matrix(networkx.star_graph(self.m - 1)) / self.m
    )
    return (weights @ values.reshape(self.m, -1)).reshape(values.shape)


@feature("bursts", "mix", network__schedule={"kind": "bursts", "failure": 0.1, "recovery": 0.1})
def _(self, values):
    self.memory["on"] = self.memory.get("on", True) ^ _chance(self, 0.1)
    return _flows(self, values, self.memory["on"])


@feature("pairwise", "mix", network__schedule="pairwise")
def _(self, values):
    first, lanes = self.random.integers(self.m, size=self.lanes), np.arange(self.lanes)
    values[first, lanes] = values[first - 1, lanes] = (values[first, lanes] + values[first - 1, lanes]) / 2
    return values


@feature("fresh regular graphs", "mix", network={"schedule": {"kind": "random_regular", "degree": 4}})
def _(self, values):
    """Two random permutations and their inverses, which is cheaper than a simple graph and may repeat an edge."""
    orders = self.random.permuted(np.tile(self.agents, (2, 1, self.lanes)), axis=1)
    return sum((values[order, np.arange(self.lanes)] for order in (*orders, *orders.argsort(axis=1))), values) / 5


@feature("loss", "mix", network__faults={"loss": 0.1})
def _(self, values):
    return sum((_chance(self, 0.9)[..., None] * (np.roll(values, side, 0) - values) / 3 for side in (1, -1)), values)


@feature("momentum", "direction", algorithm__momentum=0.5)
def _(self, theta):
    self.memory["velocity"] = 0.5 * self.memory.get("velocity", 0) + Plain.direction(self, theta)
    return self.memory["velocity"]


@feature("gradient tracking", "direction", algorithm__kind="gradient_tracking")
def _tracked(self, theta):
    gradient = Plain.direction(self, theta)
    tracker = self.memory.get("correction", 0) + gradient
    self.memory["correction"] = self.mix(tracker) - gradient
    return tracker


@feature("exact diffusion", "step", algorithm__kind="exact_diffusion")
def _(self, theta):
    adapted = theta - STEP * self.direction(theta)
    corrected = adapted + theta - _kept(self, "adapted", adapted)
    return (corrected + self.mix(corrected)) / 2


@feature("extra", "step", algorithm__kind="extra")
def _(self, theta):
    mixed, correction = self.mix(theta), self.memory.get("correction", 0)
    self.memory["correction"] = correction + (mixed - theta) / 2
    return mixed - STEP * self.direction(theta) + correction


def _pushing(direction):
    def step(self, theta):
        numerator = self.memory["numerator"] = self.mix(self.memory.get("numerator", 0) - STEP * direction(self, theta))
        mass = self.memory["mass"] = self.weights @ self.recall("mass", lambda: np.ones(self.m))
        return numerator / mass[:, None, None]

    return step


feature("push sum", "step", algorithm__kind="push_sum")(_pushing(Plain.direction))
feature("push diging", "step", algorithm__kind="push_diging")(_pushing(_tracked))


def _choco(name, compressor, compress):
    @feature(
        f"choco, {name}",
        "step",
        algorithm__kind="choco",
        algorithm__consensus_step=0.05,
        algorithm__compressor=compressor,
    )
    def _(self, theta):
        half = theta - STEP * self.direction(theta)
        sent = compress(self, half - self.memory.get("public", 0))
        public = self.memory["public"] = self.memory.get("public", 0) + sent
        average = self.memory["average"] = self.memory.get("average", 0) + self.mix(sent)
        return half + 0.05 * (average - public)


def _largest(self, values, scores):
    k = max(1, self.d // 10)
    return values * (scores >= np.partition(scores, -k, axis=2)[..., -k, None])


def _quantised(self, values):
    unit = np.linalg.norm(values, axis=2, keepdims=True) / 15 + 1e-300
    return np.sign(values) * np.floor(np.abs(values) / unit + self.random.random(self.shape)) * (unit / 2)


_choco("top-k", {"kind": "top_k", "k": None}, lambda self, values: _largest(self, values, np.abs(values)))
_choco(
    "random-k",
    {"kind": "random_k", "k": None},
    lambda self, values: _largest(self, values, self.random.random(self.shape)),
)
_choco("sign", "sign", lambda self, values: np.abs(values).mean(axis=2, keepdims=True) * np.sign(values))
_choco("quantise", "quantise", _quantised)


def sized(settings, w, key=""):
    """The settings, with the sizes that were left open taken from the workload."""
    if isinstance(settings, dict):
        return {name: sized(value, w, name) for name, value in settings.items()}
    return {"dimension": w.dimension, "k": max(1, w.dimension // 10)}[key] if settings is None else settings
