"""Published peers on the workloads, each with a lean hand-written gradient, one chain at a time.

    python peers.py {tvopt,decent-bench,disropt} WORKLOAD

prints agent-steps a second. Each peer runs in an environment of its own, which `environment` makes.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from baselines import L2, STEP, WORKLOADS, rate

REQUIREMENTS = {
    "tvopt": ["tvopt==0.2.7"],
    "decent-bench": ["decent-bench==0.3.0"],  # which needs Python 3.13
    "disropt": ["disropt==0.1.9", "mpich"],
}


def environment(folder, peer, python):
    """The folder of programs of an environment that has the peer."""
    programs = Path(folder, peer, "bin")
    if not (programs / "installed").exists():
        subprocess.run([python, "-m", "venv", programs.parent], check=True)
        subprocess.run([programs / "pip", "install", "-q", *REQUIREMENTS[peer]], check=True, stderr=subprocess.DEVNULL)
        (programs / "installed").touch()
    return programs


def measure(folder, peer, workload, python):
    programs = environment(folder, peer, python)
    command = [programs / "python", "-W", "ignore", __file__, peer, workload]
    if peer == "disropt":
        command = [
            programs / "mpiexec",
            "-iface",
            "lo",
            "-hosts",
            "127.0.0.1",
            "-n",
            str(WORKLOADS[workload].agents),
            *command,
        ]
    output = subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}, timeout=600)
    return float(output.split()[-1])


def gradient_on(rows):
    random = np.random.default_rng(1)

    def gradient(theta):
        row = rows[random.integers(len(rows))]
        return row / (1 + np.exp(-row @ theta)) + L2 * theta

    return gradient


def with_tvopt(w):
    from tvopt import costs, distributed_solvers, networks, sets

    class Local(costs.Cost):
        def __init__(self, rows):
            super().__init__(sets.R(w.dimension))
            self.gradient = gradient_on(rows)

    weights = w.weights().toarray()
    network = networks.Network((weights > 0) - np.eye(w.agents), weights)
    problem = {"f": costs.SeparableCost([Local(rows) for rows in w.data()]), "network": network}
    return rate(w, lambda: distributed_solvers.dpgm(problem, STEP, num_iter=w.rounds))


def with_decent_bench(w):
    import networkx
    from decent_array import Array, interoperability
    from decent_bench.agents import Agent
    from decent_bench.algorithms.p2p import ATC
    from decent_bench.costs import Cost
    from decent_bench.networks import P2PNetwork

    interoperability.set_backend("numpy")

    class Local(Cost):
        shape, m_smooth, m_cvx = (w.dimension,), 1.0, L2
        function = hessian = proximal = None

        def __init__(self, rows):
            self.lean = gradient_on(rows)

        def gradient(self, x):
            return Array(self.lean(x.value))

    agents = [Agent(Local(rows), state_snapshot_period=w.rounds) for rows in w.data()]
    network = P2PNetwork(networkx.cycle_graph(w.agents), agents)
    return rate(w, lambda: ATC(step_size=STEP).run(network, w.rounds))


def with_disropt(w):
    from types import SimpleNamespace

    from disropt.agents import Agent
    from disropt.algorithms import SubgradientMethod
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.Get_rank()
    neighbours = [(rank - 1) % w.agents, (rank + 1) % w.agents]
    agent = Agent(neighbours, neighbours, in_weights=w.weights().toarray()[rank].tolist())
    objective = SimpleNamespace(subgradient=gradient_on(w.data()[rank].copy()))
    agent.problem = SimpleNamespace(objective_function=objective, constraints=[])
    w = w._replace(rounds=30)
    result = rate(w, lambda: SubgradientMethod(agent, np.zeros(w.dimension)).run(w.rounds, STEP))
    return None if rank else result


if __name__ == "__main__":
    workload = WORKLOADS[sys.argv[2]]
    workload = workload._replace(replicates=1, chains=1, rounds=max(2, 6000 // workload.agents))
    result = {"tvopt": with_tvopt, "decent-bench": with_decent_bench, "disropt": with_disropt}[sys.argv[1]](workload)
    if result:
        print(round(result))
