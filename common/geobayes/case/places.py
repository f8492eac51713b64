"""Where a field is wanted, what a file has there, and where it may fall short."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError
from geobayes.io import intake
from geobayes.io.geo.crs import Frame


@dataclass(frozen=True)
class Places:
    """Where a field is wanted: coordinates by name, and the places in each zone of a mesh."""

    coordinates: Mapping[str, Array]
    zones: Mapping[str, Mask] = dataclasses.field(default_factory=dict)
    unbounded: bool = False  # then a file's edge values hold beyond it
    frame: Frame = dataclasses.field(default_factory=Frame)
    along_line: Array | None = None  # where each place on a flowline is on the map
    rim: Array | None = None  # the two ends of each edge of an outline
    spare: Mask | None = None  # the places that can do without a value, such as bare ground

    @classmethod
    def of_map(cls, points: Array, frame: Frame) -> Places:
        return cls(dict(zip("xy", points.T, strict=True)), frame=frame)

    def subset(self, chosen: Indices) -> Places:
        return dataclasses.replace(
            self,
            coordinates={axis: values[chosen] for axis, values in self.coordinates.items()},
            zones={name: members[chosen] for name, members in self.zones.items()},
            along_line=None if self.along_line is None else self.along_line[chosen],
            spare=None if self.spare is None else self.spare[chosen],
        )

    @property
    def on_map(self) -> Array | None:
        if "y" in self.coordinates:
            return np.column_stack([self.coordinates["x"], self.coordinates["y"]])
        return self.along_line

    @property
    def positions(self) -> Mapping[str, Array]:
        """By which a message names them: on the map, if they have a place there."""
        on_map = self.on_map
        return self.coordinates if on_map is None else dict(zip("xy", on_map.T, strict=True))

    def near_rim(self, chosen: Mask, reach: float) -> Mask:
        """Those of the chosen places that lie within `reach` metres of the outline."""
        import shapely

        near = np.zeros(len(chosen), bool)
        if self.rim is not None and self.on_map is not None:
            edges = shapely.STRtree(shapely.linestrings(self.rim))
            # A query by distance alone would miss an edge of no length.
            found, _ = edges.query_nearest(shapely.points(self.on_map[chosen]), reach)
            near[np.flatnonzero(chosen)[found]] = True
        return near


def at(positions: Mapping[str, Array], index: int | np.integer) -> str:
    return " at " + ", ".join(f"{name} = {axis[index]:.8g}" for name, axis in positions.items())


@dataclass(frozen=True)
class Sample:
    """A file's field at each place. Where it has none, the value is one from close by, or NaN."""

    file: object
    values: Array
    hole: Mask  # in no-data that values enclose
    ended: Mask  # in no-data that reaches the file's edge
    beyond: Mask  # past that edge
    close: Mask  # within two pixels or rows of a value
    spacing: float  # of the pixels or rows, in m
    # A table's own refusal of the places that lack a value, which names a row.
    refuse: Callable[[Mask], None] = lambda lacking: None

    @classmethod
    def whole(cls, values: Array) -> Sample:
        nowhere = np.zeros(len(values), bool)
        return cls(None, values, nowhere, nowhere, nowhere, nowhere, 0.0)

    @property
    def lacking(self) -> Mask:
        return self.hole | self.ended | self.beyond

    def filled(self, places: Places, remedy: str = "Fill its holes") -> Array:
        """A value for every place. Refuses a file that lacks one where it is needed."""
        needed = self.lacking if places.spare is None else self.lacking & ~places.spare
        extended = needed & ~self.hole & places.unbounded
        if (needed & self.close).any():
            # A grid that was clipped to the outline stops up to a pixel short of it.
            extended |= places.near_rim(needed & self.close, 1.5 * self.spacing)
        positions = places.positions
        # A file that lies elsewhere altogether is a mistake, whether or not a value is needed.
        if (short := self.beyond & ~extended & (needed | self.beyond.all())).any():
            raise InputError(
                f"{self.file}: does not reach the point{at(positions, short.argmax())}. Extend it "
                "over the whole domain, and check crs."
            )
        is_unknown = self.lacking & np.isnan(self.values)
        if (refused := needed & ~extended | is_unknown.all()).any():
            self.refuse(refused)
            raise InputError(
                f"{self.file}: has no value{at(positions, refused.argmax())}, nor at "
                f"{refused.sum() - 1} more of the points needed. {remedy}."
            )
        if extended.any():
            intake.remark(
                self.file, "ends short of the domain's edge. Its nearest values hold there."
            )
        values = self.values.copy()
        if is_unknown.any():
            from scipy.spatial import KDTree

            points = np.column_stack(list(positions.values()))
            _, nearest = KDTree(points[~is_unknown]).query(points[is_unknown])
            values[is_unknown] = values[~is_unknown][nearest]
        return values
