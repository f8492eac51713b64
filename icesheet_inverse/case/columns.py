"""How many columns a mesh needs to hold the fields that drive the flow."""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from geobayes.arrays import Array
from geobayes.case.fields import FieldValue, probe
from geobayes.case.places import Places
from geobayes.errors import InputError
from geobayes.io import intake
from geobayes.io.geo.crs import Frame
from icesheet_inverse.case.schema import IceCase
from icesheet_inverse.model.flowline import Flowline
from icesheet_inverse.model.volume import BARE
from icesheet_inverse.physics import rate_factor_at

MIN_ALONG, MAX_ALONG = 100, 3200  # cells along a flowline
MIN_ACROSS = 20  # cells along either axis of 3-D ice
MAX_IN_PLAN = 1600  # cells in the rectangle of 3-D ice
CELLS_PER_RANGE = 4
# The RMS error of interpolation that is allowed: in an elevation, as a share of the mean
# thickness; and in the logarithm of any other field.
ELEVATION_TOLERANCE = 0.002
LOG_TOLERANCE = 0.04
# Sliding ice is held back by its bed's slopes, so the bed's error is also held to this share of a
# cell's length.
SLOPE_TOLERANCE = 0.003
# Detail much shorter than the thickness hardly reaches the surface, so cells stop shrinking here.
CELLS_PER_THICKNESS = 16
_GOLDEN = (np.sqrt(5) - 1) / 2


def along_flowline(case: IceCase, line: Flowline, frame: Frame) -> int:
    """The number of cells in the default mesh of a flowline."""
    x = line.x[0] + np.ptp(line.x) * _uneven(4 * MAX_ALONG)
    places = Places({"x": x}, frame=frame, along_line=line.track.at(x) if line.track else None)
    count = _needed(case, places, x, line, MIN_ALONG, MAX_ALONG)
    return min(max(count, _for_prior(case, [np.ptp(line.x)])[0]), MAX_ALONG)


def over_rectangle(case: IceCase, frame: Frame) -> list[int]:
    """The numbers of cells along x and along y, in the default mesh of 3-D ice."""
    keys, least, most = case.geometry, MIN_ACROSS, MAX_IN_PLAN // MIN_ACROSS
    assert keys.x and keys.y
    spans, counts = {"x": keys.x, "y": keys.y}, []
    for axis, other in ("xy", "yx"):
        along = np.interp(_uneven(12 * most), [0, 1], spans[axis])
        across = np.interp(_uneven(least)[1:-1], [0, 1], spans[other])
        lines = dict(zip((axis, other), map(np.ravel, np.meshgrid(along, across)), strict=True))
        counts.append(_needed(case, Places(lines, frame=frame), along, None, least, 4 * most))
    wanted = np.maximum(counts, _for_prior(case, [np.ptp(keys.x), np.ptp(keys.y)]))
    shrinking = min(np.sqrt(MAX_IN_PLAN / wanted.prod(dtype=float)), 1)
    return np.clip(wanted * shrinking + 1e-6, least, most).astype(int).tolist()


def _uneven(count: int) -> Array:
    """From 0 to 1, at uneven steps, so that no wave and no grid stays in step with them."""
    steps = np.arange(count)
    return np.concatenate([[0], (steps + ((steps + 1) ** 2 * _GOLDEN) % 1) / count, [1]])


def _for_prior(case: IceCase, lengths: list[float]) -> list[int]:
    if case.prior.beta is None:
        return [0] * len(lengths)
    ranges = case.prior.beta.ranges(len(lengths))
    if case.prior.beta.angle or len(ranges) != len(lengths):
        ranges = [min(ranges)]
    return np.ceil(CELLS_PER_RANGE * np.divide(lengths, ranges)).clip(0, 1e6).astype(int).tolist()


def _needed(
    case: IceCase, places: Places, along: Array, line: Flowline | None, least: int, most: int
) -> int:
    """The fewest cells that hold every field, on `places` that form lines through `along`."""
    # Faults in the fields, and remarks on their files, are reported when the mesh reads them.
    with contextlib.suppress(InputError), intake.recording(), np.errstate(all="ignore"):
        fields, thickness, pixel = _fields(case, places, line)
        profiles = np.array(fields).reshape(len(fields), -1, len(along))
        most = min(most, math.ceil(np.ptp(along) / max(thickness / CELLS_PER_THICKNESS, pixel)))
        count = least
        while count < most:
            errors = _errors(profiles, along, count)
            slope = errors[0] * ELEVATION_TOLERANCE * thickness * count / np.ptp(along)
            if errors.max() < 1 and (slope < SLOPE_TOLERANCE or case.sliding.law == "none"):
                break
            count = min(count + max(least // 5, count // (4 * least) * least), most)
        return count
    return least


def _errors(profiles: Array, along: Array, count: int) -> Array:
    """Each field's RMS error, when it is straight between columns."""
    columns, lines = np.linspace(along[0], along[-1], count + 1), profiles.reshape(-1, len(along))
    straight = [np.interp(along, columns, np.interp(columns, along, z)) for z in lines]
    errors = (straight - lines).reshape(len(profiles), -1)
    is_known = np.isfinite(errors)
    squares = np.square(errors).sum(axis=1, where=is_known) / np.maximum(is_known.sum(axis=1), 1)
    return np.sqrt(squares)


def _fields(
    case: IceCase, places: Places, line: Flowline | None
) -> tuple[list[Array], float, float]:
    """The fields over their tolerances, the mean thickness, and the finest spacing of the data.

    The bed comes first. All are NaN off the ice.
    """
    keys, x, pixels = case.geometry, places.coordinates["x"], []

    def read(field: FieldValue, key: str, at: Places = places) -> Array:
        sample = probe(field, key, at)
        if not isinstance(field, float):
            pixels.append(sample.spacing)
        return np.where(sample.lacking, np.nan, sample.values)

    if keys.surface is None:
        assert line is not None
        bed, surface = np.interp(x, line.x, line.bed), np.interp(x, line.x, line.surface)
        pixels.append(np.diff(line.x).min() / 2)
    else:
        surface = read(keys.surface, "geometry.surface")
        if keys.thickness is not None:
            bed = surface - read(keys.thickness, "geometry.thickness")
        else:
            assert keys.bed is not None
            bed = read(keys.bed, "geometry.bed")
    has_ice = surface - bed >= BARE
    if not has_ice.any():
        raise InputError("geometry: holds no ice.")
    thickness = float((surface - bed)[has_ice].mean())
    fields = [z / (ELEVATION_TOLERANCE * thickness) for z in (bed, surface)]

    # The ice deforms most at its base, so fields within it are read there too.
    base = dict(places.coordinates, z=np.nan_to_num(bed), height=np.zeros(len(x)))
    on_base = Places(base, frame=places.frame, along_line=places.along_line)
    others: list[tuple[FieldValue | None, str, Callable[[Array], Array]]] = [
        (case.sliding.beta, "sliding.beta", np.positive),
        (case.sliding.drag_coefficient, "sliding.drag_coefficient", _softened_log),
        (case.prior.beta.mean if case.prior.beta else None, "prior.beta.mean", np.positive),
        (keys.width, "geometry.width", np.log),
        (case.ice.rate_factor, "ice.rate_factor", np.log),
        (case.ice.temperature, "ice.temperature", lambda celsius: np.log(rate_factor_at(celsius))),
        (case.sliding.effective_pressure, "sliding.effective_pressure", _softened_log),
    ]
    logs = [log(read(field, key, on_base)) for field, key, log in others if field is not None]
    if line is not None and line.width is not None and keys.width is None:
        logs.append(np.log(np.interp(x, line.x, line.width)))
    fields += [values / LOG_TOLERANCE for values in logs]
    return [np.where(has_ice, z, np.nan) for z in fields], thickness, min(pixels, default=0.0)


def _softened_log(drag: Array) -> Array:
    """The drag coefficient may be zero, and differences far below its mean matter little."""
    return np.log(drag + 0.1 * drag[np.isfinite(drag)].sum() / len(drag))
