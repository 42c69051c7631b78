"""Which of the papers' assumptions and step-size conditions hold."""

from collections.abc import Callable
from typing import Any

from .budget import Withheld
from .forecast import Chain
from .mixing import drawn_afresh
from .model import Model
from .recursions import recursion_of

Verdict = tuple[bool | None, str]


def assumptions(model: Model, chain: Chain) -> list[dict[str, Any]]:
    step, local = chain.step, model.local
    checks: dict[str, Callable[[], Verdict]] = {
        "[V] A1: strongly convex, smooth objectives": lambda: _convex(model),
        "[V] A2: one symmetric, stochastic W": lambda: _symmetric(model),
        "[V] A4: independent samples": lambda: _SAMPLES[local.sampling],
        "[V] A5: γ < 2/L of the samples": lambda: _below(step, 2, model.batch_smoothness),
        "[V] Lemma 3.1: γ ≤ 1/L": lambda: _below(step, 1, model.smoothness),
        "[V] Prop. 3.6: γ ≤ 1/(ΛL)": lambda: _below(step, 1, model.weights.amplification * model.smoothness),
        "[V] Theorem 4.6: γ ≤ 1/(10L) of the samples": lambda: _below(step, 0.1, model.batch_smoothness),
        "[W] H2: ergodic samples": lambda: _ergodic(model),
        "[W] H3: the mean direction descends": lambda: _descends(model),
        "[W] H9: a window of rounds contracts": lambda: _contracts(model),
        "[W] Theorem 1: γ_t = a₀/√(t + a₁)": lambda: _decays(model),
    }
    if model.algorithm.kind == "dsa":
        checks["dsa: γ < (1 + λ_min)/L"] = lambda: _below(step, 1 + model.weights.lowest, model.smoothness)
    if local.sampling == "markov":
        checks["the samples mix faster than θ moves"] = lambda: (
            chain.memory <= 1,
            f"γ‖Ā‖ × mixing time in rounds = {chain.memory:.3g}",
        )
    checks["the fixed point is stable"] = lambda: _stable(chain)
    return [_judged(name, check) for name, check in checks.items()]


def contraction(model: Model, step: float) -> float:
    """[V] Prop. 4.1. Its proof asks of W_t only that it does not stretch, so any schedule will do."""
    recursion, network = recursion_of(model.algorithm), model.topology.network
    if recursion.family != "dsgd" or recursion.momentum or not model.algorithm.step.constant:
        raise Withheld("this is proved for `dsgd` with a constant step and no momentum")
    if model.broken or network.faults.change_links or network.faults.slow.active or not model.topology.stochastic(1):
        raise Withheld("this needs a doubly stochastic W_t and no faults")
    model.require_independent()
    if not _convex(model)[0]:
        raise Withheld("this needs the gradients of strongly convex objectives")
    if step * (smoothness := model.batch_smoothness) >= 2:
        raise Withheld(f"the step is above 2/L = {2 / smoothness:.3g} for one round's samples")
    return 1 - 2 * step * model.convexity * (1 - smoothness * step / 2)


def _judged(name: str, check: Callable[[], Verdict]) -> dict[str, Any]:
    try:
        holds, detail = check()
    except Withheld as reason:
        holds, detail = None, str(reason)
    return {"name": name, "holds": holds, "detail": detail}


_SAMPLES: dict[str, Verdict] = {
    "exact": (True, "the gradients are exact"),
    "iid": (True, "drawn afresh by each agent in each round"),
    "markov": (False, "they follow a Markov chain"),
    "shuffled": (False, "they are drawn without replacement"),
    "unknown": (None, "the noise of this problem is not known"),
}


def _below(step: float, numerator: float, denominator: float) -> Verdict:
    if not denominator:
        return True, "there is no bound"
    return bool(step * denominator <= numerator), f"γ = {step:.3g}, and the bound is {numerator / denominator:.3g}"


def _convex(model: Model) -> Verdict:
    if model.local.rotation or model.local.gradient is False:
        return False, "the mean direction is not the gradient of a convex function"
    return model.convexity > 0, f"μ = {model.convexity:.3g}"


def _symmetric(model: Model) -> Verdict:
    network = model.topology.network
    if not network.fixed or network.every > 1:
        return False, "W changes from round to round"
    return (True, "the graph is connected") if model.topology.weights.symmetric else (False, "W is not symmetric")


def _ergodic(model: Model) -> Verdict:
    if model.local.sampling == "markov":
        return True, "the chain is irreducible and aperiodic"
    return (False, "each epoch is a cycle") if model.local.sampling == "shuffled" else _SAMPLES[model.local.sampling]


def _descends(model: Model) -> Verdict:
    if model.local.linear is None:
        return None, "the potential of this problem is not known"
    if model.local.gradient is False and model.local.linear:  # TD(0), with the potential ½‖θ − θ*‖²
        if model.local.rotation:
            return model.least_curvature > 0, "judged by the eigenvalues of the turned drift"
        return model.convexity > 0, f"the drift's symmetric part has the smallest eigenvalue {model.convexity:.3g}"
    return True, "it is the gradient, turned by less than 90°" if model.local.rotation else "it is the gradient"


def _contracts(model: Model) -> Verdict:
    if drawn_afresh(model.topology) and not model.topology.network.faults.change_links:
        return None, "only in expectation, since edges are drawn at random"
    return True, "B = {:,}, by the factor {:.6g}".format(*model.window)


def _decays(model: Model) -> Verdict:
    power = model.algorithm.step.law[2]
    if power == 0.5:
        return True, "the rate is log T/√T, if a₁ is large enough"
    return False, f"the step decays with the power {power:g}" if power else "the step is constant"


def _stable(chain: Chain) -> Verdict:
    details = {
        True: "the noiseless recursion returns to it",
        False: "the noiseless recursion moves away from it",
        None: "only necessary conditions could be checked, and the predictions assume that the run converges",
    }
    return chain.stable, details[chain.stable]
