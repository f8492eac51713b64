"""An ensemble as a law: what a filter returns in place of a Gaussian."""

from collections.abc import Sequence

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.model import Model
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout, sum_over
from geobayes.parallel.members import own_members
from geobayes.parallel.streams import Stream


class Ensemble:
    """A law given by its members, as the filters and `mcmc` return it. Groups share the members.

    Args:
        layout: Of one member.
        groups: Those that hold the members.
        block: A row for each of this group's members.
        alive: For every member of every group, whether it is usable.

    Attributes:
        mean: This rank's share of the usable members' mean.
    """

    def __init__(self, layout: Layout, groups: Groups, block: Array, alive: Mask) -> None:
        self.layout, self.groups, self.block, self.alive = layout, groups, block, alive
        self._own = own_members(groups, len(alive))
        usable = block[alive[self._own]]
        self.mean = sum_over(groups.across, usable.sum(axis=0)) / alive.sum()
        squares = sum_over(groups.across, ((usable - self.mean) ** 2).sum(axis=0))
        self._variance = squares / (alive.sum() - 1)

    def variance(self) -> Array:
        """Returns the sample variance of each of this rank's entries."""
        return self._variance

    def sd(self) -> Array:
        """Returns the square root of `variance`."""
        return np.sqrt(self._variance)

    def map(self, model: Model) -> Array:
        """Returns a row of the outputs of `model` for each usable member, on every group."""

        def outputs(members: range) -> Array:
            rows = np.array(members) - self._own.start
            return model(self.block[rows[self.alive[members]]])

        return self.groups.deal(len(self.alive), outputs, batch=4, title="Predictions")

    def mixed(self, stream: Stream) -> "Ensemble":
        """Returns one with the same mean and covariance, whose members are as a Gaussian's are.

        Repeated square-root updates of a few parameters gather the members in a clump, and leave
        the spread to a few outliers (Lawson and Hansen 2004). `stream` keys the new ones.
        """
        numbers = range(int(self.alive.sum()))
        _, sizes, patterns = np.linalg.svd(
            self.layout.gather(self.deviations(stream, numbers)), False
        )
        random = stream.normal(numbers, slice(0, len(sizes)))
        left, _, right = np.linalg.svd(random - random.mean(axis=0), False)
        # Through the symmetric root, which no choice of signs in the decomposition changes.
        members = left @ right @ (patterns.T * sizes) @ patterns
        block = np.zeros((len(self.alive), self.layout.local_size))
        block[self.alive] = self.mean + self.layout.local(members)
        return Ensemble(self.layout, self.groups, block[self._own], self.alive)

    def draw(self, stream: Stream, members: Sequence[int]) -> Array:
        """Returns the usable members with the numbers `members`, on every group.

        Numbers past the last start again from the first. `stream` is not used.
        """
        numbers = np.flatnonzero(self.alive)[np.asarray(members, int) % self.alive.sum()]
        held = np.isin(numbers, self._own)
        rows = np.zeros((len(numbers), self.block.shape[1]))
        rows[held] = self.block[numbers[held] - self._own.start]
        return sum_over(self.groups.across, rows)

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        """As `draw`, less the mean."""
        return self.draw(stream, members) - self.mean
