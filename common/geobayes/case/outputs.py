"""All that a case's model gives: its readings, its predictions, and its table's empty cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geobayes.arrays import Array, Indices, Mask
from geobayes.case.readings import Readings, rank_in_nest, site_numbers
from geobayes.case.schema import Observations
from geobayes.model_error.points import UNREAD, Points, labels
from geobayes.model_error.unknowns import Link, Noise


@dataclass(frozen=True)
class Relative:
    """A quantity whose error at the same place gives that of another. See `Link`."""

    quantity: str
    sign: float = 1.0
    power: int = 0
    at_start: bool = False  # whether it is taken at time 0, and not at the other's time


@dataclass(frozen=True)
class Outputs:
    """In turn: the readings, the predictions and the candidates, the blanks, and the relatives.

    A blank is an empty cell of the table, in a row that has a place and a column that is read. A
    relative stands beside a prediction or a candidate of a quantity that is not read.
    """

    readings: Readings
    further: int  # the number of predictions and candidates' readings
    blank_rows: Indices
    blank_quantity: NDArray[np.str_]
    relatives: list[tuple[int, Relative]]  # each with its number among the `further` outputs
    apart: Mask | None = None  # the outputs in another unit than the rest, if any are read

    @classmethod
    def of(
        cls,
        readings: Readings,
        further: NDArray[np.str_],
        is_placed: Mask,
        relatives: Mapping[str, Sequence[Relative]],
    ) -> Outputs:
        """`further` has the quantity of each of those, and `relatives` goes by that.

        `is_placed` goes by the table's row; or by the quantities that are read, sorted, and row.
        """
        names = np.unique(readings.quantity)
        is_blank = np.broadcast_to(is_placed, (len(names), len(readings.table))).copy()
        is_blank[np.searchsorted(names, readings.quantity), readings.rows] = False
        which, rows = np.nonzero(is_blank)
        needed = [
            (number, relative)
            for number in np.flatnonzero(~np.isin(further, names)).tolist()
            for relative in relatives.get(further[number], ())
            if relative.quantity in names
        ]
        quantity = [*readings.quantity, *further, *names[which], *(r.quantity for _, r in needed)]
        apart = np.isin(quantity, readings.apart) if readings.is_apart.any() else None
        return cls(readings, len(further), rows, names[which], needed, apart)

    @property
    def links(self) -> list[Link]:
        first = self.predicted.stop + len(self.blank_rows)
        return [
            Link(self.predicted.start + number, source, relative.sign, relative.power)
            for source, (number, relative) in enumerate(self.relatives, first)
        ]

    @property
    def predicted(self) -> slice:
        count = len(self.readings.values)
        return slice(count, count + self.further)

    @property
    def cells(self) -> Indices:
        """The outputs that have a place in the table."""
        return np.delete(np.arange(self.predicted.stop + len(self.blank_rows)), self.predicted)

    @property
    def rows(self) -> Indices:
        """Of each of `cells`."""
        return np.concatenate([self.readings.rows, self.blank_rows])

    @property
    def quantity(self) -> NDArray[np.str_]:
        """Likewise."""
        return np.concatenate([self.readings.quantity, self.blank_quantity])

    def points(
        self,
        quantity: NDArray,
        places: Array,
        times: Array,
        tests: NDArray,
        sources: Array | None = None,
    ) -> Points:
        """From arrays with an entry for each output."""
        kind = labels(*(np.unique(names, return_inverse=True)[1] for names in (quantity, tests)))
        rank = np.zeros(len(kind), int)
        sites = site_numbers(self.readings.table)[self.rows]
        rank[self.cells] = rank_in_nest(places[self.cells], sites)
        kind[~np.isin(quantity, self.readings.quantity)] = UNREAD
        return Points(
            kind,
            places,
            times,
            rank,
            quantity == "head",
            np.nan * places if sources is None else sources,
        )

    def noise(self, keys: Observations) -> Noise:
        """An output with no sd of its own takes the median of the readings in its unit."""
        of_readings, count = self.readings.stated_noise(keys), len(self.readings.values)
        size = self.predicted.stop + len(self.blank_rows) + len(self.relatives)
        is_apart = self.readings.is_apart
        sd = np.full(size, np.median(of_readings.sd[~is_apart]))
        if self.apart is not None:
            sd[self.apart] = np.median(of_readings.sd[is_apart])
        sd[:count] = of_readings.sd
        given = self.readings.sigmas(keys, self.blank_rows, self.blank_quantity)
        sd[self.cells[count:][given > 0]] = given[given > 0]
        return Noise(sd, of_readings.length, of_readings.time, of_readings.estimated, self.apart)
