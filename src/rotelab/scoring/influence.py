"""Self-influence: how much a sequence's loss would rise if it were left out, to first order.

Leaving x out of N moves the weights by H⁻¹∇L(x)/N, and so its loss by ∇L(x)ᵀH⁻¹∇L(x)/N. That holds
for a convex loss at its minimum, and a language model is neither. H is the damped Gauss-Newton matrix,
which is the Hessian wherever logits are linear in the weights, and never has a negative eigenvalue.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, func, nn
from torch.nn import functional

from rotelab.progress import progress

BATCH_TOKENS = 2048
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Influences:
    """Each sequence's self-influence, and how well the solver converged."""

    effect: np.ndarray  # In nats per token.
    residual: float  # The largest of the solves', relative to its right-hand side.


class Curvature:
    """The damped Gauss-Newton matrix of the loss on `sequences`. `logits` gets the logits from the model's output."""

    def __init__(self, model: nn.Module, logits: Callable[..., Tensor], sequences: Tensor, damping: float) -> None:
        self.model, self.read, self.sequences, self.damping = model, logits, sequences, damping
        self.shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
        self.weights = nn.utils.parameters_to_vector(model.parameters()).detach()

    def logits(self, weights: Tensor, ids: Tensor) -> Tensor:
        """Returns the logits that these weights give."""
        pieces = weights.split([shape.numel() for shape in self.shapes.values()])
        named = {name: piece.view(shape) for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)}
        return self.read(func.functional_call(self.model, named, (ids[:, :-1],)))

    def losses(self, weights: Tensor, ids: Tensor) -> Tensor:
        """Returns each sequence's mean loss."""
        logits = self.logits(weights, ids).flatten(end_dim=1)
        return functional.cross_entropy(logits, ids[:, 1:].flatten(), reduction="none").view(len(ids), -1).mean(dim=1)

    def gradient(self, ids: Tensor, scales: Tensor) -> Tensor:
        """Returns the gradient of the sequences' losses, weighted by `scales`."""
        return func.grad(lambda weights: self.losses(weights, ids) @ scales)(self.weights)

    def along(self, ids: Tensor, direction: Tensor) -> Tensor:
        """Returns each sequence's gradient times `direction`."""
        return func.jvp(lambda weights: self.losses(weights, ids), (self.weights,), (direction,))[1]

    def times(self, vector: Tensor) -> Tensor:
        """Returns the matrix times a vector."""
        total = self.damping * vector
        for ids in self.sequences.split(max(1, BATCH_TOKENS // self.sequences.shape[1])):

            def forward(weights: Tensor, ids: Tensor = ids) -> tuple[Tensor, Tensor]:
                logits, moved = func.jvp(lambda at: self.logits(at, ids), (weights,), (vector,))[:2]
                return logits, moved.detach()

            logits, pull_back, *moved = func.vjp(forward, self.weights, has_aux=True)
            probabilities = logits.softmax(dim=-1)
            bent = probabilities * (moved[0] - (probabilities * moved[0]).sum(dim=-1, keepdim=True))
            total += pull_back(bent)[0] / (self.sequences.numel() - len(self.sequences))
        return total

    def diagonal(self) -> Tensor:
        """Estimates the diagonal from squared gradients. It speeds the solve up, and does not change its answer."""
        sample = self.sequences[:64]
        squares = torch.zeros_like(self.weights)
        for ids in sample:
            squares += self.gradient(ids[None], self.weights.new_ones(1)) ** 2
        return squares * (sample.shape[1] - 1) / len(sample) + self.damping


def self_influence(
    curvature: Curvature, sequences: Tensor, trained: int, iterations: int, together: int, seed: int
) -> Influences:
    """Returns the influence of each sequence, solving for `together` of them at a time.

    They enter a solve with random signs, so that each one's product with the others averages zero.
    """
    rng = np.random.default_rng(seed)
    groups = np.array_split(rng.permutation(len(sequences)), -(-len(sequences) // together))
    effect, worst, diagonal = np.empty(len(sequences)), 0.0, curvature.diagonal()
    with progress("Solving for influence", len(groups) * iterations) as advance:
        for group in groups:
            signs = curvature.weights.new_tensor(rng.choice([-1.0, 1.0], len(group)))
            target = curvature.gradient(sequences[group], signs)
            solution, residual = _conjugate_gradients(curvature.times, target, diagonal, iterations, advance)
            effect[group] = (signs * curvature.along(sequences[group], solution)).cpu().numpy() / trained
            worst = max(worst, residual)
    return Influences(effect, worst)


def _conjugate_gradients(
    times: Callable[[Tensor], Tensor], target: Tensor, diagonal: Tensor, most: int, advance: Callable[[float], None]
) -> tuple[Tensor, float]:
    solution, residual = torch.zeros_like(target), target.clone()
    direction = residual / diagonal
    size = residual @ direction
    for done in range(most):
        if residual.norm() <= TOLERANCE * target.norm():
            advance(most - done)
            break
        product = times(direction)
        stride = size / (direction @ product)
        solution += stride * direction
        residual -= stride * product
        before, size = size, residual @ (residual / diagonal)
        direction = residual / diagonal + size / before * direction
        advance(1)
    return solution, float(residual.norm() / target.norm())
