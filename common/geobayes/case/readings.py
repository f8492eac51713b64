"""Tables of readings: a row may hold several quantities, and any of them may be missing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import spatial

from geobayes.arrays import Array, Indices, Mask
from geobayes.case.predictions import Candidates
from geobayes.case.schema import Observations
from geobayes.errors import InputError
from geobayes.gaussian import Diagonal, Gaussian
from geobayes.io.tables.table import Table
from geobayes.io.text import shorten
from geobayes.model_error.hyperparameters import spacings
from geobayes.model_error.points import Points, labels
from geobayes.model_error.unknowns import Noise

MAX_CANDIDATE_READINGS = 2000
# A table that is made of means has this column: each row's sd, over the one `sigma` that is stated.
AVERAGING_FACTOR = "averaging_factor"


@dataclass(frozen=True)
class Readings:
    """`rows`, `quantity` and `values` have an entry for each reading that is not missing."""

    table: Table
    quantities: Sequence[str]  # those that the table could hold
    rows: Indices
    quantity: NDArray[np.str_]
    values: Array
    dropped: int
    places: Array
    times: Array
    kinds: Indices  # readings of one quantity in one test share a number
    tests: Indices  # likewise, those of one test
    apart: Sequence[str] = ()  # quantities in another unit than the rest, with sds in the table

    @classmethod
    def of(
        cls,
        table: Table,
        quantities: Sequence[str],
        places: Array,
        times: Array,
        tests: NDArray,
        left_out: Mask | None = None,
    ) -> Readings:
        """The arrays go by row. Readings are sorted, so the rows' order changes no result."""
        present = [name for name in quantities if name in table]
        cells = np.array([table.numbers(name) for name in present]).reshape(
            len(present), len(table)
        )
        is_wanted = np.ones(len(table), bool) if left_out is None else ~left_out
        which, rows = np.nonzero(~np.isnan(cells) & is_wanted)
        sites = site_numbers(table)
        order = np.lexsort(
            [
                sites[rows],
                cells[which, rows],
                which,
                *places[rows].T[::-1],
                tests[rows],
                times[rows],
            ]
        )
        which, rows = which[order], rows[order]
        tests = np.unique(tests, return_inverse=True)[1][rows]
        kinds = labels(which, tests)
        quantity = np.array(present, str)[which]
        dropped = len(present) * int(is_wanted.sum()) - len(rows)
        return cls(
            table,
            quantities,
            rows,
            quantity,
            cells[which, rows],
            dropped,
            places[rows],
            times[rows],
            kinds,
            tests,
        )

    @property
    def is_apart(self) -> Mask:
        return np.isin(self.quantity, self.apart)

    @cached_property
    def points(self) -> Points:
        rank = rank_in_nest(self.places, site_numbers(self.table)[self.rows])
        return Points(
            self.kinds,
            self.places,
            self.times,
            rank,
            self.quantity == "head",
            np.full(self.places.shape, np.nan),
        )

    @cached_property
    def neighbours(self) -> Indices:
        """Pairs that follow each other at one site; with no such series, those nearest in space."""
        sites = self.points.series
        order = np.argsort(sites, kind="stable")
        pairs = np.column_stack([order[:-1], order[1:]])[np.diff(sites[order]) == 0]
        if 2 * len(pairs) >= len(sites) or len(sites) < 2:
            return pairs
        apart = np.column_stack([self.places, 10 * (np.ptp(self.places) + 1) * self.kinds])
        nearest = spatial.KDTree(apart).query(apart, k=2)[1]
        return np.unique(np.sort(nearest[np.ptp(self.kinds[nearest], axis=1) == 0]), axis=0)

    def stated_noise(self, keys: Observations) -> Noise:
        """As [observations] describes it. What is to be estimated starts from a guess."""
        given: dict[str, Any] = {
            "sd": keys.one_sigma,
            "length": keys.correlation_length,
            "time": getattr(keys, "correlation_time", None),
        }
        estimated = frozenset(name for name, value in given.items() if value == "estimate")
        if estimated and len(self.values):
            length, time = spacings(self.points[~self.is_apart])
            guess = {
                "sd": 0.05 * _spread(self.values[~self.is_apart]),
                "length": length,
                "time": time,
            }
            given |= {name: guess[name] for name in estimated}
        sd = self.white_noise(given["sd"]).sd()
        if given["length"] or given["time"]:
            point = labels(self.points.series, self.times)
            is_repeat = ~self.is_apart  # those have independent errors
            is_repeat[np.unique(point, return_index=True)[1]] = False
            if is_repeat.any():
                one, other = self.rows[point == point[is_repeat.argmax()]][:2]
                raise InputError(
                    f"{self.table.where(one)} and {self.table.where(other)}: two readings share a "
                    "place and a time, so their correlated noise is one and the same. Keep one."
                )
        return Noise(sd, given["length"], given["time"], estimated)

    def noise(self, keys: Observations) -> Gaussian:
        """The same, as a Gaussian."""
        stated = self.stated_noise(keys)
        return self.points.noise(stated.sd, stated.length, stated.time, self.is_apart)

    def sigmas(self, keys: Observations | None, rows: Indices, quantity: NDArray[np.str_]) -> Array:
        """The sd that is stated for each of these cells of the table, or NaN."""
        sigma = keys.one_sigma if keys else None
        sds = self._averaging_factors(rows) * (sigma if isinstance(sigma, float) else np.nan)
        for name in np.unique(quantity) if sigma is None else self.apart:
            column = self.table.numbers(self._sigma_column(name))
            sds[quantity == name] = column[rows[quantity == name]]
        return np.where(sds > 0, sds, np.nan)

    def _averaging_factors(self, rows: Indices) -> Array:
        return np.nan_to_num(self.table.numbers(AVERAGING_FACTOR)[rows], nan=1.0)

    def _sigma_column(self, quantity: str) -> str:
        return f"sigma_{quantity}" if f"sigma_{quantity}" in self.table else "sigma"

    @property
    def has_reading(self) -> Mask:
        """By row."""
        return np.isin(np.arange(len(self.table)), self.rows)

    def white_noise(self, sigma: float | None = None) -> Diagonal:
        """Independent errors, with the sds in the table or with one `sigma` for all not apart."""
        table = self.table
        if self.is_apart.all():
            raise InputError(
                f"{table.path}: holds no readings. Give values in a column named "
                f"{' or '.join(self.quantities)}; the columns are "
                f"{shorten(', '.join(table.header), 200)}. Or say which it is, beside the file's "
                f'name: columns = {{ {self.quantities[0]} = "..." }}.'
            )
        sds = self._averaging_factors(self.rows) * (sigma or np.nan)
        for quantity in np.unique(self.quantity if sigma is None else self.quantity[self.is_apart]):
            name, chosen = self._sigma_column(quantity), self.quantity == quantity
            # One cell cannot hold the sds of readings in two units.
            is_shared = np.isin(self.rows[chosen], self.rows[~self.is_apart]).any()
            if quantity in self.apart and (name not in table or (name == "sigma" and is_shared)):
                raise InputError(
                    f"{table.path}: {quantity} has no uncertainty in its own unit. Add a column "
                    f"named sigma_{quantity}."
                )
            if name not in table:
                raise InputError(
                    f"{table.path}: {quantity} has no uncertainty. Add a column named sigma or "
                    f"sigma_{quantity}, or set observations.sigma in the case file."
                )
            column = table.numbers(name)
            needed = np.isin(np.arange(len(column)), self.rows[chosen])
            table.require((column > 0) | ~needed, name, "is not an sd above zero. Give one")
            sds[chosen] = column[self.rows[chosen]]
        return Diagonal(0.0, sds)

    def notes(self, sigma: float | str | None) -> list[str]:
        """What the user should know of how the table was taken."""
        table, notes = self.table, []
        if self.dropped and len(self.values):
            notes.append(f"{self.dropped} empty or fill readings were dropped.")
        if table.unused:
            notes.append(f"these columns are not used: {shorten(', '.join(table.unused), 200)}.")
        kept = {self._sigma_column(name) for name in self.apart}
        if sigma and any(name.startswith("sigma") for name in table.known.keys() - kept):
            notes.append("observations.sigma replaces its columns of sigma.")
        return [f"{table.path}: {note}" for note in notes]

    def sizes(self) -> dict[str, int]:
        return {"readings": len(self.values), "dropped_readings": self.dropped}


def _spread(values: Array) -> float:
    """Their sd, without any that lie wildly far from the rest."""
    distances = np.abs(values - np.median(values))
    usual = np.quantile(distances, 0.8, method="lower")
    return float(np.std(values[distances <= 20 * usual]) or np.std(values) or 1.0)


def site_numbers(table: Table) -> Indices:
    """A number for each row's name of a site, whatever its letter case."""
    return np.unique(np.strings.lower(table.text("site")), return_inverse=True)[1]


def rank_in_nest(places: Array, sites: Indices) -> Indices:
    """0 at a place's first site, 1 at a second one there, and so on."""
    place = labels(*places.T)
    site = labels(place, sites)
    first = np.full(len(site), len(site))
    np.minimum.at(first, place, site)
    return site - first[place]


def candidates_of(
    table: Table,
    sigma: float | None,
    sensor: Indices,
    columns: Mapping[str, Any],
    rows: Indices | slice = slice(None),
) -> Candidates:
    """`sensor` numbers the sensor of each of the table's `rows`."""
    if len(sensor) > MAX_CANDIDATE_READINGS:
        raise InputError(f"{table.path}: has over {MAX_CANDIDATE_READINGS} rows. Thin it out.")
    if sigma is None and "sigma" not in table:
        raise InputError(f"{table.path}: has no sigma. Add the column, or set candidates.sigma.")
    sds = np.full(len(table), sigma) if sigma else table.numbers("sigma")
    table.require(sds > 0, "sigma", "is not an sd above zero. Give one")
    return Candidates(columns, sensor, sds[rows])
