import numpy as np

from oddwatch.models.stream import calendar
from oddwatch.models.stream.defaults import HOUR


def test_a_channel_gets_bands_from_its_own_days_and_not_from_those_before_it_joined():
    hours = np.arange(6 * 24)
    values = np.tile(np.float32(hours % 24 >= 12), (3, 1))
    values[1, : 3 * 24] = values[2, : 5 * 24] = np.nan
    daily = calendar.fit(values, hours * HOUR, 0.7)[:24]
    assert daily[[6, 18], :, 0].tolist() == [[0, 0], [1, 1]]
    assert daily[:, :, 1].tolist() == daily[:, :, 0].tolist()
    assert np.isnan(daily[:, :, 2]).all()
