"""When, and to where, the centre of a `correction` moves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.inference.laplace import Laplace
from geobayes.model_error.correction import Correction
from geobayes.model_error.errors import Errors
from geobayes.model_error.points import rms
from geobayes.parallel.groups import Groups

MAX_HALVINGS = 2
# A correction serves while what it misses could move the MAP by under this, RMS, in posterior sds.
SMALL_MISS = 0.2


def is_current(errors: Errors, fit: Laplace, groups: Groups) -> bool:
    """Whether the correction serves at this fit."""
    if errors.correction is None:
        return errors.reference is None
    miss, main = likely_miss(errors, fit.law.mean), np.flatnonzero(errors.main)
    assert errors.reference is not None
    # It need not follow the reference much closer than that is to be trusted.
    doubted = errors.reference.doubt * rms(errors.correction.difference[main])
    is_small = _size(errors, miss, fit) < SMALL_MISS
    return groups.world.bcast(is_small or rms(miss[main]) < doubted / 2)


def likely_miss(errors: Errors, point: Array) -> Array:
    """How far the correction is off at this point, if its last miss grows as the move's square."""
    last = errors.correction
    assert last is not None
    ratio = _move(errors, point, last.centre) / last.move if last.move else 1.0
    return ratio**2 * last.missed


def recentred(errors: Errors, fit: Laplace, groups: Groups) -> tuple[Errors, Array]:
    """With a correction about the fit's mean, or short of it if the reference fits worse there.

    Also returns that centre.
    """
    assert errors.reference is not None
    last, centre, posterior = errors.correction, fit.law.mean, errors.posterior
    layout, count = posterior.prior.layout, len(posterior.data)
    model, solves = errors.reference.model(layout), last.solves if last else 0
    for halvings_left in reversed(range(MAX_HALVINGS + 1)):
        solves += 1
        try:
            reference = groups.attempt(lambda at=centre: model.linearize(at))  # type: ignore[misc]
        except SolveError as error:
            if not halvings_left:
                raise SolveError(
                    f"{errors.reference.name} has no solution near the fit. {error}"
                ) from None
        else:
            if last is None or not halvings_left:
                break
            old, new = (
                posterior.cost(at, values[:count])
                for at, values in ((last.centre, last.reference.value), (centre, reference.value))
            )
            if groups.agree(new - old < SMALL_MISS**2 * max(fit.resolved, 1.0)):
                break
            del reference  # frees its factor
        centre = (centre + (last.centre if last else posterior.prior.mean)) / 2

    foreseen = groups.attempt(lambda: errors.outputs.predict(centre))
    correction = Correction(
        layout,
        centre,
        reference,
        groups.attempt(lambda: errors.cheap_outputs.linearize(centre)),
        solves,
        _move(errors, centre, last.centre) if last else 0.0,
        groups.agree(reference.value - foreseen),
        last.uncorrected if last else fit.law.mean,
    )
    return replace(errors, correction=correction), centre


def _move(errors: Errors, point: Array, origin: Array) -> float:
    prior = errors.prior
    in_sds = (point - origin) / prior.sd()
    return float(np.sqrt(prior.layout.dot(in_sds, in_sds) / prior.layout.size))


def _size(errors: Errors, missed: Array, fit: Laplace) -> float:
    """At most, how far this error of the outputs moves the MAP: RMS over what the data resolve."""
    in_data = missed[: len(errors.used)]
    noise = replace(errors, reference=None).budget.noise  # its own doubt must not excuse it
    square = in_data @ noise.precision(in_data[None])[0]
    return float(np.sqrt(abs(square) / max(fit.resolved, 1.0)))
