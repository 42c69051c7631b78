"""JAX `scan` baselines for TD(0) and for DSGD under dropout, and the same jobs as scenarios."""

import time

import numpy as np
import product
from baselines import L2, WORKLOADS, rate

W = WORKLOADS["paper"]
STATES, FEATURES, DISCOUNT, DROPOUT = 20, 4, 0.9, 0.3
TD = {
    "problem": {"kind": "td", "mdp": {"kind": "garnet", "states": STATES, "dimension": FEATURES}, "discount": DISCOUNT},
    "algorithm.kind": "dsa",
}
DROPPING = {"network.schedule": {"kind": "dropout", "probability": DROPOUT}}


def _jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax, jax.numpy


def td_with_jax():
    """One shared trajectory for each replicate."""
    jax, jnp = _jax()
    random, steps = np.random.default_rng(0), W.steps()
    cumulative = jnp.asarray(np.cumsum(random.dirichlet(np.ones(STATES), STATES), axis=1))
    features = jnp.asarray(random.normal(size=(STATES, FEATURES)) / 2)
    rewards = jnp.asarray(random.normal(size=(W.agents, STATES)))
    neighbours = W.neighbours()

    @jax.jit
    def scan(chances):
        def one_round(carry, chance):
            theta, state = carry
            following = (cumulative[state] < chance[:, None]).sum(1)
            here = features[state]
            error = rewards[:, state][:, None] + (theta * (DISCOUNT * features[following] - here)).sum(-1)
            mixed = sum(theta[neighbours[:, e]] for e in range(3)) / 3
            return (mixed + steps * error[..., None] * here, following), None

        start = jnp.zeros((W.agents, W.chains, W.replicates, FEATURES)), jnp.zeros(W.replicates, int)
        return jax.lax.scan(one_round, start, chances)[0][0]

    return rate(W, lambda: scan(random.random((W.rounds, W.replicates))).block_until_ready())


def dropout_with_jax():
    jax, jnp = _jax()
    x, steps, random = jnp.asarray(W.data()), W.steps(), np.random.default_rng(1)
    agents, (left, _, right) = np.arange(W.agents)[:, None], W.neighbours().T

    @jax.jit
    def scan(x, picks, links):
        def one_round(theta, drawn):
            rows = x[agents, drawn[0]][:, None]
            half = theta - steps * (jax.nn.sigmoid((theta * rows).sum(-1))[..., None] * rows + L2 * theta)
            flow = drawn[1][:, None, :, None] * (half[right] - half) / 3
            return half + flow - flow[left], None

        return jax.lax.scan(one_round, jnp.zeros((W.agents, W.chains, W.replicates, W.dimension)), (picks, links))[0]

    def run():
        shape = (W.rounds, W.agents, W.replicates)
        picks = random.integers(W.rows, size=shape, dtype=np.int32)
        scan(x, picks, random.random(shape, np.float32) >= DROPOUT).block_until_ready()

    return rate(W, run)


def ratios():
    longer = W._replace(rounds=4 * W.rounds)
    for name, baseline, overrides in ("TD(0)", td_with_jax, TD), ("dropout", dropout_with_jax, DROPPING):
        theirs = baseline()
        time.sleep(0.2)  # XLA's threads spin for a moment
        yield name, product.rate(longer, overrides), theirs
