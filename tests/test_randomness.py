import numpy as np
from scipy import stats

from gossiplab.agents.steps import InverseSqrt
from gossiplab.network.randomness import keys, normals


def test_normals_have_the_normal_law_out_to_the_tails():
    values = normals(keys(1, "test", range(20)), 100_000).ravel()
    edges = np.array([-np.inf, *np.linspace(-4.2, 4.2, 85), np.inf])
    assert stats.chisquare(np.histogram(values, edges)[0], len(values) * np.diff(stats.norm.cdf(edges))).pvalue > 1e-3


def test_seeds_replicates_and_agents_are_uncorrelated(go, tmp_path):
    np.savez(tmp_path / "q.npz", hessians=np.tile(np.eye(3), (3, 1, 1)), optima=np.zeros((3, 3)))
    rounds = 400
    scenario = {  # with no exchange and a step of 1, Θ_t is the round's noise
        "rounds": rounds,
        "replicates": 3,
        "network": {"graph": "ring", "every": 10**6},
        "problem": {"kind": "quadratic", "path": tmp_path / "q.npz", "noise": 1.0},
        "algorithm": {"step": 1.0},
        "record": {"points": rounds + 1},
    }
    noise = np.hstack([go(scenario, {"seed": seed}).state["iterates"][1:].reshape(rounds, -1) for seed in (0, 1)])
    lagged = np.hstack([noise[1:], noise[:-1]])
    correlations = np.corrcoef(lagged.T)[np.triu_indices(lagged.shape[1], 1)]
    assert np.abs(correlations).max() < 4.7 / np.sqrt(rounds)  # the largest of 5,778
    assert abs(noise.std() - 1) < 4 / np.sqrt(2 * noise.size)


def test_tau_has_the_law_of_theorem_1():
    rounds, draws = 30, 50_000
    counts = np.bincount(InverseSqrt(scale=0.5, offset=2.0).stopping_times(3, draws, rounds), minlength=rounds + 1)
    steps = 0.5 / np.sqrt(np.arange(1, rounds + 2) + 2)
    assert stats.chisquare(counts, draws * steps / steps.sum()).pvalue > 1e-3


def test_in_a_longer_run_tau_stays_or_moves_past_the_old_end():
    short, long = (InverseSqrt(scale=1.0).stopping_times(0, 1000, rounds) for rounds in (50, 200))
    assert ((long == short) | (long > 50)).all() and (long == short).any()


def test_the_iterate_at_tau_is_that_round_s(go):
    result = go(
        {
            "agents": 3,
            "rounds": 8,
            "replicates": 200,
            "network": {"graph": "path"},
            "problem": {"kind": "quadratic", "dimension": 3, "noise": 1.0},
            "algorithm": {"step": {"kind": "inverse_sqrt", "scale": 0.1}, "richardson_romberg": True, "start": 1.0},
            "record": {"random_stop": True},
        }
    )
    tau, iterates = result.state["tau"], result.state["iterates"]
    assert set(tau) == set(range(9))
    assert np.array_equal(result.state["at_tau"], iterates[tau, :, np.arange(200)].transpose(1, 0, 2, 3))
