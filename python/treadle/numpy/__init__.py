"""NumPy's functions on `treadle.Array`, with the signatures and type promotion of `jax.numpy`."""

# ruff: noqa: F403
from numpy import e as e
from numpy import euler_gamma as euler_gamma
from numpy import get_printoptions as get_printoptions
from numpy import index_exp as index_exp
from numpy import inf as inf
from numpy import iterable as iterable
from numpy import nan as nan
from numpy import newaxis as newaxis
from numpy import pi as pi
from numpy import printoptions as printoptions
from numpy import s_ as s_
from numpy import save as save
from numpy import savez as savez
from numpy import set_printoptions as set_printoptions

from treadle import _size  # noqa: F401
from treadle._core import Array as _Array
from treadle.dlpack import from_dlpack as from_dlpack
from treadle.numpy import _dtypes, _methods  # noqa: F401
from treadle.numpy import fft as fft
from treadle.numpy import linalg as linalg
from treadle.numpy._creation import *
from treadle.numpy._dtypes import *
from treadle.numpy._elementwise import *
from treadle.numpy._indexing import *
from treadle.numpy._products import *
from treadle.numpy._reductions import *
from treadle.numpy._shapes import *
from treadle.numpy._sorting import *
from treadle.numpy._statistics import *
from treadle.numpy._vectorize import *

ndarray = _Array
bool = _dtypes.bool_
