"""Types for annotations."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from treadle._array import Array

__all__ = ["ArrayLike", "DTypeLike"]

type ArrayLike = Array | np.ndarray[Any, Any] | np.generic | bool | int | float | complex
