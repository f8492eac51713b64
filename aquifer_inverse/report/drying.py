"""What the verdict says of wells that run dry, or may."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np
from scipy import special

from aquifer_inverse.model.dry_wells import WellLevels
from aquifer_inverse.model.sensors import Sensors
from geobayes.arrays import Array
from geobayes.report.output import RunOutput

USUAL_RADIUS = 0.1  # m
MAX_RISK = 0.05
AT_RISK = 0.7  # a well with more than this `left` is not looked at again


def add_dry_wells(
    output: RunOutput,
    levels: Sequence[WellLevels],
    predictions: Mapping[str, Sensors],
    start: datetime | None,
    steady: bool,
) -> None:
    """Fails the run, and withholds the predictions that come after."""
    narrow = []
    for each in levels:
        if (time := each.dry_time) is None:
            if each.well.radius is None and each.narrowest > USUAL_RADIUS:
                narrow.append(f"{each.well.name} ({each.narrowest:.2g} m)")
            continue
        when = f"after {time:.3g} d" if time else "from the start"
        when += f", on {start + timedelta(days=time):%Y-%m-%d}" if start else ""
        reason = f"{_name(each)} runs dry {'in the steady state' if steady else when}"
        # The case says that such a well has given its rate, so only the heads near it are in doubt.
        is_attested = each.well.before_start and time == 0 and not steady
        is_attested &= output.summary["water_table"] == "true"
        consequence = "it cannot give its rate, and no result holds from then on. Lower"
        if is_attested:
            consequence = "heads near it are wrong, or it never gave its rate. Check"
        output.say(
            "bad",
            f"{reason[0].upper()}{reason[1:]}, so {consequence} the rate, or check the well's "
            "radius and the aquifer's thickness.",
        )
        output.summary.setdefault("dry_wells", []).append(
            {"well": each.well.name, "test": each.test, "time": time}
        )
        for name, sensors in predictions.items():
            is_first = time < output.withheld.get(name, (np.inf,))[0]
            distance = np.linalg.norm(sensors.places[0] - [each.well.x, each.well.y])
            is_felt = not is_attested or (sensors.river[0] < 0 and distance < each.reach)
            if (
                is_first
                and is_felt
                and sensors.time.max() >= time
                and sensors.test[0] in ("", each.test)
            ):
                output.withheld[name] = time, reason
    if narrow:
        output.say(
            "note",
            f"These wells have no radius, and would not give their rates if it were below that "
            f"shown: {', '.join(narrow[:10])}. Give each its radius, to have that checked.",
        )


def add_risks(
    output: RunOutput, levels: Sequence[WellLevels], sd_at: Callable[[Sensors], Array]
) -> None:
    """Of wells that the best estimate leaves wet. `sd_at` gives the posterior's sd of heads."""
    near = [each for each in levels if 0 < each.left.min() < AT_RISK]
    if not near:
        return
    worst = [int(each.left.argmin()) for each in near]
    sensors = [each.sensors.take(np.array([at])) for each, at in zip(near, worst, strict=True)]
    for each, at, sd in zip(near, worst, sd_at(Sensors.join(sensors)), strict=True):
        risk = special.ndtr(-each.left[at] / max(each.by_head[at] * sd, 1e-30))
        if risk > MAX_RISK:
            output.say(
                "bad" if each.well.radius else "note",
                f"There is a chance of {risk:.0%} that {_name(each)} runs dry within "
                f"{each.sensors.time[at]:.4g} d. The predictions take it to give its rate.",
            )


def _name(levels: WellLevels) -> str:
    return f"well {levels.well.name}" + f" in test {levels.test}" * bool(levels.test)
