"""A retrain: from a window to a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from oddwatch.models.stream import calendar, drift, errors, limits, pairs
from oddwatch.models.stream.sample import Sample, prepare
from oddwatch.models.stream.state import Floats, Integers, Model, Struct, network_for
from oddwatch.models.stream.tuning import Tuning
from oddwatch.models.stream.window import spread
lazy from oddwatch.models.trainer import Plan, Stack  # torch takes seconds

BATCH = 64
FIRST_RETRAINS = 5
"""Random weights get the steps of so many retrains."""
ELEMENTS = 1 << 20
"""The most window elements in one stack. Larger stacks fall out of the processor's cache."""


class Job(NamedTuple):
    """Everything that a retrain reads. Equal jobs give equal models, bit for bit.

    The arrays are the series' own, not copies: they stand still until the model is switched in.
    """

    window: Floats
    time: Integers
    accepted: Floats  # rows that a person called normal, which are never trimmed
    last: Model
    fresh: bool  # start from random weights
    records: int  # that the series has had
    drift_from: int
    split: int


class Trained(NamedTuple):
    model: Model
    rows: int
    trimmed: int


def stack_key(job: Job) -> tuple[int, int, bool]:
    """Jobs with the same key can share a stack."""
    rows = len(job.window) + len(job.accepted)
    return job.window.shape[1], max(1 << rows.bit_length() - 1, BATCH), job.fresh


def stack_size(job: Job) -> int:
    """How many jobs like this one make a good stack."""
    width, rows, _ = stack_key(job)
    return max(ELEMENTS // (width * rows), 1)


# Between such small products, further threads only spin.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def train(
    jobs: Sequence[Job], tuning: Tuning, constants: Struct, device: str
) -> list[Trained | None]:
    """Train jobs that share a `stack_key`. A model that is not finite comes back as None.

    Each retrain is one round of L0-AE's alternation: the last model sets the mask, and the weights
    then follow the rows that it keeps.
    """
    width, rows, fresh = stack_key(jobs[0])
    network = network_for(width)
    samples = [
        prepare(
            j.window, j.time, j.accepted, j.last, limits.episodes_at(j.records, constants), tuning
        )
        for j in jobs
    ]
    # Torch multiplies a lone matrix another way, which for a code of one rounds differently, so
    # there a lone job is stacked with itself.
    members = list(range(len(jobs))) * (2 if len(jobs) == 1 == network.code else 1)
    start = (
        [network.initial(0)] * len(members) if fresh else [jobs[i].last.weights for i in members]
    )
    stack = Stack(network, np.stack(start), device)
    inputs = np.empty((len(members), rows, width), np.float32)
    for own, i in zip(inputs, members, strict=True):
        own[:] = samples[i].rows.take(spread(samples[i].rows.shape[1], rows), 1).T
    steps = tuning.steps * (FIRST_RETRAINS if fresh else 1)
    stack.train(stack.tensor(inputs), Plan(steps, BATCH, tuning.rate, trim=0, anneal=True))
    return [
        Trained(complete(sample, weights, job, tuning), len(job.window), sample.trimmed)
        if np.isfinite(weights).all()
        else None
        for job, sample, weights in zip(jobs, samples, stack.weights(), strict=False)
    ]


def complete(sample: Sample, weights: Floats, job: Job, tuning: Tuning) -> Model:
    """The model around trained weights."""
    fit, rows = sample.fit, sample.rows
    (width, count), used = rows.shape, fit["active"] & ~fit["flat"]
    found, encoder, decoder = errors.measure(weights, rows, tuning.trust)
    fit["bias"] = bias = found.sum(axis=1) / count
    centred = found - bias[:, None]
    centred[~used] = 0
    moments = centred @ centred.T / count
    # The fewer rows there are for each channel, the less their covariance is believed.
    floor = tuning.ridge + sample.coarseness**2 / 3 + moments.diagonal() * (width / count)
    weight = errors.inverse(moments, floor) * used
    # The errors' slopes are the identity less `encoder @ decoder`, which is cheap to apply in two.
    into, out = encoder * used[:, None], decoder * used
    pull = weight - weight @ out.T @ into.T
    precision = pull - into @ (out @ pull)
    np.fill_diagonal(precision, precision.diagonal() + np.where(used, 1e-3, 1))
    fit["sharpness"] = np.sqrt(precision.diagonal())
    if len(job.accepted):  # healthy rows have a tenth of their residuals past 1.6
        residuals = errors.residuals(found[:, len(sample.time) :], fit, pull)
        fit["accepted"] = (np.quantile(np.abs(residuals), 0.9, axis=1) - 1.6).clip(0) * 2

    values = sample.values
    known = np.where(sample.gaps, np.nan, values) if sample.gaps.any() else values
    bands = calendar.fit(known, sample.time, tuning.regular)
    fit["timed"] = bands is not None and used & np.isfinite(bands[:, 0]).any(axis=0)
    return Model(
        fit,
        weights,
        pull,
        precision,
        bands if bands is not None and fit["timed"].any() else np.zeros(0, np.float32),
        drift.fit(fit, values, sample.time, job.drift_from, job.records, tuning.ridge),
        pairs.fit(fit, rows, job.split),
    )
