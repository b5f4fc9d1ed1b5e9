"""Channels that cry wolf. Long tails and skew reach any fixed limit now and then, but briefly.

A channel with a habit of brief incidents must stay odd a while to open the next. One that often
flares opens them as any other does, so nothing odd is learned, but the brief ones go unannounced.
"""

import numpy as np

from oddwatch.models.stream.state import Record, Records, compiled

BRIEF = 30
"""An incident with fewer odd records is brief. It is also the longest that a habit delays one."""
HABIT_STARTS, HABIT_FADES = 3, 20_000
"""Over this many brief incidents are a habit. One is forgotten every so many records."""
FLARE_GAP = 10
"""Records that are this close together belong to one flare."""
FORGOTTEN = np.float32(0.01)
"""A count of flares fades no further than this, since tiny floats are slow."""


@compiled
def note_record(channel: Record, fit: Record, own: np.float32, quiet: bool, tuning: Record) -> None:
    """Count flares: excursions too far for a normal distribution, that no alert told of.

    `own` is the channel's part of the residual, squared.
    """
    # A slow error, or a slow channel that has yet to show its range, gets far without long tails.
    sudden = own * np.square(fit.tail) > np.square(max(tuning.flare * fit.tail, fit.strain_limit))
    far = abs(channel.standard) * fit.tail > tuning.flare * max(fit.level_spread, fit.tail)
    if sudden or far or not quiet:
        channel.flaring = FLARE_GAP * quiet
    elif channel.flaring:
        channel.flaring -= 1
        channel.flares += not channel.flaring
    if channel.flares > FORGOTTEN:
        channel.flares -= tuning.flare_rate * channel.flares
    if channel.habit:
        channel.habit = max(channel.habit - 1 / HABIT_FADES, 0)


@compiled
def note_incident(series: Record, channels: Records) -> None:
    """Count an incident that has ended against the channels that it named, if it was brief."""
    for j in range(len(channels) if series.over < BRIEF else 0):
        channels[j].habit = min(channels[j].habit + channels[j].named, 3 * HABIT_STARTS)


@compiled
def delay(channel: Record) -> float:
    """How many odd records must pass before this channel opens an incident."""
    return float(BRIEF * min(channel.habit / HABIT_STARTS - 1, 1))
