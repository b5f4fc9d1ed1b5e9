"""L0-AE's alternating optimisation, for a whole stack of models at once.

Equation numbers are those of "Learning low-dimensional manifolds under the L0-norm constraint for
unsupervised outlier detection". The models are so small that autograd and `torch.optim` would cost
several times the arithmetic, so the gradient and Adam are written out.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oddwatch.models.network import Network

MaskForm = Literal["row", "element"]

_ADAM_BETAS = (0.9, 0.999)
_ADAM_EPSILON = 1e-8
# Torch rounds the ragged end of a vectorised loop differently. With no ragged end, a model's
# weights do not depend on where in a stack it stands.
_VECTOR = 64
_relu_slope = torch.ops.aten.threshold_backward.grad_input


class Plan(NamedTuple):
    """How to train. Every model of a stack follows the same plan."""

    steps: int
    batch: int
    rate: float
    trim: float  # C_p: the share of rows, or of elements, that the mask leaves out
    form: MaskForm = "row"
    seed: int = 0
    mask_every: int | None = None  # steps between masks; None is once an epoch, as in the paper
    anneal: bool = False  # let the rate fall to zero along a cosine


def top_k_mask(error: Tensor, trim: float, form: MaskForm) -> Tensor:
    """The mask that minimises the objective for `error`, shaped (models, rows, inputs).

    It is 0 at each model's k largest elements (equation 18) or rows (equation 21), and 1 elsewhere.
    """
    loss = error.square()
    if form == "row":
        loss = loss.sum(2, keepdim=True)
    flat = loss.flatten(1)
    worst = flat.topk(int(trim * flat.shape[1]), sorted=False).indices
    return torch.ones_like(flat).scatter_(1, worst, 0.0).view(loss.shape)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Threads gain nothing on such small steps, and on a busy machine lose a hundredfold."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Stack:
    """Models of one shape, trained side by side. Rows are shaped (models, rows, inputs)."""

    @_one_thread()
    def __init__(self, network: Network, weights: NDArray[np.float32], device: str = "cpu") -> None:
        self._models = len(weights)
        self._shapes = [shape for i, o in network.layers for shape in ((i, o), (o, 1))]
        sizes = [math.prod(shape) for shape in self._shapes]
        self._spans = [-(-self._models * size // _VECTOR) * _VECTOR for size in sizes]
        self._flat = torch.zeros(sum(self._spans), device=device)
        self._gradient = torch.zeros_like(self._flat)
        self._parts, self._gradients = self._split(self._flat), self._split(self._gradient)
        self._transposed = [matrix.mT for matrix in self._parts[::2]]
        for part, given in zip(self._parts, torch.tensor(weights).split(sizes, 1), strict=True):
            part.copy_(given.reshape(part.shape))

    def _split(self, flat: Tensor) -> list[Tensor]:
        """Each matrix is stored with the hidden units last, as long rows multiply faster."""
        parts = [
            span[: self._models * math.prod(shape)].view(self._models, *shape)
            for span, shape in zip(flat.split(self._spans), self._shapes, strict=True)
        ]
        for i in 2, 6:
            parts[i] = parts[i].view(self._models, *self._shapes[i][::-1]).mT
        return parts

    def tensor(self, array: NDArray[np.generic]) -> Tensor:
        """The array on the stack's device."""
        return torch.as_tensor(array, device=self._flat.device)

    @_one_thread()
    def weights(self) -> NDArray[np.float32]:
        """One flat array a model, as `Network` lays it out."""
        return torch.cat([part.flatten(1) for part in self._parts], 1).cpu().numpy()

    def _layers(self, rows: int) -> list[Tensor]:
        """Room for each layer's output, with a column for each row, to suit vector instructions."""
        return [bias.new_empty((*bias.shape[:2], rows)) for bias in self._parts[1::2]]

    def _forward(self, columns: Tensor, layers: list[Tensor]) -> Tensor:
        for depth, output in enumerate(layers):
            columns = torch.bmm(self._transposed[depth], columns, out=output)
            output.add_(self._parts[2 * depth + 1])
            if depth % 2 == 0:
                output.relu_()
        return columns

    def error(self, rows: Tensor) -> Tensor:
        """Z = X - f(X). Its square is the element-wise outlierness (equation 19)."""
        return self._forward(rows.mT, self._layers(rows.shape[1])).sub_(rows.mT).neg_().mT

    def _differentiator(self, batch: Tensor) -> Callable[[Tensor | None], None]:
        """Given a mask, it finds the gradient of half the objective (equations 17 and 20) on what
        `batch` then holds. A view costs as much as a small product, so all are made here, once."""
        layers, columns = self._layers(batch.shape[1]), batch.mT
        inputs, deltas = [columns, *layers[:-1]], [*self._layers(batch.shape[1])[:-1], layers[-1]]
        products = [
            (delta, source.mT, out.mT) if depth % 2 else (source, delta.mT, out)
            for depth, (source, delta, out) in enumerate(
                zip(inputs, deltas, self._gradients[::2], strict=True)
            )
        ]

        def differentiate(mask: Tensor | None) -> None:
            delta = self._forward(columns, layers).sub_(columns)
            if mask is not None:
                delta.mul_(mask.mT)
            for depth in (3, 2, 1, 0):
                left, right, out = products[depth]
                torch.bmm(left, right, out=out)
                torch.sum(delta, 2, keepdim=True, out=self._gradients[2 * depth + 1])
                if depth:
                    delta = torch.bmm(self._parts[2 * depth], delta, out=deltas[depth - 1])
                    if depth % 2:
                        _relu_slope(delta, inputs[depth], 0, grad_input=delta)

        return differentiate

    @torch.inference_mode()
    @_one_thread()
    def train(self, rows: Tensor, plan: Plan) -> None:
        """Alternate between the mask, over all of a model's rows, and Adam steps (section 3.2)."""
        random = np.random.default_rng(plan.seed)
        (models, count, width), batch = rows.shape, min(plan.batch, rows.shape[1])
        epoch, gradient, mask = count // batch, self._gradient, None
        mean, square = torch.zeros_like(self._flat), torch.zeros_like(self._flat)
        # Rows are picked from one long table, which is several times faster than from a stack.
        table, taken = rows.reshape(-1, width), rows.new_empty(models * batch, width)
        firsts = np.arange(models)[:, None] * count
        differentiate = self._differentiator(taken.view(models, batch, width))
        for step in range(plan.steps):
            if plan.trim and step % (plan.mask_every or epoch) == 0:
                mask = top_k_mask(self.error(rows), plan.trim, plan.form).flatten(0, 1)
            if step % epoch == 0:
                order = random.permutation(count)[: epoch * batch].reshape(epoch, 1, batch)
                places = self.tensor((firsts + order).reshape(epoch, -1))
            chosen = places[step % epoch]
            torch.index_select(table, 0, chosen, out=taken)
            differentiate(None if mask is None else mask[chosen].view(models, batch, -1))

            rate = plan.rate / (1 - _ADAM_BETAS[0] ** (step + 1))
            rate *= math.sqrt(1 - _ADAM_BETAS[1] ** (step + 1))
            if plan.anneal:
                rate *= (1 + math.cos(math.pi * step / plan.steps)) / 2
            mean.lerp_(gradient, 1 - _ADAM_BETAS[0])
            square.lerp_(gradient.square_(), 1 - _ADAM_BETAS[1])
            spread = torch.clamp(square, min=_ADAM_EPSILON**2, out=gradient).sqrt_()
            self._flat.addcdiv_(mean, spread, value=-rate)
