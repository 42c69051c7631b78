"""A torch.nn.Module as a problem."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits

from gossiplab.orchestration import InputError, RunError, check, conformance, resume

EXAMPLE = Path(__file__).parents[1] / "examples/digits_network.toml"
DATA = {"kind": "digits", "held_out": 0.2, "standardise": True}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def ring(problem, **algorithm):
    return {
        "agents": 4,
        "rounds": 10,
        "replicates": 2,
        "network": {"graph": "ring"},
        "problem": {"data": DATA, "stream": {"kind": "iid", "batch": 3}} | problem,
        "algorithm": {"step": 0.05, "richardson_romberg": True} | algorithm,
        "record": {"points": 2, "tail": 0.0, "iterates": True},
    }


def layers():
    from torch import nn

    return nn.Sequential(nn.Linear(64, 5), nn.Tanh(), nn.Dropout(0.5), nn.Linear(5, 10))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "loss", "data", "shape", "scale"),
    [
        ("softmax", "cross_entropy", "digits", (64, 10), 1),
        ("logistic", "binary_cross_entropy", "breast_cancer", (30, 1), 1),
        ("least_squares", "mse", "diabetes", (10, 1), 2),  # the mean square has no half
    ],
)
def test_a_linear_layer_follows_the_built_in_model(go, torch, kind, loss, data, shape, scale):
    module, data = torch.nn.Linear(*shape, bias=False).double(), DATA | {"kind": data}
    own = go(
        ring({"object": module, "loss": loss, "data": data, "l2": 0.1 * scale}, start="gaussian", step=0.05 / scale)
    )
    built_in = go(ring({"kind": kind, "data": data, "l2": 0.1}, start="gaussian"))
    np.testing.assert_allclose(own.state["final"], built_in.state["final"], rtol=0, atol=1e-10)
    for name in "loss", "gradient_norm", "test_loss", *["test_accuracy"] * (scale == 1):
        np.testing.assert_allclose(own.metrics[name], scale * built_in.metrics[name], rtol=1e-9, err_msg=name)


def test_dropout_and_the_start_follow_from_the_seed_alone(go, torch):
    table, before = ring({"kind": "torch", "object": layers, "loss": "cross_entropy"}), torch.get_rng_state()
    packed = go(table)
    assert torch.equal(before, torch.get_rng_state())
    torch.rand(1)
    assert_same_bits(packed, go(table, group_size=1))
    extended = resume(go(table, {"rounds": 4}).folder, 10, report=False)
    np.testing.assert_array_equal(extended.state["final"], packed.state["final"])
    start, other = (run.state["iterates"][0, 0] for run in (packed, go(table, {"seed": 1})))
    assert (start == start[0, 0]).all()
    assert 0.1 < np.abs(start[0, 0, :320]).max() <= 64**-0.5  # PyTorch's own bound for a linear layer
    assert (start != other).all()


def test_dropout_is_on_in_training_and_off_in_metrics(go, torch):
    table = ring({"kind": "torch", "object": layers, "loss": "cross_entropy", "stream": "full"})
    result = go(table)
    assert not np.array_equal(*result.final["step"])  # only dropout tells the replicates apart
    assert result.metrics.filter(round=0, series="step")["loss"].n_unique() == 1


def test_a_part_in_evaluation_mode_stays_in_it(go, torch):
    module = torch.nn.Sequential(layers().eval(), torch.nn.BatchNorm1d(10).eval())
    result = go(ring({"object": module, "loss": "cross_entropy", "stream": "full"}))
    np.testing.assert_array_equal(*result.final["step"])


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_made_module_starts_from_its_weights_and_keeps_them(go, torch, workers):
    module = layers()
    module[0].requires_grad_(False)
    weights = torch.nn.utils.parameters_to_vector(module[3].parameters()).detach().numpy()
    table = ring({"object": module, "loss": torch.nn.CrossEntropyLoss(label_smoothing=0.1)})
    result = go(table, workers=workers)
    np.testing.assert_array_equal(result.state["iterates"][0, 0, 0, 0], weights)
    np.testing.assert_array_equal(module[3].bias.detach(), weights[-10:])
    assert_same_bits(result, go(result.folder / "scenario.toml"))


def test_what_a_module_cannot_do_is_said(torch):
    nn = torch.nn
    normed = nn.Sequential(nn.Linear(64, 10), nn.BatchNorm1d(10))
    for problem, error, message in [
        ({"object": normed, "loss": "cross_entropy"}, InputError, "running_mean.*GroupNorm"),
        ({"object": layers()}, InputError, r"problem\.loss: is missing"),
        ({"object": layers(), "loss": "crossentropy"}, InputError, "did you mean `cross_entropy`"),
        ({"object": layers(), "loss": "mse"}, RunError, "one output a row"),
        ({"object": nn.Linear(8, 10), "loss": "cross_entropy"}, RunError, "agent 0.*\n(.*\n)*.*shapes cannot be"),
        ({"object": layers}, InputError, 'use kind = "torch"'),
    ]:
        with pytest.raises(error, match=message):
            check(ring(problem))


@pytest.mark.slow
def test_a_class_with_its_own_loss_and_a_constant_buffer_conforms(torch):
    from torch import nn

    class Pictures(nn.Module):
        task = "classes"

        def __init__(self):
            super().__init__()
            self.filters, self.head = nn.Conv2d(1, 2, 3), nn.Linear(72, 10)
            self.register_buffer("mask", nn.init.uniform_(self.head.weight.new_empty(64)))

        def forward(self, x):
            return self.head(self.filters((x * self.mask).reshape(-1, 1, 8, 8)).relu().flatten(1))

        def loss(self, outputs, targets):
            return nn.functional.cross_entropy(outputs, targets)

    findings = conformance(problem={"object": Pictures, "data": DATA})
    assert findings, findings
    assert findings[-1] == ("two workers", True, "the same bits")


@pytest.mark.slow
def test_a_small_network_learns_skewed_digits_alike_on_one_worker_and_two(go, torch):
    one, two = go(EXAMPLE, workers=1), go(EXAMPLE, workers=2)
    assert one.metrics["test_accuracy"][-1] >= 0.95
    assert_same_bits(one, two)
