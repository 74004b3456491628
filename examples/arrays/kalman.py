"""Tracks a target in the plane with a Kalman filter and smoother, and scores its noise model."""

from typing import Any, NamedTuple

import treadle as jax
import treadle.numpy as jnp


class Belief(NamedTuple):
    mean: Any
    covariance: Any


DT = 0.1
MOTION = jnp.eye(4) + DT * jnp.eye(4, k=2)
SENSOR = jnp.eye(2, 4)


def predict(belief: Belief, noise: Any) -> Belief:
    return Belief(
        MOTION @ belief.mean, MOTION @ belief.covariance @ MOTION.T + noise[0] * jnp.eye(4)
    )


def track(noise: Any, measurements: Any) -> tuple[Any, Belief]:
    """The log-likelihood of the measurements, of which NaN marks missing ones, and the beliefs."""

    def correct(belief: Belief, z: Any) -> tuple[Belief, Any]:
        surprise = z - SENSOR @ belief.mean
        spread = SENSOR @ belief.covariance @ SENSOR.T + noise[1] * jnp.eye(2)
        gain = jnp.linalg.solve(spread, SENSOR @ belief.covariance).T
        log_det = 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(spread))).sum()
        score = -0.5 * (surprise @ jnp.linalg.inv(spread) @ surprise + log_det) - jnp.log(
            2 * jnp.pi
        )
        covariance = belief.covariance - gain @ spread @ gain.T
        return Belief(belief.mean + gain @ surprise, covariance), score

    def step(belief: Belief, z: Any) -> Any:
        missing = jnp.isnan(z).any()
        belief, score = jax.lax.cond(
            missing, lambda b, _: (b, 0.0), correct, predict(belief, noise), z
        )
        return belief, (score, belief)

    scores, beliefs = jax.lax.scan(step, Belief(jnp.zeros(4), jnp.eye(4)), measurements)[1]
    return scores.sum(), beliefs


@jax.jit
def smooth(noise: Any, beliefs: Belief) -> Any:
    def step(later: Any, belief: Belief) -> Any:
        expected = predict(belief, noise)
        gain = jnp.linalg.solve(expected.covariance, MOTION @ belief.covariance).T
        mean = belief.mean + gain @ (later - expected.mean)
        return mean, mean

    earlier = jax.tree.map(lambda x: x[:-1], beliefs)
    return jax.lax.scan(step, beliefs.mean[-1], earlier, reverse=True)[1]


def main() -> dict[str, Any]:
    time = DT * jnp.arange(300)
    path = jnp.stack([5 * jnp.cos(0.3 * time), 3 * jnp.sin(0.4 * time)], axis=1)
    measurements = path + 0.3 * jax.random.normal(jax.random.PRNGKey(1), path.shape)
    measurements = measurements.at[::7].set(jnp.nan)
    noise = jnp.array([0.01, 0.1])
    (score, beliefs), slope = jax.jit(jax.value_and_grad(track, has_aux=True))(noise, measurements)
    error = jnp.sqrt(jnp.mean((smooth(noise, beliefs)[:, :2] - path[:-1]) ** 2))
    return {"log-likelihood": score, "slope": slope, "last": beliefs.mean[-1], "error": error}


if __name__ == "__main__":
    print(main())
