"""A retrain: from a window's blocks to a model with its scales and thresholds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from oddwatch.models.stream import calibrate, prepare
from oddwatch.models.stream.state import BLOCK, Floats, Model, network_for
from oddwatch.models.stream.tuning import Tuning
from oddwatch.models.stream.window import PROBATION, filled

CLIP = 8.0
"""Training inputs are held to this many deviations, so that a kept outlier cannot wreck a step."""
ELEMENTS = 1 << 20
"""The most window elements in one stack. Larger stacks fall out of the processor's cache."""


class Job(NamedTuple):
    """Everything that a retrain reads. Equal jobs give equal models, bit for bit.

    The arrays are the series' own, not copies: it learns nothing until the model is switched in.
    """

    window: Floats
    window_order: NDArray[np.int64]
    learned: int  # how many of the window's rows to use
    lessons: Floats
    weights: Floats  # to start from; empty for a fresh start
    steps: Floats  # each channel's smallest step so far, or 0
    warm_until: int  # blocks up to this count were learned without being judged
    records: int  # that the series has had
    split: int

    @property
    def rows(self) -> int:
        blocks = min(self.learned // BLOCK, len(self.window) - PROBATION - 1)
        return BLOCK * (len(self.lessons) + blocks)


def stack_key(job: Job) -> tuple[int, int, bool]:
    """Jobs with the same key can share a stack."""
    return job.window.shape[2], 1 << (job.rows - 1).bit_length(), not len(job.weights)


def stack_size(job: Job) -> int:
    """How many jobs like this one make a good stack."""
    width, rows, _ = stack_key(job)
    return max(ELEMENTS // (width * rows), 1)


# Between such small products, further threads only spin.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def learn(jobs: Sequence[Job], tuning: Tuning, device: str) -> list[Model | None]:
    """Train jobs that share a `stack_key`. A model that is not finite comes back as None."""
    # Importing torch takes seconds, so it waits until there is something to train.
    from oddwatch.models.trainer import Plan, Stack

    width, rows, fresh = stack_key(jobs[0])
    network = network_for(width)
    samples = [_sample(job, tuning) for job in jobs]
    # Windows are repeated up to a common length. Torch multiplies a lone matrix another way, which
    # for a code of one rounds differently, so there a lone job is stacked with itself.
    members = list(range(len(jobs))) * (2 if len(jobs) == 1 == network.code else 1)
    start = [jobs[i].weights if len(jobs[i].weights) else network.initial(0) for i in members]
    stack = Stack(network, np.stack(start), device)
    picks = [np.arange(rows) * sample.rows.shape[1] // rows for sample in samples]
    inputs = np.stack([samples[i].rows.T[picks[i]] for i in members]).clip(-CLIP, CLIP)
    exempt = np.stack([samples[i].order[picks[i] // BLOCK] == prepare.LESSON for i in members])
    steps = tuning.first_steps if fresh else tuning.steps
    plan = Plan(steps, tuning.batch, tuning.rate, tuning.trim, mask_every=32, anneal=True)
    stack.train(stack.tensor(inputs), plan, stack.tensor(exempt))

    return [
        calibrate.model(sample, weights, job.records, job.split, tuning)
        if np.isfinite(weights).all()
        else None
        for job, sample, weights in zip(jobs, samples, stack.weights(), strict=False)
    ]


def _sample(job: Job, tuning: Tuning) -> prepare.Sample:
    places = filled(len(job.window), job.learned)
    blocks = np.concatenate([job.lessons, job.window[places]])
    order = np.concatenate([np.full(len(job.lessons), prepare.LESSON), job.window_order[places]])
    return prepare.sample(blocks, order, job.warm_until, job.steps, tuning)
