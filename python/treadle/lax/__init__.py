"""The lower-level functions of `jax.lax`."""

# ruff: noqa: F403
from treadle.lax import linalg as linalg
from treadle.lax._control import *
from treadle.lax._elementwise import *
from treadle.lax._shapes import *
from treadle.lax._windows import *
