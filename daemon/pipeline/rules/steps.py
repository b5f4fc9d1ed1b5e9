"""The compiled loop that takes each row through the steps that its key's rules come to."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from oddwatch.connectors.batch import SECOND
from oddwatch.models.stream.loop import MUTE, USE
from oddwatch.models.stream.readings import LARGEST, PLACEHOLDERS
from oddwatch.models.stream.state import Structs
from oddwatch.models.stream.verdicts import AFTER_A_STOP

MISSING, RUNNING, LIMIT, IGNORE, ANGLE = range(5)
"""The kinds of step, in the order in which a row takes them."""
LESS, EQUAL, MORE = 1, 2, 4
OPERATORS = {"<": LESS, "<=": LESS | EQUAL, "==": EQUAL, "!=": LESS | MORE}
OPERATORS |= {">": MORE, ">=": MORE | EQUAL}
PASSED, BACK, MUTED, RESTARTED = range(4)
"""What can happen to a limit, and to a machine."""

START_UP = 30
"""Records after a restart that are passed over, unless the stop or the run before was short."""
CALM_RECORDS, CLEAR_TIME, INSIDE_TIME = 12, 60 * SECOND, 3600 * SECOND
"""A passed limit is back after so many records, and so long clear of the deadband or within it."""
DEADBAND_SHARE, DEADBAND_STEPS, STEP_MEMORY = 0.02, 3, 64
"""The deadband: a share of the limit, or so many of the channel's usual steps if that is more."""

STEP = np.dtype(
    [
        ("kind", "i1"),
        ("operator", "i1"),
        ("column", "i2"),
        ("place", "i4"),  # a limit's state, or the column for an angle's cosine
        ("value", "f8"),
        ("length", "i8"),  # a limit's `for`, or the start-up, which is -1 by default
    ]
)
RUN = np.dtype(
    [
        ("stopped", "?"),
        ("restarting", "?"),  # its next row that is scored is the first since a stop
        ("reading", "f8"),
        ("rows", "i8"),  # since it last stopped or started
        ("last_run", "i8"),  # in rows
        ("start_up_rows", "i8"),
        ("start_up_end", "i8"),
    ],
    align=True,
)
STREAK = np.dtype([("rows", "i8"), ("since", "i8")])
LIMIT_STATE = np.dtype(
    [("open", "?"), ("reading", "f8"), ("seen", "i8"), ("step", "f8")]
    + [(name, STREAK) for name in ("past", "inside", "clear")],
    align=True,
)


@njit(cache=True, nogil=True)
def apply(
    steps: Structs,
    plans: Structs,
    runs: Structs,
    limits: Structs,
    key: NDArray[np.int64],
    time: NDArray[np.int64],
    mode: NDArray[np.int8],
    muted: NDArray[np.bool_],
    values: NDArray[np.float64],
) -> tuple[NDArray[np.bool_], list[tuple[int, int, int, int, float]]]:
    """Change `values` in place. `muted` has their muted cells, or no rows if there are none.

    Gives the rows to pass over, and for all that happened: the row, the step, what it was,
    since when, and the reading.
    """
    idle, events = np.zeros(len(key), np.bool_), [(0, 0, 0, 0, 0.0) for _ in range(0)]
    for row in range(len(key)):
        run, now, on_time = runs[key[row]], time[row], mode[row] in (USE, MUTE)
        for at in range(plans[row].start, plans[row].end):
            step = steps[at]
            if step.kind == MISSING:
                for column in range(values.shape[1]):
                    if values[row, column] == step.value:
                        values[row, column] = np.nan
                continue
            reading = values[row, step.column] if step.column >= 0 else np.nan
            if step.kind == RUNNING:
                idle[row] = _is_idle(run, step, reading, now, on_time)
                if run.restarting and not idle[row] and mode[row] == USE:
                    events.append((row, at, RESTARTED, now, reading))
                    run.restarting = False
                continue
            hushed = len(muted) > 0 and muted[row, step.column]
            if step.kind == IGNORE:
                values[row, step.column] = np.nan
            elif step.kind == ANGLE:
                angle = np.nan if hushed or _is_void(reading, 0.0, 0.0) else np.radians(reading)
                values[row, step.column], values[row, step.place] = np.sin(angle), np.cos(angle)
            elif on_time:
                state = limits[step.place]
                if hushed or mode[row] == MUTE:
                    if state.open:
                        events.append((row, at, MUTED, now, reading))
                    state.open, state.past.rows = False, 0
                elif idle[row] and (run.stopped or run.start_up_end):
                    state.past.rows = state.inside.rows = state.clear.rows = 0
                elif _changes(state, step, reading, now):
                    state.open = not state.open
                    what = PASSED if state.open else BACK
                    events.append((row, at, what, state.past.since, reading))
    return idle, events


@njit(inline="always")
def _is_void(reading: float, last: float, bound: float) -> bool:
    """A well-known placeholder is a real reading only near the last one, or near the bound."""
    size = abs(reading)
    if size < PLACEHOLDERS[0] or min(abs(reading - last), abs(reading - bound)) < size / 4:
        return False
    return not size < LARGEST or size in PLACEHOLDERS


@njit(inline="always")
def _holds(step: Any, reading: float) -> bool:
    order = LESS if reading < step.value else MORE if reading > step.value else EQUAL
    return bool(step.operator & order)


@njit(inline="always")
def _is_idle(run: Any, step: Any, reading: float, now: int, on_time: bool) -> bool:
    """A row that does not say leaves the machine as it was."""
    known = not _is_void(reading, run.reading, step.value)
    stopped = not _holds(step, reading) if known else run.stopped
    if not on_time:
        return bool(stopped)
    if known:
        run.reading = reading
    if stopped != run.stopped:
        run.start_up_rows = run.start_up_end = 0
        if stopped:
            run.last_run = run.rows or 4 * START_UP
            run.restarting |= (
                run.rows > AFTER_A_STOP
            )  # each costs a pass, and brief runs never settle
        elif step.length < 0:
            run.start_up_rows = min(START_UP, run.rows, run.last_run // 4)
        else:
            run.start_up_end = now + step.length
        run.stopped, run.rows = stopped, 0
    run.rows += 1
    if not 0 < run.start_up_end - now <= step.length:
        run.start_up_end = 0
    return bool(stopped or run.rows <= run.start_up_rows or run.start_up_end)


@njit(inline="always")
def _changes(state: Any, step: Any, reading: float, now: int) -> bool:
    """Whether a limit is now passed, or is back: ISA-18.2's on-delay, deadband and off-delay."""
    if _is_void(reading, state.reading, step.value):
        return False
    least = DEADBAND_SHARE * abs(step.value)
    if state.seen:
        move = abs(reading - state.reading)
        if state.step:  # the jump into a fault is not noise
            move = min(move, DEADBAND_STEPS * state.step + least)
        state.step += (move - state.step) / min(state.seen, STEP_MEMORY)
    state.reading, state.seen = reading, state.seen + 1
    past = _holds(step, reading)
    lasted = _extend(state.past, past, now)
    if not state.open:
        state.inside.rows = state.clear.rows = 0
        return bool(past and lasted >= step.length)
    clear = not past and abs(reading - step.value) >= max(least, DEADBAND_STEPS * state.step)
    inside_for, clear_for = _extend(state.inside, not past, now), _extend(state.clear, clear, now)
    return bool(
        (state.clear.rows >= CALM_RECORDS and clear_for >= CLEAR_TIME)
        or (state.inside.rows >= CALM_RECORDS and inside_for >= INSIDE_TIME)
    )


@njit(inline="always")
def _extend(streak: Any, goes_on: bool, now: int) -> int:
    """How long it has lasted."""
    if not streak.rows or now < streak.since:  # the clock may have been set back
        streak.since = now
    streak.rows = streak.rows + 1 if goes_on else 0
    return now - streak.since
