from treadle.lax._control import *  # noqa: F403
