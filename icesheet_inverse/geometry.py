"""From a case file's [geometry], [ends] and [sides] to the body of ice."""

from pathlib import Path

from geobayes import InputError
from geobayes.app.case import blaming
from geobayes.app.fields import Places, evaluate
from icesheet_inverse.body import IceBody
from icesheet_inverse.ends import End, Speed, Velocity
from icesheet_inverse.flowline import Flowline
from icesheet_inverse.schema import EndTable, IceCase, SideTable
from icesheet_inverse.section import Section
from icesheet_inverse.volume import Volume, rectangle


def build_ice(case: IceCase, path: Path) -> IceBody:
    keys = case.geometry
    used, unused = ("ends", "sides") if keys.flowline else ("sides", "ends")
    if getattr(case, unused).model_fields_set:
        kind = "a flowline" if keys.flowline else "3-D ice"
        raise InputError(f"{path}: {unused}: {kind} has none. Describe its [{used}].")
    flowline = keys.flowline and Flowline.read(keys.flowline, periodic=bool(keys.periodic))
    with blaming(path):
        return _section(case, flowline) if flowline else _volume(case)


def _section(case: IceCase, flowline: Flowline) -> Section:
    ends = {
        name: (end.front() or Speed(end.speed or 0.0)) if isinstance(end, EndTable) else end
        for name, end in case.ends
    }
    along, through = case.geometry.cells
    return Section.of(flowline, (along, through), **ends)


def _volume(case: IceCase) -> Volume:
    keys = case.geometry
    assert keys.x and keys.y and keys.bed is not None and keys.surface is not None
    footprint = rectangle(keys.x, keys.y, keys.cells, keys.periodic)
    x, y = footprint.points.T
    bed = evaluate(keys.bed, "geometry.bed", Places({"x": x, "y": y}))
    surface = evaluate(keys.surface, "geometry.surface", Places({"x": x, "y": y}))

    sides: dict[str, End | None] = {}
    for number, (name, side) in enumerate(case.sides):
        sides[name] = side.front() if isinstance(side, SideTable) else side
        if isinstance(side, SideTable) and side.water_level is None:
            along = footprint.side(number)
            places = Places({"x": x[along], "y": y[along]})
            sides[name] = Velocity(
                evaluate(side.vx or 0.0, f"sides.{name}.vx", places),
                evaluate(side.vy or 0.0, f"sides.{name}.vy", places),
            )
    return Volume.of(keys.x, keys.y, bed, surface, keys.cells, periodic=keys.periodic, **sides)
