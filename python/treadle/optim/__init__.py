"""Optimizers, schedules and losses, with the names and signatures of Optax."""

from treadle.optim import losses as losses
from treadle.optim import schedules as schedules
from treadle.optim import tree as tree
from treadle.optim._base import *  # noqa: F403
from treadle.optim._optimizers import *  # noqa: F403
from treadle.optim._wrappers import *  # noqa: F403
from treadle.optim.losses import *  # noqa: F403
from treadle.optim.schedules import *  # noqa: F403
