import numpy as np
import pytest

from oddwatch.models.stream.lineup import Lineup, Table


@pytest.mark.parametrize("seed", range(20))
def test_each_reading_reaches_its_own_channel_and_comes_back(seed):
    random, count = np.random.default_rng(seed), 40

    def names():
        return tuple(random.permutation(list("abcd"))[: random.integers(5)])

    schemas = [tuple(sorted(names())) for _ in range(3)]
    layouts = schemas if seed % 4 == 0 else [names() for _ in range(3)]
    schema = random.integers(3, size=count)
    layout = schema if seed % 4 == 0 else random.integers(3, size=count)
    values = np.where(random.random((count, 4)) < 0.2, np.nan, random.random((count, 4)))
    values[np.arange(4) >= np.array([len(layouts[i]) for i in layout])[:, None]] = np.nan
    table, rows = Table(schema, layouts, layout, values, None, None), random.permutation(count)

    lineup = Lineup(table, rows, schemas, schema[rows])
    lined, novel, back = lineup.values(), lineup.novel(), np.full((count, 4), np.nan)
    lineup.put_back(lined, back, np.arange(0, count, 2))
    for row in range(count):
        own, given = schemas[schema[row]], layouts[layout[row]]
        readings = dict(zip(given, values[row], strict=False))
        np.testing.assert_equal(lined[row, : len(own)], [readings.get(n, np.nan) for n in own])
        assert novel[row] == bool(set(table.present(row)) - set(own))
        kept = [readings[n] if n in own and row % 2 == 0 else np.nan for n in given]
        np.testing.assert_equal(back[row, : len(given)], kept)
