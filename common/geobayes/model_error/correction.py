"""Inferring with a cheap model, which a few solves of a reference model correct.

About a centre c, the corrected model is

    F(m) = cheap(m) + d(c) + d'(c) (m - c),    d = reference - cheap

It has the reference's value and Jacobian at c. So when the centre has followed the MAP to rest, the
MAP is the reference's own, however far off the cheap model is. A shift by d(c) alone would leave
the cheap model's gradient, and can diverge (Alexandrov et al. 1998).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from geobayes.arrays import Array
from geobayes.model import Linearization, Model
from geobayes.parallel.layout import Layout
from geobayes.partial_models import resized

MAX_SOLVES = 12


@dataclass(frozen=True)
class Reference:
    """The model that a cheap one stands in for.

    Attributes:
        name: For the report.
        model: Makes it for a layout of the parameters, with all the cheap model's outputs.
        doubt: The sd of its own error, as a share of its difference from the cheap model.
        finer: As `model`, for the cheap equations on the reference's better elements, if it has
            such. The correction then takes care of the mesh's error too.
    """

    name: str
    model: Callable[[Layout], Model]
    doubt: float = 0.0
    finer: Callable[[Layout], Model] | None = None


@dataclass(frozen=True)
class Correction:
    """Both models' linearisations at a `centre`, which has the parameters of `layout`.

    Attributes:
        solves: Of the reference, so far.
        move: The RMS distance from the last centre, in prior sds.
        missed: What the last correction missed the reference's outputs by, at this centre.
            Once the search is over: what this one misses at the MAP.
        uncorrected: The parameters that the cheap model alone gave.
        is_shift: Whether it leaves the cheap model's Jacobian as it is.
    """

    layout: Layout
    centre: Array
    reference: Linearization
    cheap: Linearization
    solves: int
    move: float
    missed: Array
    uncorrected: Array
    is_shift: bool = False

    @property
    def difference(self) -> Array:
        return self.reference.value - self.cheap.value

    @property
    def is_last(self) -> bool:
        """Whether it must serve, settled or not."""
        return self.solves >= MAX_SOLVES

    def restated_at(self, point: Array) -> Correction:
        """The same correction, with this `point` as its centre."""
        reference, cheap = (
            replace(each, value=each.value + each.jvp((point - self.centre)[None])[0])
            for each in (self.reference, self.cheap)
        )
        return replace(self, centre=point, reference=reference, cheap=cheap)

    def as_shift_at(self, point: Array, layout: Layout) -> Correction:
        """With the value that it has at this `point`, whose parts are those of `layout`."""
        parts = self.layout.split(self.centre) | layout.split(point)
        return replace(self.restated_at(self.layout.join(parts)), is_shift=True)

    def applied_to(self, model: Model) -> Model:
        """`model` is the cheap one. It may have fewer outputs, and more or fewer parameters.

        Those that it lacks are taken to be at the centre.
        """
        return _CorrectedModel(model, self)


class _CorrectedModel(Model):
    def __init__(self, cheap: Model, correction: Correction) -> None:
        self._cheap, self._correction = cheap, correction
        self.layout, self.data_size = cheap.layout, cheap.data_size
        self.data_places, self.members_at_once = cheap.data_places, cheap.members_at_once
        self.has_adjoint, self.is_sparse = cheap.has_adjoint, cheap.is_sparse
        self._centre = _recast(correction.centre, correction.layout, self.layout)

    def __call__(self, block: Array) -> Array:
        return self._cheap(block) + self._shift(block)

    def predict(self, parameters: Array) -> Array:
        return self(parameters[None])[0]

    def linearize(self, parameters: Array) -> Linearization:
        return self._chained(self._cheap.linearize(parameters), parameters)

    def linearize_roughly(self, parameters: Array) -> Linearization:
        return self._chained(self._cheap.linearize_roughly(parameters), parameters)

    def _chained(self, cheap: Linearization, parameters: Array) -> Linearization:
        return replace(
            cheap,
            value=cheap.value + self._shift(parameters[None])[0],
            jvp=lambda block: cheap.jvp(block) + self._jvp(block),
            vjp=lambda block: cheap.vjp(block) + self._vjp(block),
            simplified=cheap,
        )

    def _shift(self, block: Array) -> Array:
        return self._correction.difference[: self.data_size] + self._jvp(block - self._centre)

    def _jvp(self, block: Array) -> Array:
        if (at := self._correction).is_shift:
            return np.zeros((len(block), self.data_size))
        changes = _recast(block, self.layout, at.layout)
        return (at.reference.jvp(changes) - at.cheap.jvp(changes))[:, : self.data_size]

    def _vjp(self, block: Array) -> Array:
        if (at := self._correction).is_shift:
            return np.zeros((len(block), self.layout.local_size))
        weights = resized(block, len(at.cheap.value))
        return _recast(at.reference.vjp(weights) - at.cheap.vjp(weights), at.layout, self.layout)


def _recast(block: Array, source: Layout, target: Layout) -> Array:
    """The parts that both layouts have, and zero for the target's others."""
    recast = np.zeros((*block.shape[:-1], target.local_size))
    for name in target.columns.keys() & source.columns.keys():
        recast[..., target.columns[name]] = block[..., source.columns[name]]
    return recast
