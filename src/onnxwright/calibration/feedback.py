"""Rounds a matrix so that the errors of its rows cancel in the product. This method is known as GPTQ or LDLQ.

The rows are rounded one by one. Each row is first adjusted to make up for the errors of earlier rows, as far as its
input is correlated with theirs. With the inputs' covariance written as `U @ D @ U.T`, where U is upper triangular with
ones on its diagonal, row k aims at `w[k] + U[:k, k] @ (w - rounded)[:k]`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from onnxwright.calibration.statistics import Moments
from onnxwright.ir import Array
from onnxwright.ops.recipes.blocks import runs
from onnxwright.plan.array_store import ArrayStore
from onnxwright.rules.quantization.rounding import PAIR_LIMIT, Rounded, Scheme

_ROWS_AT_ONCE = 64
_COLUMNS_AT_ONCE = 4096
_DAMPING = 0.01
_SHRINKAGE = 0.05
"""Correlations are shrunk by this much times terms over rows seen, since few rows show spurious correlations."""
_NOISE = 1e-4
"""The relative variance that float32 rounding may leave in a nearly constant input, once its mean is subtracted."""
_SCALE_FACTORS = (1.0, 0.95, 0.9, 0.85, 0.8)


def round_with_feedback(
    matrix: Array, nearest: Rounded, moments: Moments, is_centred: bool, store: ArrayStore
) -> tuple[Rounded, Array]:
    """A better rounding on the grid of the nearest one, and the mean error that it leaves in each channel.

    `is_centred` says that the caller puts that mean into a bias, so that only the variation around it counts.
    """
    scheme, groups, terms = nearest.scheme, len(moments.mean), len(matrix)
    scale = np.array(nearest.scale.array(), ndmin=2)
    zero = nearest.zero.array() if nearest.zero else np.zeros(scale.shape, np.int8)
    steps, left = np.zeros(matrix.shape, np.int8), np.zeros((groups, matrix.shape[1] // groups))
    for span, products in moments.products.items():
        rows, mean = slice(span.start, span.stop), moments.mean[:, span.start : span.stop]
        covariance = products - mean[:, :, None] * mean[:, None] if is_centred else products.astype(np.float64)
        variances = np.maximum(covariance.diagonal(0, 1, 2), 0) + _NOISE * products.diagonal(0, 1, 2)
        order, shares = _plan(covariance, variances, terms / moments.rows)
        size = scheme.block or terms
        blocks = slice(span.start // size, -(-span.stop // size))
        for columns in runs(range(left.shape[1]), _COLUMNS_AT_ONCE):
            part = partial(_by_group, groups, columns)
            weights, scales, zeros = part(matrix[rows]), part(scale[blocks]), part(zero[blocks])
            if scheme.block:
                _clip_blocks(weights[0], scales[0], zeros[0], variances[0], scheme)
            errors = _feed_forward(
                weights, order, shares, partial(_round_row, scheme, part(steps[rows]), scales, zeros)
            )
            left[:, columns.start : columns.stop] += np.einsum("gk,gkn->gn", mean[:, order], errors)
    stored = store.put(steps), store.put(scale.reshape(nearest.scale.shape)), nearest.zero and store.put(zero)
    return Rounded(scheme, *stored), left.ravel().astype(np.float32)


def _by_group(groups: int, columns: range, matrix: Array) -> Array:
    """A view of these columns of each group, as [groups, rows, columns]."""
    return matrix.reshape(len(matrix), groups, -1).swapaxes(0, 1)[..., columns.start : columns.stop]


def _plan(covariance: Array, variances: Array, terms_per_row: float) -> tuple[Array, Array]:
    """The order of the rows, and what share of each earlier error each of them takes up.

    The rows with the largest inputs go first, while there are many left to make up for them.
    """
    order = np.argsort(-variances.mean(0), kind="stable")
    backwards, diagonal = order[::-1], np.arange(len(order))
    damping = _SHRINKAGE * terms_per_row * variances + _DAMPING * variances.mean(1, keepdims=True)
    damped = covariance[:, backwards[:, None], backwards]
    damped[:, diagonal, diagonal] = (variances + damping + np.finfo(np.float32).tiny)[:, backwards]
    try:
        upper = np.linalg.cholesky(damped)[:, ::-1, ::-1]
    except np.linalg.LinAlgError:  # The sums overflowed. Without shares, each row is rounded to nearest.
        return order, np.zeros(covariance.shape, np.float32)
    return order, np.ascontiguousarray((upper / upper.diagonal(0, 1, 2)[:, None]).swapaxes(1, 2), np.float32)


def _feed_forward(weights: Array, order: Array, shares: Array, round_row: Callable[[int, Array], Array]) -> Array:
    """Rounds the rows in order, and returns their errors. Those of earlier groups are applied in one product."""
    errors = weights[:, order]
    for run in runs(range(len(order)), _ROWS_AT_ONCE):
        start, stop = run.start, run.stop
        aims = errors[:, start:stop] + shares[:, start:stop, :start] @ errors[:, :start]
        for turn in run:
            recent = shares[:, turn, None, start:turn] @ errors[:, start:turn]
            errors[:, turn] -= round_row(order[turn], aims[:, turn - start] + recent[:, 0])
    return errors


def _round_row(scheme: Scheme, steps: Array, scales: Array, zeros: Array, row: int, aim: Array) -> Array:
    """Store the steps that come nearest to the aim, and return the numbers that they stand for."""
    block = row // scheme.block if scheme.block else 0
    scale, zero = scales[:, block], zeros[:, block]
    found = np.minimum(np.maximum(np.rint(aim / scale) + zero, scheme.low), scheme.high)
    if scheme.is_paired:  # A partner that is not rounded yet is still 0, and will keep to the limit when it is.
        partner = steps[:, row ^ 1].astype(np.float32)
        found = np.minimum(np.maximum(found, -PAIR_LIMIT - partner), PAIR_LIMIT - partner)
    steps[:, row] = found
    return np.asarray((found - zero) * scale)


def _clip_blocks(weights: Array, scales: Array, zeros: Array, importance: Array, scheme: Scheme) -> None:
    """Shrink each scale for as long as the finer steps gain more than the clipped weights lose."""
    factors = np.array(_SCALE_FACTORS, np.float32)[:, None, None]
    for block, rows in enumerate(runs(range(len(weights)), scheme.block)):
        part, tried = weights[rows.start : rows.stop], scales[block] * factors
        steps = np.clip(np.rint(part / tried), scheme.low - zeros[block], scheme.high - zeros[block])
        errors = importance[rows.start : rows.stop].astype(np.float32) @ np.square(steps * tried - part)
        scales[block] *= factors.ravel()[errors.argmin(0)]
