"""From a case's [observations] to the readings that lie on its ice."""

import dataclasses
from pathlib import Path

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.errors import blaming
from geobayes.io import intake
from geobayes.io.geo.crs import Frame
from icesheet_inverse.case.extent import Columns
from icesheet_inverse.case.outline import Outline
from icesheet_inverse.case.schema import IceCase
from icesheet_inverse.case.survey import Survey, read_table
from icesheet_inverse.case.velocity_blocks import average_velocity
from icesheet_inverse.model.body import IceBody


def survey_of(
    case: IceCase,
    path: Path,
    ice: IceBody,
    outline: Outline | None,
    frame: Frame,
    *,
    drops_rock: bool,
) -> Survey | None:
    """A grid's cells reach past the margin. `drops_rock` leaves out the readings there."""
    if (keys := case.observations) is None:
        return None

    def is_no_rock(places: Array) -> Mask:
        if outline:
            return outline.holds(places)
        if not (drops_rock and len(places)) or (ice.thickness > 0).all():
            return np.ones(len(places), bool)
        with intake.recording():  # the mesh has made the remarks on these files
            return ~Columns.at(case.geometry, places, frame).is_bare

    def is_read(pixels: Array) -> Mask:
        return is_no_rock(pixels) & (outline is not None or ice.has_ice(pixels))

    notes = []
    if keys.file:
        table = read_table(keys, frame, ice)
    else:
        with blaming(path):
            table, note = average_velocity(case, ice, frame, is_read)
        notes.append(note)
    survey = Survey.of(table, ice, frame, is_no_rock if ice.footprint.dimension == 2 else None)
    return dataclasses.replace(survey, notes=notes + survey.notes)


def is_averaged(case: IceCase, survey: Survey) -> bool:
    """Whether its readings come from blocks of a raster's pixels."""
    has_spacing = case.observations is not None and case.observations.spacing is not None
    return has_spacing or bool((survey.readings.table.numbers("pixels") > 1).any())
