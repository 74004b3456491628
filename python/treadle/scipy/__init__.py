"""The parts of `jax.scipy`."""

from treadle.scipy import linalg, special

__all__ = ["linalg", "special"]
