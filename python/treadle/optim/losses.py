"""A loss for each example, as in `optax.losses`."""

from treadle._core import Array
from treadle.numpy._support import ArrayLike, Axes
from treadle.optim._base import native

# fmt: off
__all__ = [
    "cosine_distance", "cosine_similarity", "hinge_loss", "huber_loss", "kl_divergence", "l2_loss",
    "log_cosh", "sigmoid_binary_cross_entropy", "smooth_labels", "softmax_cross_entropy",
    "softmax_cross_entropy_with_integer_labels", "squared_error",
]
# fmt: on

type _Optional = ArrayLike | None


def softmax_cross_entropy_with_integer_labels(
    logits: ArrayLike, labels: ArrayLike, axis: int = -1, where: _Optional = None
) -> Array:
    """Its gradient needs only the logits. No probabilities are stored."""
    return native.softmax_cross_entropy_with_integer_labels(logits, labels, axis, where)


def softmax_cross_entropy(
    logits: ArrayLike, labels: ArrayLike, axis: Axes = -1, where: _Optional = None
) -> Array:
    return native.softmax_cross_entropy(logits, labels, axis, where)


def kl_divergence(
    log_predictions: ArrayLike, targets: ArrayLike, axis: Axes = -1, where: _Optional = None
) -> Array:
    return native.kl_divergence(log_predictions, targets, axis, where)


def sigmoid_binary_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    return native.sigmoid_binary_cross_entropy(logits, labels)


def hinge_loss(predictor_outputs: ArrayLike, targets: ArrayLike) -> Array:
    return native.hinge_loss(predictor_outputs, targets)


def squared_error(predictions: ArrayLike, targets: _Optional = None) -> Array:
    return native.squared_error(predictions, targets)


def l2_loss(predictions: ArrayLike, targets: _Optional = None) -> Array:
    return 0.5 * squared_error(predictions, targets)


def huber_loss(predictions: ArrayLike, targets: _Optional = None, delta: ArrayLike = 1.0) -> Array:
    return native.huber_loss(predictions, targets, delta)


def log_cosh(predictions: ArrayLike, targets: _Optional = None) -> Array:
    return native.log_cosh(predictions, targets)


def cosine_similarity(
    predictions: ArrayLike, targets: ArrayLike, epsilon: ArrayLike = 0.0, axis: Axes = -1
) -> Array:
    return native.cosine_similarity(predictions, targets, epsilon, axis)


def cosine_distance(
    predictions: ArrayLike, targets: ArrayLike, epsilon: ArrayLike = 0.0, axis: Axes = -1
) -> Array:
    return 1 - cosine_similarity(predictions, targets, epsilon, axis)


def smooth_labels(labels: ArrayLike, alpha: ArrayLike, *, axis: int = -1) -> Array:
    return native.smooth_labels(labels, alpha, axis)
