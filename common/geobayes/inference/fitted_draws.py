"""Two ways to mend a draw of a Laplace approximation: weigh it, or pull it back to the data.

Sharp data make a narrow valley in the cost. Where it curves, a plain draw x0 leaves it, and
predicts what the data rule out. With g(x) what the linearised model misses at x, it is pulled to

    x = x0 - H^-1 J' N^-1 g(x).

That is randomised maximum likelihood, with the Jacobian of the MAP.
"""

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.gaussian import Gaussian
from geobayes.model import Linearization, Model
from geobayes.partial_models import resized
from geobayes.posterior import Posterior

MAX_SOLVES = 3
NEAR_ENOUGH = 1.0  # posterior sds; so short a step needs no further solve


def weighted_draw(
    model: Model, posterior: Posterior, law: Gaussian, deviation: Array
) -> tuple[Array, float]:
    """The outputs of `model`, whose first are the data, and the log of the draw's importance."""
    values = _outputs(model, law.mean + deviation)
    if not np.isfinite(values).all():
        return values, np.nan
    cost = posterior.cost(law.mean + deviation, values[: len(posterior.data)])
    return values, _length(law, deviation) ** 2 / 2 - cost


def pulled_draw(
    model: Model,
    linearization: Linearization,
    posterior: Posterior,
    law: Gaussian,
    deviation: Array,
    solves: int = MAX_SOLVES,
) -> tuple[Array, Array]:
    """Those outputs where the draw is pulled to; and as the first of its `solves` alone has them.

    All such draws weigh the same.
    """
    count = len(posterior.data)

    def at(change: Array) -> tuple[float, Array, Array]:
        """How far the equation is from being met; the step that would meet it; and the outputs."""
        values = _outputs(model, law.mean + change)
        if not np.isfinite(values).all():
            return np.inf, -change, values
        missed = (values - linearization.value - linearization.jvp(change[None]))[:, :count]
        weights = resized(posterior.tempered_noise.precision(missed), model.data_size)
        step = deviation - change - law.covariance(linearization.vjp(weights))[0]
        return _length(law, step), step, values

    def finished(distance: float, step: Array, values: Array) -> Array:
        """What is left of the way is taken in the linearised model."""
        moved = values + linearization.jvp(step[None])[0] if np.isfinite(distance) else values
        return np.where(moved * values > 0, moved, values)  # no sign is the linearisation's

    change, share = deviation, 1.0
    distance, step, values = at(change)
    first = finished(distance, step, values)
    if solves == 1 or distance < NEAR_ENOUGH:
        return first, first
    for _ in range(solves - 1):
        if distance < NEAR_ENOUGH:
            break
        moved = change + step * (share if np.isfinite(distance) else 0.5)
        trial = at(moved)
        if trial[0] < distance or not np.isfinite(distance):
            change, (distance, step, values) = moved, trial
        else:
            share /= 3
    return finished(distance, step, values), first


def _outputs(model: Model, parameters: Array) -> Array:
    """NaN where there is no solution."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return model.predict(parameters)
    except SolveError:
        return np.full(model.data_size, np.nan)


def _length(law: Gaussian, change: Array) -> float:
    return float(np.sqrt(abs(law.layout.dot(change, law.precision(change[None])[0]))))
