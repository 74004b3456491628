"""The parts of `jax.scipy`."""

from treadle.scipy import special

__all__ = ["special"]
