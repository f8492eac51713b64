"""Tables of readings: a row may hold several quantities, and any of them may be missing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geobayes.app.tables import Table
from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError
from geobayes.gaussian import Diagonal, Gaussian


@dataclass(frozen=True)
class Readings:
    """`rows`, `quantity` and `values` have an entry for each reading that is not missing."""

    table: Table
    quantities: Sequence[str]  # those that the table could hold
    rows: Indices
    quantity: NDArray[np.str_]
    values: Array
    dropped: int

    @classmethod
    def of(cls, table: Table, quantities: Sequence[str], order_by: Sequence[NDArray]) -> Readings:
        """Sorted by the arrays `order_by`, so that the order of the rows changes no result."""
        present = [name for name in quantities if name in table]
        cells = np.array([table.numbers(name) for name in present]).reshape(
            len(present), len(table)
        )
        which, rows = np.nonzero(~np.isnan(cells))
        order = np.lexsort([cells[which, rows], which, *(key[rows] for key in order_by[::-1])])
        which, rows = which[order], rows[order]
        return cls(
            table,
            quantities,
            rows,
            np.array(present, str)[which],
            cells[which, rows],
            cells.size - len(rows),
        )

    @property
    def has_reading(self) -> Mask:
        """By row."""
        return np.isin(np.arange(len(self.table)), self.rows)

    def noise(self, sigma: float | None = None) -> Gaussian:
        """Independent errors, with the sds in the table or with one `sigma` for all."""
        table = self.table
        if len(self.values) == 0:
            raise InputError(
                f"{table.path}: holds no readings. Give values in a column named "
                f"{' or '.join(self.quantities)}; the columns are {', '.join(table.header)}."
            )
        if sigma is not None:
            return Diagonal(np.zeros(len(self.values)), sigma)
        sds = np.empty(len(self.values))
        for quantity in np.unique(self.quantity):
            name = next((name for name in (f"sigma_{quantity}", "sigma") if name in table), None)
            if name is None:
                raise InputError(
                    f"{table.path}: {quantity} has no uncertainty. Add a column named sigma or "
                    f"sigma_{quantity}, or set observations.sigma in the case file."
                )
            chosen, column = self.quantity == quantity, table.numbers(name)
            needed = np.isin(np.arange(len(column)), self.rows[chosen])
            table.require((column > 0) | ~needed, name, "is not an sd above zero. Give one")
            sds[chosen] = column[self.rows[chosen]]
        return Diagonal(0.0, sds)

    def notes(self, sigma: float | None) -> list[str]:
        """What the user should know of how the table was taken."""
        table, notes = self.table, []
        if self.dropped and len(self.values):
            notes.append(f"{self.dropped} empty or fill readings were dropped.")
        if table.unused:
            notes.append(f"these columns are not used: {', '.join(table.unused)}.")
        if sigma and any(name.startswith("sigma") for name in table.known):
            notes.append("observations.sigma replaces its columns of sigma.")
        return [f"{table.path}: {note}" for note in notes]

    def sizes(self) -> dict[str, int]:
        return {"readings": len(self.values), "dropped_readings": self.dropped}
