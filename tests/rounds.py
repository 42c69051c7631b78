"""Stepping a scenario by hand, to see what a run's folder does not show."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gossiplab.agents.group import Group
from gossiplab.orchestration import Scenario
from gossiplab.orchestration.plan import Plan


def packed(scenario, threads=1):
    plan = Plan(Scenario(**scenario))
    share = plan.share(np.arange(plan.agents), np.zeros(plan.agents, np.int64), None)
    return Group(plan.recipe(scenario["rounds"]), share, ThreadPoolExecutor(threads), threads)


def flat_problem(folder, agents, dimension):
    """No gradient, so that a round is mixing alone."""
    path = folder / f"flat{agents}x{dimension}.npz"
    np.savez(path, hessians=np.zeros((agents, dimension, dimension)), optima=np.zeros((agents, dimension)))
    return {"kind": "quadratic", "path": str(path)}


def matrices(folder, network, rounds, agents=6, replicates=1, seed=0, kind="dsgd"):
    """W_t, of the shape (round, replicate, agent, agent): what one round makes of the identity."""
    problem, algorithm = flat_problem(folder, agents, agents), {"kind": kind, "step": 1.0}
    settings = {"seed": seed, "rounds": rounds, "replicates": replicates, "agents": agents}
    group = packed(settings | {"network": network, "problem": problem, "algorithm": algorithm})
    field = "numerator" if kind == "push_sum" else "theta"

    async def collect():
        for round in range(rounds):
            state = group.snapshot([field])
            state.arrays[field][:] = np.eye(agents)[:, None, None]
            group.restore(state)
            await group.advance(round, round + 1)
            yield group.snapshot([field]).arrays[field][:, :, 0].transpose(1, 0, 2).copy()

    async def gather():
        return np.array([matrix async for matrix in collect()])

    return asyncio.run(gather())


def metropolis(agents, edges):
    degrees, matrix = np.bincount(np.ravel(edges).astype(int), minlength=agents), np.zeros((agents, agents))
    for start, end in edges:
        matrix[start, end] = matrix[end, start] = 1 / (1 + max(degrees[start], degrees[end]))
    return matrix + np.diag(1 - matrix.sum(axis=1))
