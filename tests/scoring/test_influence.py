import numpy as np
import torch
from torch import nn

from rotelab.scoring.influence import Curvature, self_influence

VOCABULARY, DAMPING = 6, 0.01
ROWS = torch.as_tensor(np.random.default_rng(0).choice(VOCABULARY, (200, 8), p=[0.4, 0.3, 0.1, 0.1, 0.05, 0.05]))


def losses(table, rows):
    return -table.log_softmax(1)[rows[:, :-1], rows[:, 1:]].mean(1)


def fitted(rows):
    """A bigram table with a ridge penalty is convex, so Newton's method finds its one minimum."""

    def objective(flat):
        return losses(flat.view(VOCABULARY, -1), rows).sum() / len(ROWS) + DAMPING / 2 * flat @ flat

    flat = torch.zeros(VOCABULARY**2, dtype=torch.double)
    for _ in range(8):
        flat = flat - torch.linalg.solve(torch.func.hessian(objective)(flat), torch.func.grad(objective)(flat))
    return flat.view(VOCABULARY, -1)


def test_influence_equals_leave_one_out_on_a_convex_model():
    table = fitted(ROWS)
    left_out = [fitted(torch.cat([ROWS[:at], ROWS[at + 1 :]])) for at in range(8)]
    exact = [(losses(without, ROWS[[at]]) - losses(table, ROWS[[at]])).item() for at, without in enumerate(left_out)]
    curvature = Curvature(nn.Embedding.from_pretrained(table), lambda logits: logits, ROWS, DAMPING)
    np.testing.assert_allclose(self_influence(curvature, ROWS[:8], len(ROWS), 50, 1, 0).effect, exact, rtol=0.03)
    shared = [self_influence(curvature, ROWS[:8], len(ROWS), 50, 4, seed).effect.mean() for seed in range(30)]
    assert abs(np.mean(shared) - np.mean(exact)) < 3 * np.std(shared) / np.sqrt(30) + 0.03 * np.mean(exact)
