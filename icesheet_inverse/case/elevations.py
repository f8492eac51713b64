"""The bed and the surface from a case's fields, which may end where the ice does."""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse

from geobayes.arrays import Array, Indices, Mask
from geobayes.case.fields import evaluate, probe
from geobayes.case.places import Places, Sample, at
from geobayes.errors import InputError
from geobayes.io import intake
from icesheet_inverse.case.extent import Columns
from icesheet_inverse.case.geometry_keys import Geometry
from icesheet_inverse.model.footprint import Footprint, Grid
from icesheet_inverse.model.volume import BARE

_NUNATAK = (
    "No-data is bare ground only if it reaches the raster's edge. Fill the hole; give a nunatak a "
    "thickness of 0, with another number for no-data"
)
_RADII = (2, 3, 5, 8, 12)  # pixels, of the rings on which a seam is looked for
_DIRECTIONS = 32
_THIN = 20.0  # m; ice may end as a step this high


def bed_and_surface(keys: Geometry, places: Places, grid: Grid) -> tuple[Array, Array]:
    """In m, at `places`, which are the columns of `grid`. On bare ground the two are equal."""
    assert keys.surface is not None
    top = probe(keys.surface, "geometry.surface", places)
    if keys.thickness is None:
        assert keys.bed is not None
        base = probe(keys.bed, "geometry.bed", places)
        _refuse_seams(keys, {"surface": top, "bed": base}, places)
        return _from_bed(base, top, places, grid)

    depth = probe(keys.thickness, "geometry.thickness", places, empty=0.0)
    if depth.ended.any():
        _refuse_seams(keys, _probed(keys, ["thickness"], places), places, depth.ended)
    # Past a file's edge there is no ice, if there is none at that edge.
    is_off = np.where(depth.beyond, depth.values < BARE, depth.ended)
    spared = dataclasses.replace(places, spare=is_off)
    thickness = evaluate(depth, "geometry.thickness", spared, remedy=_NUNATAK) * ~depth.beyond
    _remark_on_end(depth, is_off, thickness, grid)
    is_bare = is_off | (thickness <= 0)
    rim = None if places.on_map is None else margin(grid, places.on_map, ~is_bare)
    surface = evaluate(top, "geometry.surface", dataclasses.replace(places, spare=is_bare, rim=rim))
    return surface - thickness, surface


def floating_share(
    keys: Geometry, footprint: Footprint, places: Callable[[Array], Places]
) -> Array | None:
    """The mask's mean around each column, so that the grounding line can lie within a cell.

    A column still floats if, and only if, the mask is over 0.5 at its own place.
    """
    if keys.floating is None:
        return None
    within, sizes = footprint.within(footprint.mesh.cells, 41 if footprint.dimension == 1 else 6)
    points = np.vstack([footprint.points, within @ footprint.points])
    remedy = "Give 0 for grounded ice, and 1 for floating"
    floats = evaluate(keys.floating, "geometry.floating", places(points), remedy=remedy) > 0.5
    at_columns, around = np.split(floats, [len(footprint.points)])
    share = footprint.means_around(sparse.csr_array(sizes[:, None] * within.sign())) @ around
    return np.where(at_columns, share.clip(0.5 + 1e-6), share.clip(None, 0.5 - 1e-6))


def _refuse_seams(
    keys: Geometry, samples: dict[str, Sample], places: Places, thinned: Mask | bool = False
) -> None:
    """No-data that reaches a file's edge is still no bare ground if it is a slot in thick ice.

    The `thinned` places have a value, but would blend it with no-data beside them.
    """
    thickness, is_empty = _thickness(samples)
    for name, sample in samples.items():
        is_seam = (sample.ended | thinned) & sample.close & (thickness > _THIN)
        if len(suspects := np.flatnonzero(is_seam)):
            around = _rings(places, suspects, sample.spacing)
            is_seam[suspects] = _is_slot(*_thickness(_probed(keys, samples, around)))
        thick = np.flatnonzero(~is_empty & (thickness > _THIN))
        if "y" not in places.coordinates and len(thick):  # a flowline's ice is all of a piece
            is_seam[thick[0] : thick[-1]] |= sample.ended[thick[0] : thick[-1]]
        if is_seam.any():
            raise InputError(
                f"geometry.{name}: {sample.file}: has no value"
                f"{at(places.positions, is_seam.argmax())}, with thick ice on both sides. Fill the "
                "gap; or if it is bare ground, give it a thickness of 0."
            )


def _probed(keys: Geometry, names: Iterable[str], places: Places) -> dict[str, Sample]:
    return {name: probe(getattr(keys, name), f"geometry.{name}", places) for name in names}


def _thickness(samples: dict[str, Sample]) -> tuple[Array, Mask]:
    """That at each place or close by; and where a file has none at the place itself."""
    is_empty = np.any([sample.lacking for sample in samples.values()], axis=0)
    return Columns(samples).thickness, is_empty


def _rings(places: Places, chosen: Indices, pixel: float) -> Places:
    """About each chosen place. Along a flowline, a step in x is one in the distance too."""
    turns = np.exp(2j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)
    steps = pixel * np.tile(np.outer(_RADII, turns).ravel(), len(chosen))
    centres = places.subset(chosen.repeat(len(_RADII) * _DIRECTIONS))
    shifts, line = {"x": steps.real, "y": steps.imag}, centres.along_line
    return dataclasses.replace(
        centres,
        coordinates={axis: old + shifts[axis] for axis, old in centres.coordinates.items()},
        along_line=None if line is None else line + np.column_stack([steps.real, steps.imag]),
    )


def _is_slot(thickness: Array, is_empty: Mask) -> Mask:
    """From the rings about each place: whether no-data crosses one narrowly, amid thick ice."""
    from scipy import ndimage

    rings = np.where(is_empty, np.nan, thickness).reshape(-1, len(_RADII), _DIRECTIONS)
    # Beside a front, no-data fills a wide sector.
    is_open = ndimage.minimum_filter1d(np.isnan(rings), _DIRECTIONS // 5, mode="wrap").any(axis=2)
    # Toward a rib of rock, the ice thins.
    thinnest, thickest = np.fmin.reduce(rings, axis=2), np.fmax.reduce(rings, axis=(1, 2))
    return (~is_open & (thinnest > thickest[:, None] / 2)).any(axis=1)


def margin(grid: Footprint, on_map: Array, has_ice: Mask) -> Array:
    """The two ends of each piece of the map on which the ice may end.

    Those are the steps from a column with ice to one without, and the columns on the grid's sides.
    """
    steps = grid.steps[has_ice[grid.steps[:, 0]] > has_ice[grid.steps[:, 1]]]
    sides = grid.side(*grid.edges)
    return on_map[np.vstack([steps, np.column_stack([sides, sides])])]


def _from_bed(base: Sample, top: Sample, places: Places, grid: Grid) -> tuple[Array, Array]:
    """There is ice only where both have values."""
    is_off = base.ended | top.ended | (base.beyond & top.beyond & (top.values - base.values < BARE))
    spared = dataclasses.replace(places, spare=is_off)
    surface = evaluate(top, "geometry.surface", spared)
    bed = evaluate(base, "geometry.bed", spared)
    if not is_off.any():
        return bed, surface
    from scipy import ndimage

    # Toward the margin the two may cross, by their errors. If they mostly do, they are swapped.
    has_ice = ~is_off & (surface - bed >= BARE)
    outside = ndimage.binary_propagation(
        is_off.reshape(grid.shape), np.ones((3,) * grid.dimension), ~has_ice.reshape(grid.shape)
    ).ravel()
    crossed = outside & ~is_off & (surface - bed < -BARE)
    if 0 < crossed.sum() < has_ice.sum():
        intake.remark(
            top.file or base.file,
            f"the surface lies up to {(bed - surface)[crossed].max():.3g} m below the bed at "
            f"{crossed.sum()} points by the margin. They are taken as bare ground.",
        )
        is_off = is_off | crossed
    ground = np.where(top.lacking & ~base.lacking, bed, surface)
    bed, surface = np.where(is_off, ground, bed), np.where(is_off, ground, surface)
    for sample in (top, base):
        _remark_on_end(sample, is_off & sample.lacking, surface - bed, grid)
    return bed, surface


def _remark_on_end(sample: Sample, is_off: Mask, thickness: Array, grid: Footprint) -> None:
    """The thickness beside it shows whether a file ends at a margin, or in the midst of the ice."""
    if is_off.any():
        cells = grid.mesh.cells
        beside = thickness[cells[is_off[cells].any(axis=1)]].max()
        intake.remark(
            sample.file,
            f"ends short of {is_off.sum()} of {len(is_off)} points, so the ice ends there too. "
            f"Beside them it is up to {beside:.0f} m thick.",
        )
