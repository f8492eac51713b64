"""The keys of an ice case that give its shape, and what lies beyond its edges."""

import math
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field, Tag

from geobayes.case.fields import FieldValue
from geobayes.case.quantities import (
    Distance,
    FileValue,
    Metres,
    Point,
    Vertices,
    measured,
)
from geobayes.io.sources import DataFile, Keys, key, one_of
from icesheet_inverse.model.ends import WaterLevel
from icesheet_inverse.model.volume import SIDE_CHOICES
from icesheet_inverse.physics import SEA_WATER_DENSITY

MAX_CELLS = 1_000_000

Span = Annotated[list[Metres], Field(min_length=2, max_length=2)]
Length = Annotated[FieldValue, measured("m")]
OutlineValue = Annotated[
    Annotated[list[Point], Tag("<list>")]
    | Annotated[
        Annotated[Literal["ice"], Tag("<word>")] | Annotated[FileValue, Tag("<file>")],
        pydantic.Discriminator(lambda value: "<word>" if value == "ice" else "<file>"),
        Tag("<named>"),
    ],
    one_of('a file, a list of [x, y] vertices, or "ice"', list=list, named=(str, dict, DataFile)),
]


class Geometry(Keys):
    """A flowline; or in 3-D, a bed and a surface over an outline or a rectangle."""

    flowline: Vertices | None = key(
        "A table of `x`, `surface`, `bed` or `thickness`, and perhaps `width`. Or, with `surface` "
        "here, its course on the map: a line from a GIS, or a list or table of `x` and `y`",
        None,
    )
    reverse: bool | None = key(
        "Whether that course was drawn upstream. Needed if the surface rises along it", None
    )
    outline: OutlineValue | None = key(
        "Of 3-D ice: polygons from a GIS, with their holes; a list or table of `x` and `y`; or "
        '`"ice"`, for wherever there is thickness',
        None,
    )
    cell_size: Distance | None = key(
        "m. The side of the largest cells over an outline. They shrink where the thickness or the "
        "speed changes fast",
        None,
    )
    layers: int = key("The cells through the ice, over an outline", 2, ge=1, le=100)
    x: Span | None = key("m. `[from, to]`: of a rectangle of 3-D ice, or to clip an outline", None)
    y: Span | None = key("m. Likewise", None)
    surface: Length | None = key("A field: its elevation, in m", None)
    bed: Length | None = key("A field: its elevation, in m", None)
    thickness: Length | None = key(
        "A field, in m, in place of `bed`. No-data that reaches the file's edge is bare ground",
        None,
    )
    width: Length | None = key(
        "A field, in m: of a flowline's valley, from wall to wall. It adds the walls' drag", None
    )
    floating: Annotated[FieldValue, measured("")] | None = key(
        "A field: the ice floats where it is over 0.5. By default, where the water would lift it",
        None,
    )
    periodic: Annotated[
        Annotated[bool, Tag("<flag>")] | Annotated[Literal["x", "y"], Tag("<word>")],
        one_of('true, false, "x" or "y"', flag=bool, word=str),
    ] = key("Whether opposite ends or sides match, up to a vertical shift", False)
    cells: list[Annotated[int, Field(ge=1)]] = Field(
        default_factory=lambda keys: [100, 10] if keys.get("flowline") else [20, 20, 4],
        description="Along each axis, then through the ice. By default at least `[100, 10]` on a "
        "flowline and `[20, 20, 4]` in 3-D, with more columns where the fields need them",
    )

    @pydantic.field_validator("cells")
    @classmethod
    def _usable(cls, cells: list[int], info: pydantic.ValidationInfo) -> list[int]:
        is_3d = info.data.get("flowline") is None and any(map(info.data.get, ("x", "y", "bed")))
        if info.data.get("outline") is not None:
            raise ValueError("counts those of a grid. Over an outline, give cell_size and layers")
        if len(cells) != 2 + is_3d:
            axes = "x, along y," if is_3d else "the flow"
            raise ValueError(f"must count the cells along {axes} and through the ice")
        if math.prod(cells) > MAX_CELLS:
            size = " by ".join(map(str, cells))
            raise ValueError(f"{size} is over the limit of {MAX_CELLS}. Use fewer")
        return cells

    @pydantic.model_validator(mode="after")
    def _one_shape(self) -> Self:
        given = {name for name, value in self if value is not None}
        profile = given & {"surface", "bed", "thickness"}
        if "outline" not in given and (idle := {"cell_size", "layers"} & self.model_fields_set):
            raise ValueError(f"{min(idle)} is for an outline. Give cells")
        if "outline" in given and ("flowline" in given or self.periodic):
            raise ValueError("an outline is no flowline, and is not periodic. Remove one of them")
        if "flowline" in given:
            if given & {"x", "y"} or self.periodic == "y":
                raise ValueError("a flowline has no y, and its table or its course gives x")
            needs_profile = bool(profile) or isinstance(self.flowline, list)
        else:
            if not (profile or given & {"x", "y", "outline"}):
                raise ValueError(
                    "flowline is missing. Give a flowline; or for 3-D, an outline, bed and surface"
                )
            if idle := given & {"width", "reverse"}:
                raise ValueError(f"{min(idle)} is for a flowline. Remove it")
            lacking = {"x", "y"} - given
            if lacking and not ("outline" in given and len(lacking) == 2):
                raise ValueError(
                    f"{min(lacking)} is missing. Give x and y, an outline or a flowline"
                )
            needs_profile = True
        if needs_profile and (len(profile) != 2 or "surface" not in profile):
            missing = "surface is missing. " * ("surface" not in profile)
            missing = missing or "bed is missing. " * (len(profile) == 1)
            raise ValueError(f"{missing}Give surface, and one of bed and thickness")
        if "reverse" in given and not needs_profile:
            raise ValueError("reverse is for a course on the map, with surface here. Remove it")
        return self


class _CutOrFront(Keys):
    """Subclasses add the keys of a cut through the ice."""

    water_level: Metres | None = key("m. The ice ends at a front in water", None)
    water_density: Annotated[float, Field(gt=500, lt=1500), measured("kg/m3")] | None = key(
        f"kg/m³. By default {SEA_WATER_DENSITY:g}", None
    )

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        names = [name for name in type(self).model_fields if name in ("speed", "vx", "vy")]
        is_cut = any(getattr(self, name) is not None for name in names)
        is_word = getattr(self, "condition", None) is not None
        if is_cut + is_word + (self.water_level is not None) != 1:
            word = " or condition" * hasattr(self, "condition")
            raise ValueError(f"give either {' and '.join(names)} or water_level{word}")
        if self.water_level is None and self.water_density is not None:
            raise ValueError("water_density goes with water_level. Remove it")
        return self

    def front(self) -> WaterLevel | None:
        if self.water_level is None:
            return None
        return WaterLevel(self.water_level, self.water_density or SEA_WATER_DENSITY)


class EndTable(_CutOrFront):
    speed: (
        Annotated[
            Annotated[float, Tag("<number>")] | Annotated[Literal["observed"], Tag("<word>")],
            one_of('a speed, or "observed"', number=(int, float), word=str),
            measured("m/a"),
        ]
        | None
    ) = key('m/a. A cut, whose surface moves at this speed along x; or `"observed"`', None)


class SideTable(_CutOrFront):
    vx: Annotated[FieldValue, measured("m/a")] | None = key(
        "A field, in m/a: the surface velocity at a cut. By default 0", None
    )
    vy: Annotated[FieldValue, measured("m/a")] | None = key("Likewise", None)


class Side(SideTable):
    condition: Literal["divide", "wall", "overburden", "free"] | None = key(
        "In place of a cut or a front", None
    )
    along: Vertices | None = key(
        "A line along the outline. With none, all that would be taken as a cut", None
    )


EndValue = Annotated[
    Annotated[Literal["divide", "overburden", "free"], Tag("<word>")]
    | Annotated[EndTable, Tag("<table>")],
    one_of(
        '{ speed = ... }, { water_level = ... }, "divide", "overburden" or "free"',
        word=str,
        table=(dict, EndTable),
    ),
]


class Ends(Keys):
    upstream: EndValue | None = key("A word, or a table", None)
    downstream: EndValue | None = key("Likewise", None)


SideValue = Annotated[
    Annotated[Literal["divide", "wall", "overburden", "free"], Tag("<word>")]
    | Annotated[SideTable, Tag("<table>")],
    one_of(SIDE_CHOICES, word=str, table=(dict, SideTable)),
]


class Sides(Keys):
    west: SideValue | None = key("At the lowest x: a word, or a table", None)
    east: SideValue | None = key("At the highest x", None)
    south: SideValue | None = key("At the lowest y", None)
    north: SideValue | None = key("At the highest y", None)
