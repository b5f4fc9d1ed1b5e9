from itertools import combinations, pairwise

import numpy as np
import pytest
import torch

from oddwatch.models.network import Network
from oddwatch.models.stream import errors
from oddwatch.models.stream.residuals import ERROR, INPUT, WORK_ROWS, rebuild_one
from oddwatch.models.stream.state import network_for
from oddwatch.models.trainer import Plan, Stack, top_k_mask

NETWORK = Network(5, 10, 2)


def table(seed, rows=256, models=1):
    random = np.random.default_rng(seed)
    clean = random.normal(size=(models, rows, 2)) @ random.normal(size=(2, 5))
    spikes = (random.random((models, rows, 5)) < 0.02) * 8
    return torch.tensor(clean + spikes, dtype=torch.float32)


def stack(models=1):
    return Stack(NETWORK, np.stack([NETWORK.initial(0)] * models))


def plain_autoencoder():
    layers, weights = [], torch.tensor(NETWORK.initial(0))
    for depth, (inputs, outputs) in enumerate(NETWORK.layers):
        own, weights = weights.tensor_split([(inputs + 1) * outputs])
        layer = torch.nn.Linear(inputs, outputs)
        layer.weight.data = own[:-outputs].view(inputs, outputs).T.clone()
        layer.bias.data = own[-outputs:].clone()
        layers += [layer] if depth % 2 else [layer, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("form", ["row", "element"])
def test_the_mask_is_the_exact_minimiser(seed, form):
    error = torch.tensor(np.random.default_rng(seed).normal(size=(1, 8, 2)))
    losses = (error.square().sum(2) if form == "row" else error.square()).flatten().tolist()
    best = min(sum(losses) - sum(left_out) for left_out in combinations(losses, len(losses) // 4))
    assert float((top_k_mask(error, 0.25, form) * error).square().sum()) == pytest.approx(best)


@pytest.mark.parametrize("form", ["row", "element"])
def test_the_objective_never_rises_under_small_full_batch_steps(form):
    rows, model, objective = table(0), stack(), []
    for _ in range(150):
        error = model.error(rows)
        objective.append(float((top_k_mask(error, 0.2, form) * error).double().square().sum()))
        model.train(rows, Plan(steps=1, batch=256, rate=3e-4, trim=0.2, form=form))
    assert all(later <= earlier for earlier, later in pairwise(objective))
    assert objective[-1] < 0.95 * objective[0]


def test_without_trimming_it_is_a_plain_autoencoder():
    rows, model, plain = table(1), stack(), plain_autoencoder()
    model.train(rows, Plan(steps=60, batch=256, rate=3e-3, trim=0))
    adam = torch.optim.Adam(plain.parameters(), lr=3e-3)
    for _ in range(60):
        adam.zero_grad()
        (rows - plain(rows)).square().sum().backward()
        adam.step()
    torch.testing.assert_close(model.error(rows), rows - plain(rows), atol=1e-3, rtol=0)


def test_trimmed_rows_do_not_reach_the_weights():
    rows, weights = table(2), []
    for size in 50, 5000:
        rows[0, :10] = size
        model = stack()
        model.train(rows, Plan(steps=40, batch=64, rate=1e-3, trim=0.1))
        weights.append(model.weights())
    np.testing.assert_array_equal(*weights)


def test_a_key_trained_in_a_stack_matches_the_same_key_alone():
    rows, plan = table(3, models=7), Plan(steps=100, batch=64, rate=5e-3, trim=0.2)
    together, alone = stack(7), stack()
    together.train(rows, plan)
    alone.train(rows[4:5], plan)
    np.testing.assert_allclose(together.weights()[4], alone.weights()[0], atol=1e-5)


@pytest.mark.parametrize("width", [1, 2, 3, 5, 7, 8, 15, 32, 47, 100])
def test_the_record_loop_runs_the_network_that_was_trained(width):
    network = network_for(width)
    rows = np.random.default_rng(width).normal(size=(1, 64, width)).astype(np.float32)
    model = Stack(network, network.initial(0)[None])
    model.train(model.tensor(rows), Plan(steps=20, batch=64, rate=5e-3, trim=0.1))
    weights, expected = model.weights()[0], model.error(model.tensor(rows))[0].numpy()
    np.testing.assert_allclose(errors.measure(weights, rows[0].T, 1).values.T, expected, atol=1e-4)
    scratch = np.full((WORK_ROWS, 128), 7, np.float32)
    scratch[INPUT, :width] = rows[0, 0]
    rebuild_one(network, weights, scratch)
    np.testing.assert_allclose(rows[0, 0] - scratch[ERROR, :width], expected[0], atol=1e-4)
    assert (scratch[ERROR, width:] == 7).all()
