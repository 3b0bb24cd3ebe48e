"""How influence functions are solved for."""

from dataclasses import dataclass

from rotelab.errors import require, require_at_least


@dataclass
class SolverConfig:
    """Conjugate gradients on the damped Gauss-Newton matrix."""

    damping: float = 0.01
    """Added to the matrix's diagonal."""
    curvature_rows: int = 128
    """Trained sequences that the matrix is taken over."""
    iterations: int = 40
    """The most steps of conjugate gradients in one solve."""
    together: int = 100
    """Sequences that share a solve, under random signs. 1 is exact, and more adds noise but no bias."""

    def __post_init__(self) -> None:
        require(self.damping > 0, f"damping must be above 0, not {self.damping}")
        for name in ("curvature_rows", "iterations", "together"):
            require_at_least(name, getattr(self, name), 1)
