"""The error from quantities a that are uncertain but not inferred, with no samples.

The model holds each of them at one shift of its given value, and the error is

    J_a (a - the values that are held).

The shift follows what the data imply of the quantity's mean. Its details are never fitted: a MAP of
those would move to wherever they fit the noise most cheaply, such as to soft ice, and be too sure.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from geobayes.arrays import Array
from geobayes.inference.approximation_error import ModelPair, linear_controls
from geobayes.inference.hessian import BLOCK
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.partial_models import PartialModel, resized

MAX_COMBINATIONS = 500  # of the data, by which the error is found, at two solves each
MAX_MOVE = 1.5  # of a shift at one time, in prior sds


@dataclass(frozen=True)
class LinearisedError:
    """Attributes:
    pair: The models, of the `count` data and of any further outputs.
    point: The accurate model's parameters, at which it is linearised.
    mean, patterns: Of the error, as an `ErrorBudget` has them.
    causes: The change of the parameters that gives each pattern.
    moves: How far each part has just been moved, in prior sds.
    """

    pair: ModelPair
    count: int
    point: Array
    mean: Array
    patterns: Array
    causes: Array
    moves: Array | float = 0.0

    @classmethod
    def at(cls, pair: ModelPair, count: int, point: Array, groups: Groups) -> LinearisedError:
        prior, size = pair.joint_prior, pair.accurate.data_size
        inner = groups.attempt(lambda: pair.accurate.linearize(point))
        if count <= MAX_COMBINATIONS:
            of_data = np.eye(count)
        else:
            of_data = (
                Stream(0).child("combinations").normal(range(MAX_COMBINATIONS), slice(0, count))
            )
        weights = np.vstack(
            [resized(of_data, size), np.eye(min(size - count, MAX_COMBINATIONS), size, count)]
        )
        # Predictions have units of their own.
        typical = np.abs(np.append(np.abs(inner.value[:count]).max(), inner.value[count:]))
        weights[:, count:] *= typical[0] / np.maximum(typical[1:], 1e-3 * typical[0] or 1.0)
        causes = prior.covariance(groups.agree(linear_controls(pair, inner, weights)))
        changes = np.vstack([pair.with_inferred(prior.mean, pair.inferred(point)) - point, causes])
        rows = groups.deal(len(changes), lambda some: inner.jvp(changes[some]), batch=BLOCK)
        return cls(pair, count, point, rows[0], rows[1:], causes)

    def model(self, size: int) -> PartialModel:
        """Of the inferred parameters alone, and of the first `size` outputs."""
        return PartialModel(self.pair.accurate, size, self.pair.simple.layout, self.point)

    def following(self, inferred: Array, weighted: Array, groups: Groups) -> LinearisedError:
        """At a new fit. `weighted` is the whole noise's precision times the data less that fit."""
        prior = self.pair.joint_prior
        layout, sd = prior.layout, prior.sd()
        implied = prior.mean + weighted @ self.patterns[:, : self.count].T @ self.causes
        gaps = self.pair.with_inferred((implied - self.point) / sd, 0 * inferred)
        moves = groups.agree(np.array([gap.mean() for gap in layout.whole_parts(gaps).values()]))
        # The patterns lag behind the fit, so a shift may swing. One that turns back goes half way.
        limits = np.where(moves * self.moves < 0, np.abs(self.moves) / 2, MAX_MOVE)
        moves = moves.clip(-limits, limits)
        step = np.concatenate(
            [m * sds for m, sds in zip(moves, layout.split(sd).values(), strict=True)]
        )
        point = self.pair.with_inferred(self.point + step, inferred)
        return replace(self.at(self.pair, self.count, point, groups), moves=moves)
