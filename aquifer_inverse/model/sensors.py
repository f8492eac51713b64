"""Where and when heads are read: at points, in wells and over patches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aquifer_inverse.model.arguments import finite_numbers
from aquifer_inverse.model.site import Site
from aquifer_inverse.model.stresses import Well
from geobayes import InputError
from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import blaming

# With no radius given, a reading this near a pumping well's centre is taken to be inside it, in m.
INSIDE_A_WELL = 0.01


@dataclass(frozen=True)
class Spots:
    """The distinct places at which heads are read."""

    centres: Array
    cells: Indices
    radii: Array  # of a patch, or of the wall of the well that it is at; 0 for a point
    wells: Indices  # the number of that well, or -1
    is_in_well: Mask  # whether it is open to the same water as that well
    openings: Array  # see `Strata.opening`


@dataclass(frozen=True)
class Sensors:
    """Where and when an aquifer is read. Make them with `Sensors.of`.

    Attributes:
        places: A row of x and y for each datum, in m.
        time: Of each, in d. A filter needs them in order.
        is_drawdown: Whether it is a drawdown, and not a head. Or, for a flow, whether it is the
            depletion: the change that pumping makes.
        test: The name of its pumping test.
        patch_radius: In m. The datum is the mean over this disc; 0 for a point.
        river: The number of the boundary whose flow into the aquifer it is; -1 for a head.
        layer: The name of the one that it is read in, or "".
        screen: A row of two depths in m, as a Well's; or NaN. They may be the same.
        describe: Names a datum in errors, from its number.
    """

    places: Array
    time: Array
    is_drawdown: Mask
    test: NDArray[np.str_]
    patch_radius: Array
    river: Indices
    layer: NDArray[np.str_]
    screen: Array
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
        layer: ArrayLike = "",
        screen_top: ArrayLike = np.nan,
        screen_bottom: ArrayLike = np.nan,
    ) -> Sensors:
        """From arrays that broadcast together.

        Args:
            x, y, time: In m and d. A column of times reads every place at every time.
            drawdown, test, patch_radius, river, layer: As the attributes.
            screen_top, screen_bottom: The columns of `screen`.
        """
        given = {"x": x, "y": y, "time": time, "drawdown": drawdown, "test": test}
        given |= {"patch_radius": patch_radius, "river": river, "layer": layer}
        given |= {"screen_top": screen_top, "screen_bottom": screen_bottom}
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
        xs, ys, times, is_drawdown, tests, radii, rivers, layers, *screen = (
            column.ravel() for column in columns
        )
        return cls(
            np.column_stack([xs, ys]).astype(float),
            times.astype(float),
            is_drawdown.astype(bool),
            tests,
            radii.astype(float),
            rivers,
            layers,
            np.column_stack(screen).astype(float),
        )

    @classmethod
    def join(cls, lists: Sequence[Sensors]) -> Sensors:
        starts = np.cumsum([0, *(len(sensors.time) for sensors in lists)])
        describe = functools.partial(_of_joined, [sensors.describe for sensors in lists], starts)
        columns = {n: np.concatenate([getattr(s, n) for s in lists]) for n in cls._columns()}
        return cls(**columns, describe=describe)

    def take(self, data: Indices) -> Sensors:
        """These data, in this order. One may come several times."""
        columns = {name: getattr(self, name)[data] for name in self._columns()}
        return Sensors(**columns, describe=functools.partial(_of_taken, self.describe, data))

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
        signs = np.where(self.is_drawdown & (self.river < 0), -1.0, 1.0)
        return np.column_stack([~self.is_drawdown, in_test * signs[:, None]])

    def check(self, site: Site) -> None:
        """Refuses a datum that the site cannot give."""
        self.check_values(site)
        self.runs(site)
        self.spots(site)

    def check_values(self, site: Site) -> None:
        """The part of `check` that `runs` and `spots` do not do themselves."""
        count = len(self.time)
        columns = self.time, self.is_drawdown, self.test, self.patch_radius, self.river, self.layer
        if np.shape(self.places) != (count, 2) or any(np.shape(c) != (count,) for c in columns):
            raise InputError("Sensors: the arrays differ in length. Make them with Sensors.of.")
        if count == 0:
            raise InputError("Sensors: there are none. Give at least one.")
        rivers = [n for n, boundary in enumerate(site.boundaries) if boundary.kind != "flux"]
        is_flow = finite_numbers("Sensors: river", self.river) != -1
        faults = {
            "x and y must be finite": ~np.isfinite(self.places).all(axis=1),
            "time must be finite, and 0 or later": ~np.isfinite(self.time) | (self.time < 0),
            "patch_radius must be finite, and 0 or more": (
                ~np.isfinite(self.patch_radius) | (self.patch_radius < 0)
            ),
            f"river must be -1, or the number of a river, a drain or a fixed head: {rivers}": (
                is_flow & ~np.isin(self.river, rivers)
            ),
            "a river's flow has no patch_radius": is_flow & (self.patch_radius > 0),
            "a screen needs two depths, the shallower first": (
                ~np.isnan(self.screen).all(axis=1) & ~(self.screen[:, 0] <= self.screen[:, 1])
            ),
        }
        for rule, is_wrong in faults.items():
            if is_wrong.any():
                raise InputError(f"{self.describe(int(is_wrong.argmax()))}: {rule}. Correct it.")

    def inside(self, well: Well) -> Mask:
        """The point readings that lie within a well which pumps in their test, or stores water."""
        distance = well.distances(self.places)
        always = well.test is None or well.before_start or well.casing is not None
        return (
            ((self.test == well.test) | (self.test == "") | always)
            & (self.patch_radius == 0)
            & (self.river < 0)
            & (distance < (well.radius or INSIDE_A_WELL))
        )

    def clearance(self, well: Well) -> float:
        """The distance from a well to the nearest head that is read outside it, in m."""
        distance = well.distances(self.places)
        spans = np.maximum(distance, self.patch_radius / 2)[self.river < 0]
        return float(spans[spans >= (well.radius or INSIDE_A_WELL)].min(initial=1e3))

    def spots(self, site: Site) -> tuple[Spots, Indices]:
        """The distinct ones, and that of each datum. A flow's is of no use."""
        places, radii, wells = (
            self.places.copy(),
            self.patch_radius.copy(),
            np.full(len(self.time), -1),
        )
        for number, well in enumerate(site.wells):
            if (inside := self.inside(well)).any():
                if well.radius is None:
                    raise InputError(
                        f"{self.describe(int(inside.argmax()))} is inside well {well.name}, where "
                        "the head depends on the well's size. Give that well a radius."
                    )
                places[inside], radii[inside], wells[inside] = (well.x, well.y), well.radius, number
        layers = np.unique(self.layer, return_inverse=True)[1]
        columns = [places, radii, wells, layers, np.nan_to_num(self.screen, nan=-np.pi), self.river]
        _, first, spot_of_datum = np.unique(
            np.column_stack(columns), axis=0, return_index=True, return_inverse=True
        )
        cells = site.elements.cells_at(places[first])
        if (is_outside := (cells < 0) & (self.river[first] < 0)).any():
            datum = int(first[is_outside].min())
            x, y = self.places[datum]
            raise InputError(
                f"{self.describe(datum)} at ({x:.10g}, {y:.10g}) is outside the domain. "
                "Correct its x and y, or remove it."
            )
        wells, openings = wells[first], np.tile([0.0, 1.0], (len(first), 1))
        of_wells = np.vstack([site.well_openings, [np.nan, np.nan]])[wells]
        has_screen = ~np.isnan(self.screen[first, 0])
        is_named = has_screen | (self.layer[first] != "")
        must_say = (len(site.layer_names) > 1) & (wells < 0)
        for row in np.flatnonzero((is_named | must_say) & (self.river[first] < 0)):
            datum = int(first[row])
            with blaming(self.describe(datum)):
                screen = self.screen[datum] if has_screen[row] else None
                openings[row] = site.strata.opening(cells[row], str(self.layer[datum]), screen)
        overlap = np.minimum(openings, of_wells)[:, 1] - np.maximum(openings, of_wells)[:, 0]
        is_in_well = (wells >= 0) & (
            ~is_named | (overlap > 0) | ((overlap == 0) & (np.ptp(openings, axis=1) == 0))
        )
        openings[is_in_well] = of_wells[is_in_well]
        return Spots(places[first], cells, radii[first], wells, is_in_well, openings), spot_of_datum


def _of_taken(describe: Callable[[int], str], data: Indices, datum: int) -> str:
    return describe(int(data[datum]))


def _of_joined(describes: Sequence[Callable[[int], str]], starts: Indices, datum: int) -> str:
    which = int(np.searchsorted(starts, datum, side="right")) - 1
    return describes[which](datum - starts[which])
