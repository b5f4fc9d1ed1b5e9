import numpy as np
import pytest

from oddwatch.models.mmod import hull
from oddwatch.models.mmod.packed import NEIGHBOURS


@pytest.mark.parametrize("seed", range(40))
def test_the_search_and_the_weights_match_numpy(seed):
    random = np.random.default_rng(seed)
    n, width = random.choice([14, 16, 33, 256, 1000]), random.choice([1, 4, 30])
    table = random.normal(size=(width, n)).round(random.choice([0, 6])).astype(np.float32)
    query = random.normal(size=width).astype(np.float32)
    start = int(random.integers(n))
    skip = start, min(n, start + int(random.integers(n - NEIGHBOURS + 1)))

    both, keys = np.zeros((2, NEIGHBOURS), np.uint32), np.zeros((2, n), np.uint32)
    hull.write_keys(table.ravel(), query, skip, keys[seed % 2])
    hull.write_keys(table.ravel(), -query, skip, keys[1 - seed % 2])
    hull.find_nearest(*keys, both.ravel())
    nearest = both[seed % 2]
    distance = np.sum((table.T - query) ** 2, axis=1)
    distance[slice(*skip)] = np.inf
    assert len(set(nearest)) == NEIGHBOURS
    np.testing.assert_allclose(distance[nearest], np.sort(distance)[:NEIGHBOURS], rtol=2e-3)

    edges, gram, weights = (np.zeros(NEIGHBOURS * k, np.float32) for k in (width, NEIGHBOURS, 1))
    hull.gather(table.ravel(), query, nearest, edges)
    hull.solve_weights(edges, gram, weights)
    E = (table.T[nearest] - query).astype(float)
    system = E @ E.T / np.mean(np.sum(E * E, axis=1)) + 0.1 * np.eye(NEIGHBOURS)
    expected = np.linalg.solve(system, np.ones(NEIGHBOURS)).clip(0)
    np.testing.assert_allclose(weights, expected / expected.sum(), atol=1e-4)
    assert hull.residual(edges, weights) == pytest.approx(np.linalg.norm(weights @ E), abs=1e-5)
