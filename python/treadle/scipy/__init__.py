"""The parts of `jax.scipy`."""

from treadle.scipy import linalg, signal, special

__all__ = ["linalg", "signal", "special"]
