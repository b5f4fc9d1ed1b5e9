"""Lessons: records declared normal, which every later retrain keeps whatever the window holds."""

import numpy as np

from oddwatch.models.stream.filters import FARTHEST
from oddwatch.models.stream.state import ACTIVITY, BLOCK, EPISODE_BLOCKS, SMOOTH, Bank, Floats
from oddwatch.models.stream.window import filled

MOST_BLOCKS = 8 * EPISODE_BLOCKS
"""Past this, all lessons are thinned, so that none is forgotten."""


def episode(bank: Bank, slot: int, present_only: bool) -> Floats:
    """The blocks set aside during the open incident: all of it, or just the latest."""
    places = filled(EPISODE_BLOCKS, bank.series[slot, 0]["set_aside"])
    blocks = bank.episode[slot, places[places < EPISODE_BLOCKS // 2] if present_only else places]
    # The running filters were held near the old normal, so the block's own rows stand in for them.
    blocks[:, SMOOTH] = blocks[:, :BLOCK].mean(axis=1)
    blocks[:, ACTIVITY] = np.abs(np.diff(blocks[:, :BLOCK], axis=1)).mean(axis=1)
    return blocks


def displacement(bank: Bank, slot: int, blocks: Floats) -> Floats:
    """How far each channel of the blocks is from its centre, in deviations."""
    fit = bank.fit[slot]
    rows = (blocks[:, :BLOCK].reshape(-1, len(fit)) - fit["centre"]) / fit["scale"].clip(1e-30)
    return np.asarray(
        np.nansum(rows.clip(-FARTHEST, FARTHEST), axis=0) / np.isfinite(rows).sum(axis=0).clip(1)
    )


def extend(lessons: Floats, bank: Bank, slot: int, present_only: bool) -> Floats:
    """Add the open incident to the lessons, and the old normal too, which it might crowd out."""
    new = episode(bank, slot, present_only)
    if not len(new):
        return lessons
    usual = _spread(
        bank.window[slot, filled(bank.window.shape[1], bank.series[slot, 0]["learned"])]
    )
    # A short episode shows little of its range, so it borrows the old normal's: moved by as much as
    # the named channels are off, given the others.
    moved = usual.copy()
    named, precision = bank.channels[slot]["named"], bank.precision[slot]
    shift = np.linalg.solve(
        precision[named][:, named], precision[named] @ displacement(bank, slot, new)
    )
    moved[:, :ACTIVITY, named] += shift * bank.fit[slot]["scale"][named]
    lessons = np.concatenate([lessons, usual, _spread(new), moved])
    return lessons if len(lessons) <= MOST_BLOCKS else lessons[::2]


def _spread(blocks: Floats) -> Floats:
    return blocks[np.arange(EPISODE_BLOCKS) * len(blocks) // EPISODE_BLOCKS]
