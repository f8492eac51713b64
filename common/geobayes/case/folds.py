"""The groups of readings that `validate` leaves out in turn."""

from typing import Any, Literal

import numpy as np

from geobayes.arrays import Indices, Mask
from geobayes.case.readings import Readings
from geobayes.errors import InputError
from geobayes.model_error.points import labels

type Grouping = Literal["site", "test", "block", "time"]

MAX_FOLDS = 5
BLOCKS = 10  # along the readings' longer side
LAST_SHARE = 0.2  # of the record, that "time" leaves out


def folds_of(readings: Readings, by: Grouping | None) -> tuple[Grouping, list[Mask]]:
    """The grouping, and which readings each run leaves out. Groups are dealt to the runs."""
    points = readings.points
    sites = labels(*points.places.T, points.rank_in_nest)
    main = ~readings.is_apart  # every run needs some of those
    times = points.times[main]
    has_several: dict[Grouping, Any] = {
        "test": np.ptp(readings.tests[main]) > 0,
        "site": np.ptp(sites[main]) > 0,
        "time": np.ptp(times) > 0,
        "block": points[main].extent > 0,
    }
    possible = [name for name, has in has_several.items() if has]
    if by is None and possible:
        by = "block" if possible == ["site", "block"] else possible[0]
    if by is None or by not in possible:
        others = f"Use --by {' or '.join(possible)}" if possible else "Add readings"
        raise InputError(
            f"all readings are of one {by or 'site'}, so none can be left out. {others}."
        )
    if by == "time":
        return by, [points.times > times.max() - LAST_SHARE * np.ptp(times)]
    if by == "block":
        offsets = points.places - points.places.min(axis=0)
        blocks = np.minimum(offsets / offsets.max() * BLOCKS, BLOCKS - 1).astype(int)
        # No two blocks that touch are left out together.
        folds: Indices = blocks @ np.arange(1, blocks.shape[1] + 1) % MAX_FOLDS
        if np.ptp(folds) == 0:
            folds = labels(*blocks.T) % MAX_FOLDS
    else:
        folds = labels(readings.tests if by == "test" else sites) % MAX_FOLDS
    return by, [folds == fold for fold in np.unique(folds)]
