"""Where and when heads are read: at points, in wells and over patches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.arguments import finite_numbers
from aquifer_inverse.model.site import Site, Well, changes
from geobayes import InputError
from geobayes.arrays import Array, Indices, Mask

# With no radius given, a reading this near a pumping well's centre is taken to be inside it, in m.
INSIDE_A_WELL = 0.01
_ANGLES, _RINGS = 16, 4


@dataclass(frozen=True)
class Sensors:
    """Where and when an aquifer is read. Make them with `Sensors.of`.

    Attributes:
        places: A row of x and y for each datum, in m.
        time: Of each, in d. A filter needs them in order.
        is_drawdown: Whether it is a drawdown, and not a head.
        test: The name of its pumping test.
        patch_radius: In m. The datum is the mean over this disc; 0 for a point.
        river: The number of the boundary whose flow into the aquifer it is; -1 for a head.
        describe: Names a datum in errors, from its number.
    """

    places: Array
    time: Array
    is_drawdown: Mask
    test: NDArray[np.str_]
    patch_radius: Array
    river: Indices
    describe: Callable[[int], str] = "Datum {}".format

    @classmethod
    def of(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        time: ArrayLike = 0.0,
        *,
        drawdown: ArrayLike = False,
        test: ArrayLike = "",
        patch_radius: ArrayLike = 0.0,
        river: ArrayLike = -1,
    ) -> Sensors:
        """From arrays that broadcast together.

        Args:
            x, y, time: In m and d. A column of times reads every place at every time.
            drawdown, test, patch_radius, river: As the attributes.
        """
        given = {"x": x, "y": y, "time": time, "drawdown": drawdown, "test": test}
        given |= {"patch_radius": patch_radius, "river": river}
        arrays = {name: np.asarray(values) for name, values in given.items()}
        try:
            columns = np.broadcast_arrays(*arrays.values())
        except ValueError:
            shapes = ", ".join(f"{name} {a.shape}" for name, a in arrays.items() if a.ndim)
            raise InputError(
                f"Sensors: the shapes do not broadcast together: {shapes}. To read every place at "
                "every time, give the times as a column."
            ) from None
        if not np.isin(arrays["drawdown"], (0, 1)).all():
            raise InputError("Sensors: drawdown says which data are drawdowns. Give True or False.")
        xs, ys, times, is_drawdown, tests, radii, rivers = (column.ravel() for column in columns)
        return cls(
            np.column_stack([xs, ys]).astype(float),
            times.astype(float),
            is_drawdown.astype(bool),
            tests,
            radii.astype(float),
            rivers,
        )

    @classmethod
    def join(cls, lists: Sequence[Sensors]) -> Sensors:
        starts = np.cumsum([0, *(len(sensors.time) for sensors in lists)])

        def describe(datum: int) -> str:
            which = int(np.searchsorted(starts, datum, side="right")) - 1
            return lists[which].describe(datum - starts[which])

        columns = {n: np.concatenate([getattr(s, n) for s in lists]) for n in cls._columns()}
        return cls(**columns, describe=describe)

    def take(self, data: Indices) -> Sensors:
        """These data, in this order. One may come several times."""
        columns = {name: getattr(self, name)[data] for name in self._columns()}
        return Sensors(**columns, describe=lambda datum: self.describe(int(data[datum])))

    @classmethod
    def _columns(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name != "describe"]

    def runs(self, site: Site) -> Array:
        """The weight of each run in each datum: see `forcing`."""
        in_test = self.test[:, None] == np.array(site.tests)
        if len(site.tests) == 1:
            in_test[self.test == ""] = True
        if not in_test.any(axis=1).all():
            datum = int(in_test.any(axis=1).argmin())
            raise InputError(
                f"{self.describe(datum)}: no well has test = {str(self.test[datum])!r}. In a "
                "column named test, give one of the wells' tests: "
                f"{', '.join(site.tests) or 'they have none'}."
            )
        return np.column_stack(
            [~self.is_drawdown, in_test * np.where(self.is_drawdown, -1.0, 1.0)[:, None]]
        )

    def check(self, site: Site) -> None:
        """Refuses a datum that the site cannot give."""
        self.check_values(site)
        self.runs(site)
        self.weights(site)

    def check_values(self, site: Site) -> None:
        """The part of `check` that `runs` and `weights` do not do themselves."""
        count = len(self.time)
        columns = self.time, self.is_drawdown, self.test, self.patch_radius, self.river
        if np.shape(self.places) != (count, 2) or any(np.shape(c) != (count,) for c in columns):
            raise InputError("Sensors: the arrays differ in length. Make them with Sensors.of.")
        if count == 0:
            raise InputError("Sensors: there are none. Give at least one.")
        rivers = [n for n, boundary in enumerate(site.boundaries) if boundary.kind == "river"]
        is_flow = finite_numbers("Sensors: river", self.river) != -1
        faults = {
            "x and y must be finite": ~np.isfinite(self.places).all(axis=1),
            "time must be finite, and 0 or later": ~np.isfinite(self.time) | (self.time < 0),
            "patch_radius must be finite, and 0 or more": (
                ~np.isfinite(self.patch_radius) | (self.patch_radius < 0)
            ),
            f"river must be -1, or a river's number among the site's boundaries: {rivers}": (
                is_flow & ~np.isin(self.river, rivers)
            ),
            "a river's flow is no drawdown, and has no patch_radius": (
                is_flow & (self.is_drawdown | (self.patch_radius > 0))
            ),
        }
        for rule, is_wrong in faults.items():
            if is_wrong.any():
                raise InputError(f"{self.describe(int(is_wrong.argmax()))}: {rule}. Correct it.")

    def inside(self, well: Well) -> Mask:
        """The point readings that lie within a well that pumps in their test."""
        distance = np.linalg.norm(self.places - [well.x, well.y], axis=1)
        pumps = (
            (self.test == well.test) | (self.test == "") | (well.test is None) | well.before_start
        )
        return (
            pumps
            & (self.patch_radius == 0)
            & (self.river < 0)
            & (distance < (well.radius or INSIDE_A_WELL))
        )

    def weights(self, site: Site) -> tuple[sparse.csr_array, Indices]:
        """A row of weights on the dofs for each distinct site; and each datum's site."""
        sites, first, site_of_datum = np.unique(
            self._discs(site.wells), axis=0, return_index=True, return_inverse=True
        )
        centres, (radius, is_ring) = sites[:, :2], sites[:, 2:].T
        # Rings of equal area, at Gauss points. A well is read on its wall, and a point on itself.
        nodes, shares = np.polynomial.legendre.leggauss(_RINGS)
        (wide,) = np.nonzero(radius)
        radii = radius[wide, None] * np.where(is_ring[wide, None], 1.0, np.sqrt((nodes + 1) / 2))
        turns = np.exp(
            2j * np.pi * (np.arange(_ANGLES) + np.arange(_RINGS)[:, None] / _RINGS) / _ANGLES
        )
        offsets = radii[:, :, None] * turns
        around = centres[wide, None, None] + np.stack([offsets.real, offsets.imag], axis=-1)
        rows, outside = site.elements.at_points(np.vstack([centres, around.reshape(-1, 2)]))
        if outside[: len(sites)].any():
            datum = int(first[outside[: len(sites)]].min())
            x, y = self.places[datum]
            raise InputError(
                f"{self.describe(datum)} at ({x:.10g}, {y:.10g}) is outside the domain. "
                "Correct its x and y, or remove it."
            )
        # A disc that crosses the edge is read over its part within the domain.
        owner = np.concatenate([np.arange(len(sites)), wide.repeat(_RINGS * _ANGLES)])
        share = (
            np.concatenate(
                [np.where(radius, 1e-300, 1.0), np.tile(shares.repeat(_ANGLES), len(wide))]
            )
            * ~outside
        )
        means = sparse.csr_array(
            (share / np.bincount(owner, share)[owner], (owner, np.arange(len(owner))))
        )
        return means @ rows, site_of_datum

    def _discs(self, wells: Sequence[Well]) -> Array:
        """Each datum's centre and radius, and whether it reads the rim alone."""
        discs = np.column_stack([self.places, self.patch_radius, np.zeros(len(self.time))])
        for well in wells:
            if (inside := self.inside(well)).any():
                if well.radius is None:
                    raise InputError(
                        f"{self.describe(int(inside.argmax()))} is inside well {well.name}, where "
                        "the head depends on the well's size. Give that well a radius."
                    )
                discs[inside] = well.x, well.y, well.radius, 1.0
        return discs


@dataclass(frozen=True)
class Observation:
    """datum = its row of `sites`, on its sum of the runs at its time, plus its offset."""

    sites: sparse.csr_array  # weights on the site's dofs
    site_of_datum: Indices
    runs: Array  # the weight of each run in each datum: see `forcing`
    times: Array
    offsets: Array  # what no head gives: the flow that a river's stage drives

    @classmethod
    def of(cls, sensors: Sensors, aquifer: Aquifer) -> Observation:
        site = aquifer.site
        sensors.check_values(site)
        sites, site_of_datum = sensors.weights(site)
        offsets = np.zeros(len(sensors.time))
        for number in np.unique(sensors.river[sensors.river >= 0]):
            river, is_flow = site.boundaries[number], sensors.river == number
            if not aquifer.is_linear_boundary(river.name):
                raise InputError(f"{river.name}: its flow can be read only if its law is linear.")
            site_of_datum[is_flow] = sites.shape[0]
            by_head = aquifer.boundary_inflow(river.name, 1.0, 0.0)
            sites = sparse.vstack([sites, by_head], format="csr")
            times, sizes = changes(river.value)
            stages = np.cumsum(sizes)[np.searchsorted(times[1:], sensors.time[is_flow])]
            offsets[is_flow] = stages * aquifer.boundary_inflow(river.name, 0.0, 1.0).sum()
        return cls(sites, site_of_datum, sensors.runs(site), sensors.time, offsets)
